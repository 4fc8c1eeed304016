"""An ensemble of small prototype sets, each with its own random feature weights."""

from functools import partial
from typing import Annotated, Any, override

import numpy as np
from pydantic import Field

from somrl.common.outliers import compute_clip_bounds, is_within_bounds
from somrl.common.serialisation import saves
from somrl.common.settings import Fraction, NonNegative, Shape, Tunable, validate_value
from somrl.common.validation import as_samples
from somrl.quantisers.base import Quantiser
from somrl.quantisers.metric_learning import (
    ValueFeedback,
    ValueFunction,
    compute_gradient_metric,
    compute_partial_whitening,
    compute_relevance,
)
from somrl.som.codebook import Codebook, Level
from somrl.som.lattice import Lattice, Topology, adapt_shape
from somrl.som.running_stats import RunningStats

MapCount = Annotated[int, Field(ge=1, le=256)]

STATES_PER_UNIT = 30
# Maps, shape and spread. On fewer than three features, larger maps lag behind a growing region of
# states. On more, many coarse and diverse maps learn faster.
FEW_FEATURE_DEFAULTS, MANY_FEATURE_DEFAULTS = (32, (7, 7), 0.6), (32, (7, 7), 0.9)
FINE_FEATURE_COUNT, FINE_DEFAULTS = 3, (16, (10, 10), 0.6)
HIERARCHY_DEFAULTS, HIERARCHY_KEEP = (64, (6, 6), 0.6), 0.5  # the shape is that of the top level
SUB_SHAPE, SINGLE_MAP_SUB_SHAPE = 2, 10  # in an ensemble, other maps subdivide a sub-unit further
RELEVANCE_SAMPLE_COUNT = 200
MAX_METRIC_FEATURES = 128  # the cost of metric learning is quadratic in the feature count
VARYING_RATE, DRIFT_RATE = 0.02, 0.2  # thresholds for `_compute_variation_rates`


class PrototypeEnsemble(Quantiser):
    """Base class of `MapStack`, `KMeans` and `RandomPrototypes`, which differ only in `fit`.

    The default is 32 maps of 7 x 7, or 16 of 10 x 10 for exactly 3 features. `spread` is 0.6, or
    0.9 for more than 3 features. A hierarchy has 64 maps of 6 x 6 with `keep=0.5` and sub-nets of
    2 units. A single map is 10 x 10, with sub-nets of 10 units.

    Attributes:
        maps: The number of maps. Their cells overlap, so together they are finer than any one map.
        shape: The lattice shape of each map. With a hierarchy, a list with one shape per level.
        hierarchy: The features of each level, as Dict keys or lists of feature indices.
        lattice: "rectangular", "hexagonal", "chain" or "ring".
        wrap: Whether opposite edges of the lattice are joined.
        keep: The probability that a map includes a feature in its distances. Each map includes at
            least one. The default is min(0.82, 1.6 / sqrt(features)).
        spread: A map weights the squared difference in each included feature by
            exp(spread * N(0, 1)) / variance.
        rarity: In `fit`, a state has the weight (hits of its winner) ** -rarity.
    """

    _saved = saves("codebook", "relevance", views="base_metrics")
    _saved |= saves(fences="clip_bounds", varying="varying_count")

    maps: MapCount | None = None  # type: ignore[assignment]
    shape: Annotated[Shape | tuple[Shape, ...] | None, Tunable(0.5, 1.6)] = None
    hierarchy: tuple[str | tuple[str | int, ...], ...] | None = None
    lattice: Topology = "rectangular"
    wrap: bool = False
    keep: Fraction | None = None
    spread: NonNegative | None = None
    rarity: NonNegative = 0.0

    def setup(self) -> tuple[int, int]:
        feature_count = self.layout.size
        parts = self.layout.split_features(self.hierarchy or [range(feature_count)])
        if len(parts) > 1 and self.maps != 1:
            defaults = HIERARCHY_DEFAULTS
        elif feature_count == FINE_FEATURE_COUNT or self.maps == 1:
            defaults = FINE_DEFAULTS
        else:
            is_few = feature_count < FINE_FEATURE_COUNT
            defaults = FEW_FEATURE_DEFAULTS if is_few else MANY_FEATURE_DEFAULTS
        maps, shape, spread = defaults
        # Store the defaults, so that a saved ensemble does not depend on those of a later release.
        self.maps, self.spread = self.maps or maps, spread if self.spread is None else self.spread
        if self.shape is None:
            sub_shapes = [SUB_SHAPE if self.maps > 1 else SINGLE_MAP_SUB_SHAPE] * (len(parts) - 1)
            top_shape = adapt_shape(shape, self.lattice, self.wrap)
            self.shape = (top_shape, *sub_shapes) if sub_shapes else top_shape
        self.codebook = Codebook(self.maps, self._make_lattices(len(parts)), parts)
        for level in self.codebook.levels:
            level.weights[...] = self.rng.uniform(-1, 1, level.weights.shape)
            self._sample_metric(level, np.ones(len(level.columns), bool))
        self.base_metrics = [level.metric.copy() for level in self.codebook.levels]
        self.relevance = np.ones(feature_count)
        self.varying_count = feature_count
        self.clip_bounds = np.full((2, feature_count), [[-np.inf], [np.inf]])
        self._pending_metric: partial[np.ndarray] | None = None  # from `attend` to `rescale`
        self._learns_metric = self.maps > 1 and feature_count <= MAX_METRIC_FEATURES
        low, high = self.layout.finite_bounds
        self.codebook.scaling[...] = (low + high) / 2, 2 / np.where(high > low, high - low, 2)
        return self.codebook.shape[:2]

    def _make_lattices(self, level_count: int) -> list[Lattice]:
        shapes = (validate_value("shape", self.shape, Shape),) if level_count == 1 else self.shape
        if not isinstance(shapes, tuple) or len(shapes) != level_count:
            raise ValueError(f"shape={shapes} must list one shape for each of {level_count} levels")
        return [Lattice(shape, self.lattice, self.wrap) for shape in shapes]

    def _sample_metric(self, level: Level, varies: np.ndarray) -> None:
        """Draw each map's feature subset and weights. Constant features do not count."""
        if (map_count := self.codebook.map_count) == 1:  # a single map must search every feature
            return
        candidates = np.flatnonzero(varies if varies.any() else ~varies)
        is_hierarchy = len(self.codebook.levels) > 1
        default = HIERARCHY_KEEP if is_hierarchy else min(0.82, 1.6 / len(candidates) ** 0.5)
        kept = self.rng.random(level.metric.shape) < (default if self.keep is None else self.keep)
        kept[np.arange(map_count), self.rng.choice(candidates, map_count)] = True
        kept[0] |= ~kept.any(axis=0)  # every feature must be searched by at least one map
        level.metric[...] = kept * np.exp((self.spread or 0) * self.rng.standard_normal(kept.shape))

    @override
    def find_winners(self, features: np.ndarray) -> np.ndarray:
        if not is_within_bounds(features, self.clip_bounds):
            features = features.clip(*self.clip_bounds)
        return self.codebook.find_winners(features)

    @override
    def overlooks(self, states: np.ndarray) -> bool:
        constant = states[:, self.clip_bounds[0] == self.clip_bounds[1]]
        return bool(constant.size and (_compute_variation_rates(constant) > DRIFT_RATE).any())

    @override
    def locate(self, states: np.ndarray) -> np.ndarray:
        return self.codebook.prototypes

    @override
    def attend(self, states: np.ndarray, values: ValueFunction) -> None:
        if not self._learns_metric:
            return
        feedback = values if isinstance(values, ValueFeedback) and not self.hierarchy else None
        if feedback and (gradients := feedback.get_gradients()):
            self._pending_metric = partial(compute_gradient_metric, gradients, feedback.min_weight)
            return
        probes = states[self.rng.integers(len(states), size=RELEVANCE_SAMPLE_COUNT)]
        clipped = probes.clip(*self.clip_bounds)
        scaled = self.codebook.scale(clipped)
        self.relevance = compute_relevance(lambda z: values(self.codebook.unscale(z)), scaled)
        # The values cannot yet depend on a feature that clipping has hidden from the maps.
        self.relevance[(probes != clipped).mean(axis=0) > DRIFT_RATE / 2] = 1

    def rescale(self, states: np.ndarray) -> np.ndarray:
        """Fit the clip bounds, metrics and scaling to `states`, and return the clipped states."""
        compute_metric, self._pending_metric = self._pending_metric, None
        self.clip_bounds = compute_clip_bounds(as_samples(states, self.layout.size))
        states, codebook = states.clip(*self.clip_bounds), self.codebook
        varies = _compute_variation_rates(states[:: 1 + len(states) // 300]) > VARYING_RATE
        varying_count = int(varies.sum()) or 1
        if needs_new_metrics := not 3 / 4 < varying_count / self.varying_count < 4 / 3:
            self.varying_count = varying_count
        for level, base_metric in zip(codebook.levels, self.base_metrics, strict=True):
            if needs_new_metrics:
                self._sample_metric(level, varies[level.columns])
                base_metric[...] = level.metric
            level.metric[...] = base_metric * self.relevance[level.columns]
        mixing = None
        if compute_metric:
            mixing = compute_metric(RunningStats.from_samples(states).std)
        elif self._learns_metric and not self.hierarchy:  # levels must keep their features separate
            mixing = compute_partial_whitening(states)
        stats = RunningStats.from_samples(states if mixing is None else states @ mixing)
        prototypes = codebook.prototypes.clip(*self.clip_bounds)
        codebook.scaling[0] = stats.mean
        codebook.scaling[1] = 1 if compute_metric else 1 / stats.std
        codebook.mixing, codebook.prototypes = mixing, prototypes
        return states

    def subsample_states(self, states: np.ndarray) -> np.ndarray:
        """Return a random subset, so that the cost of `fit` does not grow during a run."""
        count = min(len(states), STATES_PER_UNIT * self.units)
        return states[self.rng.choice(len(states), count, replace=False)]

    def compute_sample_weights(self, states: np.ndarray) -> np.ndarray:
        """Return the weight of each state in each map, with shape (states, maps)."""
        if not self.rarity:
            return np.ones((len(states), self.codebook.map_count))
        cells = self.encode(states) + self.units * np.arange(self.codebook.map_count)
        return (np.bincount(cells.ravel()).clip(1) ** -self.rarity)[cells]

    def sample_indices(self, states: np.ndarray, count: int) -> np.ndarray:
        """Return (count, maps) indices into `states`, by weighted systematic resampling."""
        quantiles = (np.arange(count) + self.rng.random()) / count
        weights = self.compute_sample_weights(states).T
        # With uniform weights, all maps share one sample, and each shuffles it separately.
        totals = (weights if self.rarity else weights[:1]).cumsum(axis=1)
        indices = np.transpose([np.searchsorted(total, quantiles * total[-1]) for total in totals])
        indices = np.broadcast_to(indices, (count, self.codebook.map_count))
        return np.ascontiguousarray(self.rng.permuted(indices, axis=0))


def _compute_variation_rates(states: np.ndarray) -> np.ndarray:
    """Return, for each feature, the fraction of states in which it differs from its median."""
    return (states != np.sort(states, axis=0)[len(states) // 2]).mean(axis=0)


def get_stepwise_defaults(settings: dict[str, Any]) -> dict[str, Any]:
    """Return the defaults, beside the user's `settings`, for a table that learns without replay.

    Each transition is then used once, which needs more, coarser and less varied maps.
    """
    if settings.get("hierarchy") or settings.get("maps") == 1:
        return {}
    topology, wrap = settings.get("lattice", "rectangular"), settings.get("wrap", False)
    return {"maps": 64, "shape": adapt_shape((7, 7), topology, wrap), "spread": 0.4}
