"""The saved model, and what it does with images."""
