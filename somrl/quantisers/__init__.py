"""Quantisers, which convert feature vectors to indices: the maps and their baselines."""

from somrl.common.registry import find_class
from somrl.quantisers.base import Quantiser
from somrl.quantisers.ensemble import PrototypeEnsemble
from somrl.quantisers.grid import Grid, TileCoding
from somrl.quantisers.prototypes import KMeans, RandomPrototypes
from somrl.quantisers.som import MapStack

QUANTISERS: dict[str, type[Quantiser]] = {
    "som": MapStack,
    "grid": Grid,
    "tiles": TileCoding,
    "k-means": KMeans,
    "random": RandomPrototypes,
}


def get_quantiser_class(name: str) -> type[Quantiser]:
    """Return the class for a key of `QUANTISERS`, or for "module:Class"."""
    return find_class(name, QUANTISERS, Quantiser)  # type: ignore[type-abstract]
