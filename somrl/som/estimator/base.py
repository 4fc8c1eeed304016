"""Training, prediction and saving, shared by flat and hierarchical maps."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from itertools import chain, count
from math import prod
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags

from somrl.common.jit import INDEX_DTYPE
from somrl.common.serialisation import find_subclass, get_class_name, write_archive
from somrl.common.settings import Configurable, Count, NonNegative, Seed, resolve_seed
from somrl.common.validation import as_samples, is_all_finite
from somrl.som.clustering import cluster_units
from somrl.som.estimator import validation
from somrl.som.estimator.state import CHECK_INTERVAL, FitState
from somrl.som.initialisation import InitMethod, initialise_prototypes
from somrl.som.lattice import Lattice, Neighbourhood, Topology
from somrl.som.missing_values import check_columns, check_samples, fill_missing
from somrl.som.running_stats import RunningStats
from somrl.som.schedules import Decay, RateSchedule, WidthSchedule, evaluate_schedule

DEFAULT_RATE = (0.5, 0.15, 0.02)
DEFAULT_EPOCHS = 20
STEPS_PER_UNIT = 50
SEQUENTIAL_ORDER = np.arange(CHECK_INTERVAL)[:, None]


# Not a ClusterMixin, which requires consecutive labels: a unit may win no sample.
class BaseSOM(OneToOneFeatureMixin, TransformerMixin, BaseEstimator, Configurable, ABC):
    """A self-organising map as a scikit-learn estimator.

    `X` is an array or a data frame of shape (samples, features), or a vector for one sample. NaN
    marks a missing value. Every method that takes `X` raises `ValueError` if it has the wrong
    columns, an infinite value or a sample with no values. Using a map before it is fitted raises
    `sklearn.exceptions.NotFittedError`.

    Attributes:
        seed: Seeds the initialisation, and the sample order when `fit` uses the online rule.
        lattice: "rectangular", "hexagonal", "chain" or "ring".
        wrap: Whether opposite edges of the lattice are joined.
        neighbourhood: "gaussian", or "top-hat", which includes its radius.
        rate: The learning rate: a constant, (start, end), or (start, middle, end) for an ordering
            phase followed by a fine-tuning phase. The default is (0.5, 0.15, 0.02).
        width: The neighbourhood width, in the same form as `rate`. By default it decays from half
            the longer side of the lattice to 1.5 in the ordering phase, and then to 0.5.
        decay: "linear", "exponential" or "inverse-time". Only "linear" can reach 0.
        steps: The length of the online schedules. In `partial_fit` the default is 50 per unit.
        epochs: The number of passes over the samples in `fit`, unless `steps` is set.
        init: "sample", "random", "pca", or initial prototypes of shape (units, features).
        scale: Whether distances are measured in standard deviations of each feature.
        tolerance: Training stops once every weight changes by less than this, in scaled units, in
            one batch epoch or 1,024 online steps.
    """

    seed: Seed = None
    lattice: Topology = "rectangular"
    wrap: bool = False
    neighbourhood: Neighbourhood = "gaussian"
    rate: RateSchedule | None = None
    width: WidthSchedule | None = None
    decay: Decay = "exponential"
    steps: Count | None = None
    epochs: Count = DEFAULT_EPOCHS
    init: InitMethod | np.ndarray = "sample"
    scale: bool = True
    tolerance: NonNegative | None = None

    __repr__ = BaseEstimator.__repr__

    def __init_subclass__(cls, **options: Any) -> None:
        """Keep the inherited `__repr__`, which `dataclass` would otherwise replace."""
        cls.__repr__ = cls.__repr__  # type: ignore[method-assign]
        super().__init_subclass__(**options)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._lattices = self._make_lattices()
        self._state: FitState | None = None
        self._schedule_cache: tuple[int, np.ndarray, list[np.ndarray]] | None = None
        self._evaluate_schedules(0.0)  # rejects an invalid schedule before training starts

    @abstractmethod
    def _make_lattices(self) -> list[Lattice]:
        """Return the lattice of each level."""

    @abstractmethod
    def _make_state(self, feature_count: int, seed: int) -> FitState:
        """Return an untrained state. `feature_count` includes any outputs."""

    def _append_outputs(self, inputs: np.ndarray, y: Any) -> tuple[np.ndarray, list[str] | None]:
        """Return the samples that the codebook learns, and the column names of y."""
        return inputs, None

    def fit(self, X: ArrayLike, y: Any = None, *, epochs: int | None = None) -> Self:
        """Train from scratch.

        By default this uses the batch rule, w_j = sum_k N(winner_k, j) x_k / sum_k N(winner_k, j).
        If `rate` or `steps` is set, it uses the online rule on shuffled passes over the samples.
        An interrupted call leaves the map unchanged.

        Args:
            X: Samples of shape (samples, features).
            y: For `ExtendedSOM`, targets of shape (samples, outputs). Other maps ignore it.
            epochs: Overrides the `epochs` setting.

        Returns:
            This map.

        Raises:
            ValueError: If both `steps` and `epochs` are set, or if a column has no values.
        """
        if self.steps and (epochs is not None or self.epochs != DEFAULT_EPOCHS):
            raise ValueError(f"fit takes only one of steps and epochs, but steps={self.steps}")
        epochs = self.epochs if epochs is None else epochs
        epochs = self.validate_settings({"epochs": epochs})["epochs"]
        inputs, names = validation.validate_first_input(X, self)
        if len(inputs) <= 1 and (shape := np.asarray(X).shape) != (1, inputs.shape[1]):
            raise ValueError(f"fit requires X of shape (samples, features), got shape {shape}")
        samples, output_names = self._append_outputs(inputs, y)
        stats = RunningStats.from_samples(samples)
        check_columns(stats.value_counts[: inputs.shape[1]], "feature", names)
        check_columns(stats.value_counts[inputs.shape[1] :], "output", output_names)
        state = self._initialise_state(samples, resolve_seed(self.seed), stats)
        state.feature_names, state.output_names = names, output_names
        state.stats, state.provisional = stats, False
        if self.rate is None and self.steps is None:
            self._fit_batch(state, samples, epochs)
        else:
            self._fit_online(state, samples, self.steps or epochs * len(samples))
        state.step = self._schedule_length  # partial_fit continues from the end of the schedules
        state.labels = state.find_winners(inputs)
        self._state = state  # assigned last, so that an interrupted fit keeps the previous state
        return self

    def _fit_batch(self, state: FitState, samples: np.ndarray, epochs: int) -> None:
        for progress in np.linspace(0, 1, epochs):
            widths = list(map(float, self._evaluate_schedules(progress)[1]))
            state.codebook.learn_batch(samples, widths, has_missing=state.stats.missing is not None)
            state.epochs_run += 1
            if state.check_convergence(self.tolerance):
                break

    def _fit_online(self, state: FitState, samples: np.ndarray, step_count: int) -> None:
        rows = _iter_shuffled_rows(len(samples), state.seed)
        has_missing = state.stats.missing is not None
        for start in range(0, step_count, CHECK_INTERVAL):
            steps = np.arange(start, min(start + CHECK_INTERVAL, step_count))
            order = np.fromiter(rows, INDEX_DTYPE, len(steps))[:, None]
            rates, widths = self._evaluate_schedules(steps / step_count)
            state.codebook.learn_online(samples, order, rates, widths, has_missing=has_missing)
            state.epochs_run = (start + len(steps)) // len(samples)
            if state.check_convergence(self.tolerance):
                break

    def partial_fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Apply the online rule, w_j += rate N(j, winner) (x - w_j), to each sample in order.

        The result does not depend on how the samples are split between calls. To ensure this, the
        map is reinitialised from the first 1, 2, 4, ... 1,024 samples, and the scaling is then
        updated every 1,024 samples.

        Args:
            X: Samples of shape (samples, features), or one sample.
            y: For `ExtendedSOM`, targets of shape (samples, outputs). Other maps ignore it.

        Returns:
            This map.

        Raises:
            ValueError: If X or y has other columns than in earlier calls.
        """
        if state := self._state:
            inputs, names = self._validate_columns(X), state.feature_names
        else:
            inputs, names = validation.validate_first_input(X, self)
        samples, output_names = self._append_outputs(inputs, y)
        if has_missing := not is_all_finite(samples):
            check_samples(inputs, names)
        if len(samples) == 0:
            return self
        if state is None:
            state = self._state = self._initialise_state(samples[:1], resolve_seed(self.seed))
            state.feature_names, state.output_names = names, output_names
        has_named_outputs = state.output_count > 1 and output_names and state.output_names
        if has_named_outputs and output_names != state.output_names:
            raise ValueError(f"y has the columns {output_names}, expected {state.output_names}")
        if state.provisional:
            samples, state = self._reinitialise_if_doubled(samples), self.fit_state
            has_missing = not is_all_finite(samples)
        while not state.converged and state.step % CHECK_INTERVAL + len(samples) > CHECK_INTERVAL:
            head, samples = np.split(samples, [CHECK_INTERVAL - state.step % CHECK_INTERVAL])
            self._learn_online(state, head, has_missing)
        if not state.converged:
            self._learn_online(state, samples, has_missing)
        return self

    def _initialise_state(
        self, samples: np.ndarray, seed: int, stats: RunningStats | None = None
    ) -> FitState:
        state = self._make_state(samples.shape[1], seed)
        codebook, stats = state.codebook, stats or RunningStats.from_samples(samples)
        state.rescale(stats, self.scale)
        if isinstance(self.init, str):
            rng = np.random.default_rng(seed)
            initialise_prototypes(codebook, self.init, fill_missing(samples, stats.mean), rng)
        else:
            codebook.prototypes = _validate_init(self.init, codebook.shape[1:])
        state.previous_prototypes = codebook.prototypes
        return state

    def _reinitialise_if_doubled(self, samples: np.ndarray) -> np.ndarray:
        """Restart when the sample count reaches a power of 2. Return the samples left to learn."""
        previous = self.fit_state
        seen_count, buffer = previous.step, previous.first_samples
        stored_count = min(seen_count + len(samples), CHECK_INTERVAL)
        buffer[seen_count:stored_count] = samples[: stored_count - seen_count]
        power_of_two = 1 << (stored_count.bit_length() - 1)
        if power_of_two <= seen_count:
            return samples
        state = self._state = self._initialise_state(buffer[:power_of_two], previous.seed)
        state.first_samples, state.provisional = buffer, stored_count < CHECK_INTERVAL
        state.feature_names, state.output_names = previous.feature_names, previous.output_names
        return np.concatenate([buffer[:seen_count], samples])

    def _learn_online(self, state: FitState, samples: np.ndarray, has_missing: bool) -> None:
        """Learn from samples that all fall within one check interval."""
        interval, start = divmod(state.step, CHECK_INTERVAL)
        if self._schedule_cache is None or self._schedule_cache[0] != interval:
            progress = (state.step - start + np.arange(CHECK_INTERVAL)) / self._schedule_length
            self._schedule_cache = interval, *self._evaluate_schedules(progress)
        _, rates, widths = self._schedule_cache
        order = SEQUENTIAL_ORDER[: len(samples)]
        state.codebook.learn_online(samples, order, rates, widths, start, has_missing)
        state.stats.add(samples, has_missing)
        state.step += len(samples)
        state.labels = None
        if state.step % CHECK_INTERVAL == 0:
            state.rescale(state.stats, self.scale)
            state.converged = state.check_convergence(self.tolerance)

    @property
    def _schedule_length(self) -> int:
        return self.steps or STEPS_PER_UNIT * self.units

    def _evaluate_schedules(self, progress: ArrayLike) -> tuple[np.ndarray, list[np.ndarray]]:
        """Return the learning rate, and the neighbourhood width of each level."""
        defaults = [(max(lattice.max_side / 2, 1.5), 1.5, 0.5) for lattice in self._lattices]
        widths = defaults if self.width is None else [self.width] * len(defaults)
        rate = DEFAULT_RATE if self.rate is None else self.rate
        values = [evaluate_schedule(schedule, self.decay, progress) for schedule in (rate, *widths)]
        return values[0], values[1:]

    @property
    def fit_state(self) -> FitState:
        """Everything that the map has learnt. Hot paths read `_state` first, to save a call."""
        if self._state is None:
            raise NotFittedError("this map is not fitted yet: call fit or partial_fit first")
        return self._state

    @property
    def lattices(self) -> list[Lattice]:
        """The lattice of each level, from the top."""
        return self._lattices

    @property
    def units(self) -> int:
        """The number of units. In a hierarchy, the total number in the lowest level."""
        return prod(lattice.unit_count for lattice in self._lattices)

    @property
    def prototypes(self) -> np.ndarray:
        """The prototypes in data units, with shape (units, features)."""
        return self.fit_state.codebook.prototypes[0]

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Find the winner (best matching unit) of each sample.

        Args:
            X: Samples of shape (samples, features), or one sample.

        Returns:
            Flat unit indices in row-major order, with shape (samples,).
        """
        state = self._state or self.fit_state
        # Repeats the fast path of `_validate_columns`, to save a call.
        samples = None if state.feature_names else validation.as_plain_array(X, state.input_count)
        return state.find_winners(self._validate_columns(X) if samples is None else samples)

    def _validate_columns(self, X: ArrayLike) -> np.ndarray:
        """Return X as an array with the fitted columns. Its values are not checked."""
        state = self._state or self.fit_state
        samples = None if state.feature_names else validation.as_plain_array(X, state.input_count)
        return validation.validate_input(X, self) if samples is None else samples

    def validate_samples(self, X: ArrayLike) -> np.ndarray:
        """Return X as float64 (samples, features), after checking its columns and values."""
        samples = self._validate_columns(X)
        check_samples(samples, self.fit_state.feature_names)
        return samples

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Replace each sample by the prototype of its winner.

        Args:
            X: Samples of shape (samples, features), or one sample.

        Returns:
            Prototypes of shape (samples, features), followed by the outputs of an `ExtendedSOM`.
        """
        return self.prototypes[self.predict(X)]

    def impute(self, X: ArrayLike) -> Any:
        """Fill each missing value from the prototype of its sample's winner.

        Args:
            X: Samples of shape (samples, features), or one sample.

        Returns:
            A copy of X with shape (samples, features): a data frame if X is one. A feature that
                the map has not learnt stays missing.
        """
        samples, state = self._validate_columns(X), self.fit_state
        learnt = np.where(state.search_mask, self.prototypes, np.nan)[:, : samples.shape[1]]
        imputed = np.where(np.isnan(samples), learnt[state.find_winners(samples)], samples)
        return validation.wrap_like_input(X, imputed)

    def quantisation_error(self, X: ArrayLike) -> float:
        """Compute the mean distance from a sample to the prototype of its winner.

        Args:
            X: Samples of shape (samples, features), or one sample.

        Returns:
            The mean Euclidean distance in data units, over the values that are not missing.
        """
        return float(np.linalg.norm(self._compute_residuals(X), axis=1).mean())

    def _compute_residuals(self, X: ArrayLike) -> np.ndarray:
        """Return winning prototype minus sample, with 0 for missing values and outputs."""
        samples = self._validate_columns(X)
        residuals = self.prototypes[self.fit_state.find_winners(samples)]
        residuals[:, : samples.shape[1]] -= samples
        return np.where(np.isnan(residuals) | ~self.fit_state.search_mask, 0, residuals)

    def clusters(self, count: int, level: int = -1) -> np.ndarray:
        """Group the units by Ward's method into clusters that are connected on the lattice.

        Args:
            count: The number of clusters.
            level: In a hierarchy, the level to cluster. Lower units inherit their ancestor's label.

        Returns:
            The cluster label of each unit, with shape (units,).

        Raises:
            ValueError: If `level` does not exist, or `count` is not from 1 to its number of units.
        """
        depth = len(self.lattices)
        if level not in range(-depth, depth):
            raise ValueError(f"{level=} is not valid: it must be from 0 to {depth - 1}")
        labels = cluster_units(self.fit_state.codebook, count, level=level)
        return labels.repeat(self.units // len(labels))

    def hits(self, X: ArrayLike) -> np.ndarray:
        """Count the samples that each unit wins.

        Args:
            X: Samples of shape (samples, features), or one sample.

        Returns:
            Counts in the shape of the lattice. In a hierarchy, the levels' shapes are concatenated.
        """
        shape = [side for lattice in self._lattices for side in lattice.shape]
        return np.bincount(self.predict(X), minlength=self.units).reshape(shape)

    def save(self, path: str | os.PathLike) -> None:
        """Write the map to one file, which `somrl.load` reads.

        Args:
            path: The file to write, by convention `NAME.somrl`.
        """
        content = {"class": get_class_name(type(self)), "settings": self.settings}
        features, state = self.fit_state.codebook.feature_count, self.fit_state.get_state()
        write_archive(path, {"map": content | {"features": features, "state": state}})

    @staticmethod
    def from_saved(saved: dict[str, Any]) -> BaseSOM:
        """Rebuild a map from the "map" entry of a save file."""
        som = find_subclass(BaseSOM, saved["class"])(**saved["settings"])  # type: ignore[type-abstract]
        som._state = som._make_state(saved["features"], seed=0)
        som._state.set_state(saved["state"])
        return som

    @property
    def n_features_in_(self) -> int:
        """The number of columns of X in `fit`."""
        return self.fit_state.input_count

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The column names of X in `fit`, with shape (features,). Absent if X had none."""
        if self.fit_state.feature_names is None:
            raise AttributeError("this map was fitted without column names")
        return np.array(self.fit_state.feature_names, object)

    @property
    def labels_(self) -> np.ndarray:
        """The winners of the samples given to `fit`, with shape (samples,)."""
        if self.fit_state.labels is None:
            raise AttributeError("labels_ is set by fit and removed by partial_fit: use predict")
        return self.fit_state.labels

    def set_params(self, **settings: Any) -> Self:
        """Change settings, and discard the fitted state if any are given.

        Args:
            **settings: New values by setting name.

        Returns:
            This map.

        Raises:
            ValueError: If a setting is unknown or invalid. The map is then unchanged.
        """
        self.validate_settings(settings)
        if settings:
            validated = type(self)(**self.settings | settings)  # also checks their combination
            for name, value in validated.settings.items():
                setattr(self, name, value)
            self.__post_init__()
        return self

    def fit_predict(self, X: ArrayLike, y: Any = None, **options: Any) -> np.ndarray:
        """Call `fit`, and return the winner of each sample.

        Args:
            X: Samples of shape (samples, features).
            y: As in `fit`.
            **options: Keyword arguments of `fit`.

        Returns:
            Flat unit indices of shape (samples,).
        """
        return self.fit(X, y, **options).labels_

    def score(self, X: ArrayLike, y: Any = None) -> float:
        """Score the map for scikit-learn's model selection, in which higher is better.

        Args:
            X: Samples of shape (samples, features).
            y: Ignored.

        Returns:
            The negative quantisation error.
        """
        return -self.quantisation_error(X)

    def __sklearn_is_fitted__(self) -> bool:
        return self._state is not None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "clusterer"
        tags.input_tags.allow_nan = True
        tags.non_deterministic = self.seed is None
        return tags


def _iter_shuffled_rows(row_count: int, seed: int) -> Iterator[int]:
    """Yield row indices endlessly, with a new permutation for each epoch."""
    rng = np.random.default_rng([seed, 1])  # independent of the initialisation's generator
    return chain.from_iterable(rng.permutation(row_count).tolist() for _ in count())


def _validate_init(init: np.ndarray, expected_shape: tuple[int, int]) -> np.ndarray:
    if init.size != prod(expected_shape) or init.shape[-1] != expected_shape[1]:
        raise ValueError(f"init has shape {init.shape}, expected {expected_shape}")
    return as_samples(init.reshape(expected_shape))[None]
