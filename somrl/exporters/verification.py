"""Compare an export with `predict` on the agent's sample of states, before it is written."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Protocol

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import DTypeLike

from somrl.agents import TablePolicy
from somrl.encoding.encoder import EncodedObservations
from somrl.explainability.protocol import ExplainablePolicy
from somrl.exporters import native
from somrl.exporters.policy_spec import PolicySpec
from somrl.tabular.actions import get_box_bounds, is_integer_box
from somrl.training.env_context import Task
from somrl.training.normalisation import ObservationStatistics

MAX_MISMATCH_RATE = 0.001  # rounding moves a few states across the boundary of a cell
ACTION_TOLERANCE = 0.01  # of a continuous action's range
TIE_TOLERANCE = 1e-4  # of the median range of a state's preferences
MAX_STATES = 20_000
MAX_PREFERENCES = 2**22
PRIOR_COUNT = 1e-4  # the weight of mean 0 and variance 1 in Gymnasium's running statistics
MAX_TESTED_FEATURES = 8  # one at a time, to find the cause of a mismatch


class ExportCandidate(Protocol):
    """A form in which a policy can be exported."""

    def run(self, encoded: EncodedObservations) -> np.ndarray:
        """Return the indices of the choices, or else the actions.

        Args:
            encoded: Raw features. Only discrete observations are identified by their `state`.
        """


class NativeCandidate:
    """A `.somrl` export, as `somrl.load` would return it."""

    def __init__(self, spec: PolicySpec) -> None:
        self.policy = TablePolicy.from_saved(native.serialise_policy(spec))

    def run(self, encoded: EncodedObservations) -> np.ndarray:
        if encoder := self.policy.task.indexer:
            encoded = encoded._replace(state=encoder.encode(encoded.features))
        if self.policy.choices is None:
            return self.policy.select_actions(encoded, True)
        return self.policy.select_columns(encoded)


def select_verified[T: ExportCandidate](
    agent: ExplainablePolicy,
    candidates: Iterable[T],
    input_dtype: DTypeLike = np.float32,
    output_dtype: DTypeLike = np.float32,
) -> T:
    """Return the first candidate that agrees with `agent`, given inputs and outputs of these types.

    Raises:
        ValueError: If none does. The message gives the cause for the last one.
    """
    task, choices = agent.task, agent.actions.get_choices()
    raw_features, encoded = _sample_states(agent)
    expected = agent.select_actions(encoded, True).reshape(len(encoded.state), -1).astype(float)
    space, tolerance = task.action_space, np.zeros(expected.shape[1])
    if isinstance(space, Box) and (choices is None or not is_integer_box(space)):
        tolerance = ACTION_TOLERANCE * np.ptp(get_box_bounds(space), axis=0)
        if is_integer_box(space):  # a rounding error can cross a half
            tolerance = tolerance.clip(max=1)
    is_optimal = None if choices is None else _find_optimal_actions(agent, encoded)

    def compute_mismatch_rate(features: np.ndarray, dtype: DTypeLike) -> float:
        outputs, targets = candidate.run(encoded._replace(features=features)), expected
        actions = (outputs if choices is None else choices[outputs]).reshape(expected.shape)
        if is_optimal is not None:  # either side of a tie is correct
            targets = np.where(is_optimal[np.arange(len(outputs)), outputs, None], actions, targets)
        return (~(abs(_round_to(actions, dtype) - targets) <= tolerance)).any(axis=1).mean()

    round_input = partial(_round_to, dtype=input_dtype)
    rounded = round_input(_transform_observations(task, raw_features, round_input))
    max_rate = max(MAX_MISMATCH_RATE, 1 / max(len(expected), 100))
    for candidate in candidates:
        if (rate := compute_mismatch_rate(rounded, output_dtype)) <= max_rate:
            return candidate
    if compute_mismatch_rate(rounded, float) <= max_rate:
        cause = f"float32 cannot represent the actions in {space}"
    elif compute_mismatch_rate(raw_features, float) <= max_rate:
        errors = abs(rounded - raw_features).mean(axis=0)
        spreads = abs(raw_features - np.median(raw_features, axis=0)).mean(axis=0)
        candidates = np.argsort(-errors / np.where(spreads > 0, spreads, np.inf))
        rates = {}
        for index in candidates[:MAX_TESTED_FEATURES]:
            features = np.where(np.arange(len(errors)) == index, rounded, raw_features)
            rates[index] = compute_mismatch_rate(features, float)
        min_rate = min(max_rate, max(rates.values()))
        names = [str(task.names.features[index]) for index in rates if rates[index] >= min_rate]
        cause = f"its float32 input cannot resolve the feature {', '.join(names)}"
    else:
        cause = "its float32 tables cannot represent this agent's policy"
    advice = ". Export to .somrl, which uses float64" if "tables" not in cause else ""
    raise ValueError(
        f"the export would disagree with predict on {rate:.1%} of the training states, "
        f"because {cause}{advice}"
    )


def _sample_states(agent: ExplainablePolicy) -> tuple[np.ndarray, EncodedObservations]:
    """Return training states as the export receives them, and as the agent does."""
    task, count = agent.task, min(MAX_STATES, MAX_PREFERENCES // agent.actions.count)
    if not task.indexer:
        rows = np.flatnonzero(agent.visits.array[0].any(axis=1))
        rows = rows[:: 1 + (len(rows) - 1) // count, None]
        return (features := np.empty((len(rows), 0))), EncodedObservations(features, rows)
    raw_features = features = task.indexer.reservoir.states[:count]
    if (normalisation := task.normalisation) and (statistics := task.statistics):
        mean, std = normalisation

        def restore_observations(values: np.ndarray) -> np.ndarray:
            # The statistics have the type of the raw observations, which limits their resolution.
            return _round_to(_restore_constants(values, statistics), statistics.mean.dtype)

        raw_features = _transform_observations(task, features * std + mean, restore_observations)
        features = (raw_features - mean) / std
    return raw_features, EncodedObservations(features, task.indexer.encode(features))


def _transform_observations(
    task: Task, features: np.ndarray, transform: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """Include the earlier observations, as a difference of two magnifies their rounding errors."""
    history = task.history
    return history.transform_frames(features, transform) if history else transform(features)


def _restore_constants(raw_features: np.ndarray, statistics: ObservationStatistics) -> np.ndarray:
    """A constant drifts when normalised, as the prior fades. Rounding that drift is no error."""
    mean, variance, count = statistics.mean.ravel(), statistics.var.ravel(), statistics.sample_count
    data_mean = mean * count / (count - PRIOR_COUNT)
    prior_variance = PRIOR_COUNT * (1 + mean * data_mean) / count
    is_constant = np.isclose(variance, prior_variance, rtol=1e-11, atol=1e-6 * PRIOR_COUNT / count)
    return np.where(is_constant, data_mean, raw_features)


def _find_optimal_actions(agent: ExplainablePolicy, encoded: EncodedObservations) -> np.ndarray:
    """Return (states, actions) flags: allowed, and the best to within rounding."""
    preferences = agent.compute_preferences(encoded)
    tolerance = TIE_TOLERANCE * np.median(np.ptp(preferences, axis=1))
    tolerance += 1e-12 * abs(preferences).max(axis=1, keepdims=True)
    preferences[~agent.predict_mask(encoded)] = -np.inf
    return preferences >= preferences.max(axis=1, keepdims=True) - tolerance


def _round_to(values: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    limit = np.finfo(dtype).max
    return values.astype(float).clip(-limit, limit).astype(dtype).astype(float)
