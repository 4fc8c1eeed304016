"""Training runs, comparisons between agents, and hyperparameter tuning."""
