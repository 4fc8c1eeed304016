"""Maps that learn at every step, slowly enough that a table over their indices stays valid.

The prototypes start as an ordered grid in standardised units, wider than the data. Two things then
move them, in small steps:

- The standardisation follows the states seen so far, so the maps grow with the visited region.
- Kohonen's rule with magnification control pulls units towards states that no prototype is near:

      w_j += min(0.5, rate (error / mean error)^3) N(j, winner) (x - w_j)

  Usual states move nothing. At a constant rate, the units would gather where the agent is now.
"""

import numpy as np

from somrl.common.outliers import compute_clip_bounds, is_within_bounds
from somrl.common.serialisation import Stateful, saves
from somrl.encoding.reservoir import Reservoir
from somrl.quantisers import MapStack

MAX_KEEP, KEEP_FACTOR = 0.9, 2.2  # `keep` is the factor / sqrt(features), up to the maximum

# Each map has its own size and position, as the tilings of a tile coding have their own offsets.
MAP_SIZE_RANGE = 2.0  # from the smallest map to the mean, and from there to the largest
FEATURE_SIZE_STD, OFFSET_STD = 0.2, 0.35
MARGIN = 1.25  # the mean map's size, as a multiple of the data's
MAX_CELLS, CELLS_EXPONENT = 10.5, 0.3  # cells across the data: at most 10.5 / maps^0.3 per feature

NOISE_IMPORTANCE, NOISE_WINDOW, MIN_NOISE_WINDOW = 0.15, 2_000, 200
FIRST_SCALING_STEP, SCALING_GROWTH_FACTOR = 20, 1.04  # the latter is a ratio of step counts
SMOOTHING_START, SMOOTHING_RATE = 500, 0.25  # from this step on, one extreme state causes no jump
MAX_SCALING_STATES = 4_000
UPDATE_INTERVAL = 4  # the rule sees every fourth state, which saves most of its cost
RATE, WIDTH = 4e-4, 0.4
ERROR_WINDOW, MIN_ERROR_COUNT = 250, 25  # updates in the mean error, at most and at least


class ContinualLearner(Stateful):
    """Updates the maps of an encoder with `learning="continual"`.

    Attributes:
        tracks_scale: Whether this learner initialises the maps, and scales them with the data.
            Maps that were fitted elsewhere keep their scale.
        mean_errors: The running mean quantisation error, with shape (levels, maps).
        is_persistent: For each feature, whether its last value has ever predicted its next.
    """

    _saved = saves(
        "tracks_scale", "mean_errors", "is_persistent", "update_count", "next_scaling_step"
    )

    def __init__(self, maps: MapStack, reservoir: Reservoir, tracks_scale: bool) -> None:
        self._maps, self._reservoir, self.tracks_scale = maps, reservoir, tracks_scale
        self.mean_errors = np.zeros((len(maps.codebook.levels), maps.codebook.map_count))
        self.is_persistent = np.zeros(maps.layout.size, bool)
        self.update_count, self.next_scaling_step = 0, FIRST_SCALING_STEP

    def observe(self, features: np.ndarray, steps: int, num_envs: int) -> None:
        """Learn from the states that the reservoir has just received, after `steps` steps."""
        earlier_count = self._reservoir.seen_count - len(features)
        if self.tracks_scale and not earlier_count:
            self._initialise_maps()
        if steps >= self.next_scaling_step:
            self.next_scaling_step = steps + max(int((SCALING_GROWTH_FACTOR - 1) * steps), 10)
            self._update_scaling(num_envs, 1.0 if steps < SMOOTHING_START else SMOOTHING_RATE)
        offset = -earlier_count % UPDATE_INTERVAL
        if offset < len(features) and steps >= FIRST_SCALING_STEP:
            self._apply_rule(features[offset::UPDATE_INTERVAL])

    def _apply_rule(self, states: np.ndarray) -> None:
        if not is_within_bounds(states, bounds := self._maps.clip_bounds):  # outliers move nothing
            states = states[((states >= bounds[0]) & (states <= bounds[1])).all(axis=1)]
        self.update_count += len(states)
        rate = RATE if self.update_count > MIN_ERROR_COUNT else 0.0
        averaging_rate = 1 / min(self.update_count or 1, ERROR_WINDOW)
        self._maps.codebook.learn_magnified(states, rate, WIDTH, self.mean_errors, averaging_rate)

    def _initialise_maps(self) -> None:
        """Order each map on a uniform distribution, then give it its own size and position."""
        maps, rng, map_count = self._maps, self._maps.rng, self._maps.codebook.map_count
        diversity = float(map_count > 1)
        for level in maps.codebook.levels:
            level.metric[...] = 1
        maps.order_prototypes(maps.codebook.unscale(rng.uniform(-1, 1, (1_000, maps.layout.size))))
        log_sizes = np.log(MAP_SIZE_RANGE) * np.linspace(-1, 1, map_count)  # plots show map 0
        for level, base_metric in zip(maps.codebook.levels, maps.base_metrics, strict=True):
            size_noise, offset_noise, metric_noise = rng.normal(size=(3, *base_metric.shape))
            size = np.exp(diversity * (log_sizes[:, None] + FEATURE_SIZE_STD * size_noise))
            offset = diversity * OFFSET_STD * offset_noise
            vectors = level.vectors / level.vectors.std(axis=(1, 2), keepdims=True).clip(1e-3)
            level.vectors[...] = size[:, None, None] * (vectors + offset[:, None, None])
            base_metric[...] = np.exp(diversity * (maps.spread or 0) * metric_noise) / size**2
            level.metric[...] = base_metric

    def _update_scaling(self, num_envs: int, rate: float) -> None:
        """Fit the clip bounds and the standardisation to the inliers among the states seen."""
        maps, states = self._maps, self._reservoir.states
        states = states[:: 1 + len(states) // MAX_SCALING_STATES]
        low, high = bounds = compute_clip_bounds(states)
        old_low, old_high = maps.clip_bounds
        if not self.tracks_scale:
            maps.clip_bounds = np.array([np.minimum(old_low, low), np.maximum(old_high, high)])
            return
        maps.clip_bounds = bounds
        centre, scale = np.transpose(
            list(map(_estimate_location_and_scale, states.T, low, high, strict=True))
        )
        importance = self._estimate_importance(num_envs) * (high > low)
        max_cells = MAX_CELLS / maps.codebook.map_count**CELLS_EXPONENT
        for level, base_metric in zip(maps.codebook.levels, maps.base_metrics, strict=True):
            level.metric[...] = base_metric * self._select_features(importance[level.columns])
            cells = level.lattice.unit_count ** (1 / max(importance[level.columns].sum(), 1))
            scale[level.columns] *= max(cells / max_cells, 1)
        (old_centre, old_gain), gain = maps.codebook.scaling, 1 / np.where(scale > 0, scale, 1)
        rates = np.where((old_low < old_high) & (old_high < np.inf), rate, 1)  # 1 for a new feature
        centre = (1 - rates) * old_centre + rates * centre
        maps.codebook.scaling[...] = centre, old_gain ** (1 - rates) * gain**rates

    def _estimate_importance(self, num_envs: int) -> np.ndarray:
        """Return 1 for each feature, or less for one that has always been independent noise.

        A feature that was ever predictable counts for good, since a controller can make a velocity
        alternate at every step.
        """
        state_count = min(self._reservoir.seen_count, len(self._reservoir.ring), NOISE_WINDOW)
        if state_count >= MIN_NOISE_WINDOW + num_envs and not self.is_persistent.all():
            states = self._reservoir.get_latest(state_count).clip(*self._maps.clip_bounds)
            changes = abs(states[num_envs:] - states[:-num_envs]).mean(axis=0)
            deviations = abs(states - np.median(states, axis=0)).mean(axis=0)
            self.is_persistent |= changes < deviations  # for Gaussian noise, the ratio is 1.41
        return np.where(self.is_persistent | ~self.is_persistent.any(), 1, NOISE_IMPORTANCE)

    def _select_features(self, importance: np.ndarray) -> np.ndarray:
        """Return (maps, features) flags. Fixed random numbers keep them stable between calls."""
        maps, shape = self._maps, (self._maps.codebook.map_count, len(importance))
        if shape[0] == 1:
            return importance > 0
        keep = min(MAX_KEEP, KEEP_FACTOR / max(importance.sum(), 1) ** 0.5)
        ranks = np.random.default_rng([maps.seed or 0, 4]).random(shape) / (importance + 1e-30)
        is_first = (ranks == ranks.min(axis=1, keepdims=True)) | (ranks == ranks.min(axis=0))
        return ((ranks < (keep if maps.keep is None else maps.keep)) | is_first) & (importance > 0)


def _estimate_location_and_scale(
    values: np.ndarray, low: float, high: float
) -> tuple[float, float]:
    """Blend the moments of the inliers with their range, which keeps rare states covered."""
    inliers = values[(values >= low) & (values <= high)]
    minimum, maximum = inliers.min(), inliers.max()
    centre = (inliers.mean() + (minimum + maximum) / 2) / 2
    return centre, MARGIN * np.sqrt(inliers.std() * (maximum - minimum) / 4)
