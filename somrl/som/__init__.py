"""Self-organising maps, independent of reinforcement learning."""

from somrl.som.lattice import Lattice
lazy from somrl.som.estimator import SOM, ExtendedSOM, HierarchicalSOM

__all__ = ["SOM", "ExtendedSOM", "HierarchicalSOM", "Lattice"]
