"""Novelty scores: how unlike the training states an observation is, from 0 to 1."""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol, Self

import numpy as np

from somrl.common.outliers import compute_clip_bounds
from somrl.common.table_kernels import average_rows
from somrl.encoding.discrete_encoder import DiscreteEncoder
from somrl.encoding.encoder import EncodedObservations
from somrl.encoding.quantising_encoder import QuantisingEncoder
from somrl.quantisers import MapStack, PrototypeEnsemble

NOVELTY_THRESHOLD = 0.99  # a state with a higher score is reported as novel
MAX_CALIBRATION_STATES = 5_000
QUANTILE_COUNT = 512  # a power of 2, so that every score is exact in float32
CONSTANT_SPAN = 1e-4  # relative to a constant feature's magnitude; well above float32 rounding
TIE_TOLERANCE = 1e-5  # distances this close are equal, regardless of rounding


class NoveltyEstimator(Protocol):
    """Scores observations against the states seen in training."""

    def compute_novelty(self, encoded: EncodedObservations) -> np.ndarray:
        """Return a score from 0 to 1 for each observation."""

    def find_novel_features(self, encoded: EncodedObservations) -> np.ndarray:
        """Return a mask (observations, features or discrete entries) of those that are novel."""


@dataclass(frozen=True)
class DistanceNovelty:
    """Scores a state by the fraction of training states that were nearer to their prototypes.

    The maps' own metric is unsuitable, because it clips outliers and damps or skips features. A
    state's distance is instead the maximum over features of

        (|clip(x) - clip(prototype)| + distance from x to the nearest known range) / span,

    where the prototype is the mean of the state's winners.

    Attributes:
        ensemble: Provides the prototypes.
        known_ranges: Shape (3, 2, features): the clip bounds, then the ranges of the low and the
            high outliers of training. Thus a frequent sentinel value hides no other anomaly.
        spans: The unit of distance of each feature.
        quantiles: Evenly spaced quantiles of the training states' distances.
    """

    ensemble: PrototypeEnsemble
    known_ranges: np.ndarray
    spans: np.ndarray
    quantiles: np.ndarray

    @classmethod
    def from_encoder(cls, encoder: QuantisingEncoder) -> Self:
        """Calibrate on the encoder's reservoir."""
        states, ensemble = encoder.reservoir.states, encoder.quantiser
        if len(states) > MAX_CALIBRATION_STATES:  # a fixed stride could alias with the episodes
            states = np.random.default_rng(0).choice(states, MAX_CALIBRATION_STATES, replace=False)
        if not isinstance(ensemble, PrototypeEnsemble):  # a grid has cells that no state visited
            ensemble = MapStack(encoder.layout, seed=0)
            ensemble.fit(states)
        low, high = clip_bounds = compute_clip_bounds(states)
        ranges = [clip_bounds]
        for is_outlier in states < low, states > high:
            minimum = states.min(0, where=is_outlier, initial=np.inf)
            maximum = states.max(0, where=is_outlier, initial=-np.inf)
            ranges.append(np.where(is_outlier.any(axis=0), (minimum, maximum), clip_bounds))
        spans = np.where(high > low, (high - low) / 3, CONSTANT_SPAN * np.where(low, abs(low), 1))
        estimator = cls(ensemble, np.array(ranges), spans, np.zeros(QUANTILE_COUNT, np.float32))
        distances = estimator.compute_distances(states).max(axis=1)
        probabilities = (np.arange(QUANTILE_COUNT) + 0.5) / QUANTILE_COUNT
        estimator.quantiles[...] = np.quantile(distances, probabilities) + TIE_TOLERANCE
        return estimator

    def compute_distances(self, features: np.ndarray) -> np.ndarray:
        """Return the distance in each feature, with shape (states, features)."""
        prototypes = average_rows(self._prototypes, self.ensemble.find_winners(features))
        clipped = [features.clip(*bounds) for bounds in self.known_ranges]
        inside = abs(clipped[0] - prototypes.clip(*self.known_ranges[0]))
        return (inside + abs(features - clipped).min(axis=0)) / self.spans

    @cached_property
    def _prototypes(self) -> np.ndarray:
        return self.ensemble.codebook.prototypes

    def compute_novelty(self, encoded: EncodedObservations) -> np.ndarray:
        return self._score_distances(self.compute_distances(encoded.features).max(axis=1))

    def find_novel_features(self, encoded: EncodedObservations) -> np.ndarray:
        """Require half the largest distance too, as one outlier also selects unusual winners."""
        distances = self.compute_distances(encoded.features)
        is_dominant = distances >= distances.max(axis=1, keepdims=True) / 2
        return (self._score_distances(distances) > NOVELTY_THRESHOLD) & is_dominant

    def _score_distances(self, distances: np.ndarray) -> np.ndarray:
        return self.quantiles.searchsorted(distances) / len(self.quantiles)


@dataclass(frozen=True)
class CountNovelty:
    """Scores a discrete state by the fraction of training steps spent in more frequent states.

    Attributes:
        encoder: Defines the state indices.
        scores: The score of each state, which is 1 if it was never visited.
    """

    encoder: DiscreteEncoder
    scores: np.ndarray

    @classmethod
    def from_visits(cls, encoder: DiscreteEncoder, visits: np.ndarray) -> Self:
        """Calibrate on the visit count of each state."""
        sorted_visits = np.sort(visits)
        cumulative = sorted_visits.cumsum()[sorted_visits.searchsorted(visits, side="right") - 1]
        return cls(encoder, (1 - cumulative / sorted_visits.sum()).astype(np.float32))

    def compute_novelty(self, encoded: EncodedObservations) -> np.ndarray:
        return self.scores[encoded.state[:, 0]].astype(float)

    def find_novel_features(self, encoded: EncodedObservations) -> np.ndarray:
        """Select the entries whose value occurs only in novel states."""
        counts = self.encoder.category_counts.astype(int)
        familiar = np.unravel_index(np.flatnonzero(self.scores <= NOVELTY_THRESHOLD), counts)
        observed = np.unravel_index(encoded.state[:, 0], counts)
        return np.transpose([~np.isin(*pair) for pair in zip(observed, familiar, strict=True)])
