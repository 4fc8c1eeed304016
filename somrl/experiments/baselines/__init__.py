"""Contenders other than somrl agents: Stable-Baselines3, linear search and fixed policies."""
