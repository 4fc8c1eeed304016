"""Gymnasium wrappers that convert observations to indices."""

from somrl.wrappers.single import SOMObservation
from somrl.wrappers.vector import VectorSOMObservation

__all__ = ["SOMObservation", "VectorSOMObservation"]
