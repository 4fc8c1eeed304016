"""Learnt models of a task's transitions, for planning (Dyna; Sutton, 1990)."""
