"""A single training run: its configuration, directory, checkpoints and diagnostics."""
