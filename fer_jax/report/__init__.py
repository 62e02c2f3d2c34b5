"""A run's files as tables, plots and a page, and runs compared."""
