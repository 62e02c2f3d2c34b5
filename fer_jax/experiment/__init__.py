"""A config becomes a run: splits, training, heads, scores and files."""
