"""Prototype initialisation."""

from typing import Literal

import numpy as np

from somrl.som.codebook import Codebook

InitMethod = Literal["sample", "random", "pca"]


def initialise_prototypes(
    codebook: Codebook, method: InitMethod, samples: np.ndarray, rng: np.random.Generator
) -> None:
    """Set the prototypes to random samples, uniformly in their range, or on their PCA plane."""
    map_count, size, _ = codebook.shape
    if method == "sample":
        rows = [rng.choice(len(samples), size, len(samples) < size) for _ in range(map_count)]
        codebook.prototypes = samples[np.array(rows)]
    elif method == "random":
        codebook.prototypes = rng.uniform(samples.min(axis=0), samples.max(axis=0), codebook.shape)
    else:
        for level in codebook.levels:
            scaled = codebook.scale(samples)[:, level.columns]
            level.vectors[...] = _embed_in_principal_plane(scaled, level.lattice.positions)


def _embed_in_principal_plane(samples: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Match the samples' variance, with the lattice's longer side on their first component."""
    mean = samples.mean(axis=0)
    _, singular_values, axes = np.linalg.svd(samples - mean, full_matrices=False)
    components = (singular_values[:, None] * axes)[:2] / np.sqrt(len(samples))
    std = positions.std(axis=0)
    standardised = (positions - positions.mean(axis=0)) / np.where(std > 0, std, 1)
    return mean + standardised[:, np.argsort(-std)[: len(components)]] @ components
