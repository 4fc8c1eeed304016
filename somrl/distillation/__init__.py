"""Distil any policy into one small map."""
