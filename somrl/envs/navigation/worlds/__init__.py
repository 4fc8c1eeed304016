"""Worlds, generated or read from map files, which sample the scene, start and goal."""
