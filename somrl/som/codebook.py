"""The prototypes of one or more flat or hierarchical maps, with the online and batch rules."""

from collections.abc import Sequence
from functools import partial, reduce
from math import prod
from typing import Any, override

import numpy as np

from somrl.common.jit import INDEX_DTYPE
from somrl.common.serialisation import Stateful, saves
from somrl.common.simd import copy_aligned, get_padded_length
from somrl.common.validation import check_allocation_size, check_finite
from somrl.som import kernels
from somrl.som.kernels import search_level
from somrl.som.lattice import Lattice
from somrl.som.parallel import map_chunks

MAX_BUFFER_SIZE = 2**20  # elements in a temporary array of neighbourhoods
MIN_CHUNK_WORK = 2**23  # weight comparisons that justify a thread: about half a millisecond
NO_RATES = np.empty((0, 0, 0), np.float32)


class Level(Stateful):
    """One level of every map: a net of units for each unit of the level above.

    Attributes:
        lattice: The lattice of each net.
        columns: The indices of this level's features.
        unsigned_columns: The same as uint64, which the kernels index faster.
        padded_weights: The weights in the layout that `somrl.som.kernels` describes.
        metric: The weight of each feature in distances, with shape (maps, columns). A feature with
            weight 0 is learnt but not searched.
    """

    _saved = saves("weights", "metric")

    def __init__(
        self, map_count: int, net_count: int, lattice: Lattice, columns: Sequence[int]
    ) -> None:
        self.lattice = lattice
        self.columns = np.array(columns, np.int64)
        self.unsigned_columns = self.columns.astype(np.uint64)
        shape = map_count, net_count, len(columns), get_padded_length(lattice.unit_count)
        self.padded_weights = copy_aligned(np.full(shape, kernels.PADDING_VALUE))
        self.weights[...] = 0
        self.metric = np.ones((map_count, len(columns)), np.float32)

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        """Realign the weights, because copying and unpickling do not preserve alignment."""
        vars(self).update(attributes, padded_weights=copy_aligned(attributes["padded_weights"]))

    @property
    def weights(self) -> np.ndarray:
        """A view without padding, with shape (maps, nets, columns, units)."""
        return self.padded_weights[..., : self.lattice.unit_count]

    @weights.setter
    def weights(self, weights: np.ndarray) -> None:
        self.weights[...] = weights

    @property
    def vectors(self) -> np.ndarray:
        """A view of the weights with shape (maps, nets, units, columns)."""
        return self.weights.swapaxes(2, 3)


class Codebook(Stateful):
    """Maps with one structure, in which level i has `lattices[i]` and the features `parts[i]`.

    Unit indices are mixed-radix numbers: parent index * units per sub-net + index in the sub-net.
    Distances are measured between scaled samples, `(samples @ mixing - scaling[0]) * scaling[1]`.

    Attributes:
        shape: (map_count, unit_count, feature_count).
        scaling: The centre and the gain of each feature, with shape (2, features).
        mixing: A (features, features) matrix, or None for the identity.
    """

    _saved = saves("levels", "scaling", "mixing")

    def __init__(
        self, map_count: int, lattices: Sequence[Lattice], parts: Sequence[Sequence[int]]
    ) -> None:
        sizes = [lattice.unit_count for lattice in lattices]
        self.shape = map_count, prod(sizes), sum(map(len, parts))
        self.map_count, self.unit_count, self.feature_count = self.shape
        if sorted(column for part in parts for column in part) != list(range(self.feature_count)):
            raise ValueError(f"parts must contain each feature index exactly once, got {parts}")
        check_allocation_size(f"{map_count} map(s) of {prod(sizes):,} units", prod(self.shape))
        self.levels = [
            Level(map_count, prod(sizes[:depth]), lattice, part)
            for depth, (lattice, part) in enumerate(zip(lattices, parts, strict=True))
        ]
        self.scaling = np.array([np.zeros(self.feature_count), np.ones(self.feature_count)])
        self.mixing: np.ndarray | None = None
        work_per_sample = sum(level.padded_weights[:, 0].size for level in self.levels)
        self._min_chunk_size = 1 + MIN_CHUNK_WORK // work_per_sample
        self._max_block_steps = max(1, MAX_BUFFER_SIZE // (map_count * prod(sizes[:-1])))

    @override
    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        expected = (self.feature_count, self.feature_count)
        if self.mixing is not None and np.shape(self.mixing) != expected:
            raise ValueError(f"mixing has shape {np.shape(self.mixing)}, expected {expected}")

    def mix(self, samples: np.ndarray) -> np.ndarray:
        """Multiply samples by the mixing matrix."""
        return samples if self.mixing is None else samples.dot(self.mixing)

    def scale(self, samples: np.ndarray) -> np.ndarray:
        """Convert samples from data units to scaled units."""
        return (self.mix(samples) - self.scaling[0]) * self.scaling[1]

    def unscale(self, scaled: np.ndarray) -> np.ndarray:
        """Convert samples from scaled units to data units."""
        mixed = scaled / self.scaling[1] + self.scaling[0]
        return mixed if self.mixing is None else mixed @ np.linalg.inv(self.mixing)

    def rescale(self, centre: np.ndarray, std: np.ndarray | float) -> None:
        """Change the scaling without moving the prototypes in data units."""
        prototypes = self.prototypes
        self.scaling[0], self.scaling[1] = centre, 1 / std
        self.prototypes = prototypes

    @property
    def prototypes(self) -> np.ndarray:
        """Shape (maps, units, features), in data units. Sub-units repeat their parents' part."""
        scaled = np.empty(self.shape)
        for level in self.levels:
            vectors = level.vectors.reshape(self.map_count, -1, len(level.columns))
            scaled[..., level.columns] = vectors.repeat(self.unit_count // vectors.shape[1], axis=1)
        return self.unscale(scaled)

    @prototypes.setter
    def prototypes(self, prototypes: np.ndarray) -> None:
        scaled = self.scale(prototypes).clip(-kernels.MAX_SCALED_VALUE, kernels.MAX_SCALED_VALUE)
        for level in self.levels:
            descendants = scaled.reshape(*level.vectors.shape[:3], -1, self.feature_count)
            level.vectors[...] = descendants[:, :, :, 0][..., level.columns]

    def find_winners(self, samples: np.ndarray, threaded: bool = True) -> np.ndarray:
        """Return the nearest unit of each map, with shape (samples, maps).

        Raises:
            ValueError: If a sample is not finite.
        """
        if len(samples) > self._min_chunk_size and threaded:
            check_finite(samples)  # before chunking, so that an error reports the right row
            search = partial(self.find_winners, threaded=False)
            return np.concatenate([*map_chunks(search, self._min_chunk_size, samples)])
        path = np.zeros((len(samples), self.map_count), INDEX_DTYPE)
        mixed = samples if self.mixing is None else self.mix(samples)
        for level in self.levels:
            if not search_level(
                mixed, self.scaling, level.unsigned_columns, level.padded_weights, level.metric,
                level.lattice.unit_count, path,
            ):  # fmt: skip
                check_finite(samples)
        return path

    def find_two_nearest(self, samples: np.ndarray) -> np.ndarray:
        """Return the first map's two nearest units, with shape (2, samples). NaN is skipped."""
        nearest, mixed = np.zeros((len(samples), 2), INDEX_DTYPE), self.mix(samples)
        for level in self.levels:
            arrays = mixed, self.scaling, level.unsigned_columns, level.padded_weights, level.metric
            kernels.search_two_nearest(*arrays, level.lattice.unit_count, nearest)
        return nearest.T

    def compute_neighbourhood(self, winners: np.ndarray, width: float) -> np.ndarray:
        """Return N(j, winner), the product over all levels, with shape (winners, units)."""
        *upper, lowest = (level.lattice for level in self.levels)
        stride = lowest.unit_count
        result = lowest.compute_neighbourhood(winners % stride, width)
        for lattice in reversed(upper):
            parent = lattice.compute_neighbourhood(winners // stride % lattice.unit_count, width)
            stride *= lattice.unit_count
            result = (parent[:, :, None] * result[:, None]).reshape(-1, stride)
        return result

    def learn_online(
        self,
        samples: np.ndarray,
        order: np.ndarray,
        rates: np.ndarray,
        widths: Sequence[np.ndarray],
        start: int = 0,
        has_missing: bool = False,
    ) -> None:
        """Apply the online rule, w_j += rate(t) N_t(j, winner) (x - w_j).

        N is the product of the neighbourhoods of all levels down to that of unit j. No level
        depends on those below it, so the levels are trained one after another.

        Args:
            samples: Shape (samples, features).
            order: Shape (steps, maps). Map m learns from `samples[order[t, m]]` at step t.
            rates: The learning rate at each step.
            widths: For each level, the neighbourhood width at each step.
            start: The index of step 0 in `rates` and `widths`.
            has_missing: Whether to exclude NaN from the search and the update.
        """
        if len(order) > self._max_block_steps:
            for offset in range(0, len(order), self._max_block_steps):
                block = order[offset : offset + self._max_block_steps]
                self.learn_online(samples, block, rates, widths, start + offset, has_missing)
            return
        path, net_rates, samples = np.zeros(order.shape, INDEX_DTYPE), NO_RATES, self.mix(samples)
        for depth, level in enumerate(self.levels):
            child_rates = NO_RATES
            if level is not self.levels[-1]:
                child_count = self.levels[depth + 1].padded_weights.shape[1]
                child_rates = np.empty((*path.shape, child_count), np.float32)
            kernels.train_level_online(
                samples, self.scaling, level.unsigned_columns, level.padded_weights, level.metric,
                path, order, rates, net_rates, child_rates, widths[depth], start,
                level.lattice.tables, has_missing or None,
            )  # fmt: skip
            net_rates = child_rates

    def learn_magnified(
        self,
        samples: np.ndarray,
        rate: float,
        width: float,
        mean_errors: np.ndarray,
        averaging_rate: float,
    ) -> None:
        """Apply w_j += min(0.5, rate (error / mean error)^3) N(j, winner) (x - w_j).

        The error is the squared distance to the winner. At each level, only the winner's net moves.

        Args:
            samples: Shape (samples, features), all finite.
            rate: The step size at the mean error. Step sizes below 0.004 are skipped.
            width: The neighbourhood width.
            mean_errors: Shape (levels, maps), updated in place.
            averaging_rate: The weight of each new error in `mean_errors`.
        """
        path, samples = np.zeros((len(samples), self.map_count), INDEX_DTYPE), self.mix(samples)
        for depth, level in enumerate(self.levels):
            kernels.train_level_magnified(
                samples, self.scaling, level.unsigned_columns, level.padded_weights, level.metric,
                path, rate, width, mean_errors[depth], averaging_rate, level.lattice.tables,
            )  # fmt: skip

    def learn_batch(
        self,
        samples: np.ndarray,
        widths: Sequence[float],
        sample_weights: np.ndarray | None = None,
        has_missing: bool = False,
    ) -> None:
        """Apply one epoch of the batch rule, w_j = sum_k N(winner_k, j) x_k / sum_k N(winner_k, j).

        N is as in `learn_online`. A unit whose denominator is 0 does not move.

        Args:
            samples: Shape (samples, features).
            widths: The neighbourhood width of each level.
            sample_weights: Shape (samples, maps). All 1 by default.
            has_missing: Whether to exclude NaN from each feature's sums. Requires a single map.
        """
        if sample_weights is None:
            sample_weights = np.ones((len(samples), self.map_count))
        # Each chunk allocates its own sums, which must be small relative to its samples.
        min_chunk_size = max(self._min_chunk_size, 2 * self.unit_count)
        sum_chunk = partial(self._sum_by_winner, has_missing=has_missing)
        sums = reduce(np.add, map_chunks(sum_chunk, min_chunk_size, samples, sample_weights))
        for depth, level in enumerate(self.levels):
            unit_sums = sums.reshape(*level.vectors.shape[:3], -1, sums.shape[2]).sum(axis=3)
            count_columns = self.feature_count + (level.columns if has_missing else np.array([0]))
            totals = unit_sums[..., [*level.columns, *count_columns]]
            for ancestor, width in zip(self.levels[: depth + 1], widths, strict=False):
                net_count = self.map_count * ancestor.weights.shape[1]
                for factor in ancestor.lattice.factors:
                    totals_by_net = totals.reshape(net_count, factor.unit_count, -1)
                    totals = _smooth_sums(totals_by_net, factor, width).reshape(totals.shape)
                    net_count *= factor.unit_count
            numerator, denominator = np.split(totals, [len(level.columns)], axis=-1)
            np.divide(numerator, denominator, out=level.vectors, where=denominator > 0)

    def _sum_by_winner(
        self, samples: np.ndarray, sample_weights: np.ndarray, has_missing: bool
    ) -> np.ndarray:
        """Return each unit's feature sums, followed by one count or a count per feature."""
        if has_missing:
            kernel, winners = kernels.add_observed_to_winners, self.find_two_nearest(samples)[0]
        else:
            kernel, winners = kernels.add_to_winners, self.find_winners(samples, threaded=False)
        column_count = 2 * self.feature_count if has_missing else self.feature_count + 1
        sums = np.zeros((self.map_count, self.unit_count, column_count))
        kernel(self.mix(samples), self.scaling, winners, sample_weights, sums)
        return sums


def _smooth_sums(sums: np.ndarray, lattice: Lattice, width: float) -> np.ndarray:
    """Return sum_i N(i, j) sums[net, i] for each net and unit j."""
    sums, totals = np.ascontiguousarray(sums), np.zeros(sums.shape)
    block_size = max(1, MAX_BUFFER_SIZE // lattice.unit_count)
    for start in range(0, lattice.unit_count, block_size):
        units = np.arange(start, min(start + block_size, lattice.unit_count))
        kernels.add_smoothed(lattice.compute_neighbourhood(units, width), sums, start, totals)
    return totals
