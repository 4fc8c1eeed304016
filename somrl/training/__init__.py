"""The training loop, its collectors and callbacks, and evaluation."""
