"""Runs a trained policy on a real robot: laser scans in, velocity commands out."""
