"""Shortest paths on a planning grid, for path guidance, the planner and SPL."""
