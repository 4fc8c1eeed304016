"""One module per learning algorithm."""
