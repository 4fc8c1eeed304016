"""Hyperparameter search by successive halving, within a time budget."""
