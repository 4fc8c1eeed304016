"""The base class of all quantisers."""

from abc import ABC, abstractmethod
from copy import deepcopy
from dataclasses import field

import numpy as np

from somrl.common.flattening import Layout
from somrl.common.serialisation import Stateful, saves
from somrl.common.settings import Configurable, Seed, resolve_seed
from somrl.common.table_kernels import average_rows
from somrl.common.validation import as_samples, check_allocation_size
from somrl.quantisers.metric_learning import ValueFunction


class Quantiser(Configurable, Stateful, ABC):
    """Converts each feature vector to `maps` indices, each from 0 to `units - 1`.

    A subclass implements `setup`, `fit` and `encode`. Its annotated attributes are its settings.
    The arrays and numbers that it stores in other public attributes are saved with it, and are
    rolled back if `fit` is interrupted.

    Attributes:
        layout: The `size`, `names` and `bounds` of the features.
        seed: Seeds `rng`. By default it is random.
        rng: The generator for all of the quantiser's random draws.
        generation: The number of fits that have changed the meaning of the indices.
    """

    _saved = saves("rng", "generation", "origins")

    layout: Layout = field(kw_only=False, repr=False)
    seed: Seed = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.seed = resolve_seed(self.seed)
        self.rng = np.random.default_rng([self.seed, 0])
        self.generation = 0
        self.maps, self.units = self.setup()
        description = f"tables over {self.maps} x {self.units:,} cells"
        check_allocation_size(description, self.maps**2 * self.units)
        # The previous generation's indices at each unit's prototype, or -1 if it has no prototype.
        self.origins = np.full((self.maps, self.units, self.maps), -1, np.int32)

    @abstractmethod
    def setup(self) -> tuple[int, int]:
        """Initialise the quantiser, so that `encode` works before the first `fit`.

        Returns:
            (maps, units): the number of indices per state, and the number of values per index.
        """

    @abstractmethod
    def fit(self, states: np.ndarray) -> None:
        """Adapt to the states. This is called once per generation.

        Args:
            states: A sample of the states seen so far, with shape (states, features).
        """

    def encode(self, features: np.ndarray) -> np.ndarray:
        """Convert feature vectors to indices.

        Args:
            features: Shape (states, features).

        Returns:
            Integers from 0 to `units - 1`, with shape (states, maps).

        Raises:
            ValueError: If `features` has the wrong shape or is not finite.
        """
        return self.find_winners(as_samples(features, self.layout.size))

    def find_winners(self, features: np.ndarray) -> np.ndarray:
        """Encode validated features. Built-in quantisers override this instead of `encode`."""
        raise NotImplementedError(f"{type(self).__name__} must implement encode")

    def attend(self, states: np.ndarray, values: ValueFunction) -> None:
        """Learn which features matter to the agent. By default this does nothing.

        It is called before each `fit` but the first, if the agent has `relevance` enabled.

        Args:
            states: The states that `fit` will receive, with shape (states, features).
            values: Maps features of shape (states, features) to values of shape (states, actions).
        """

    def overlooks(self, states: np.ndarray) -> bool:
        """Detect a feature that was constant at the last `fit` and has begun to vary.

        Args:
            states: The most recent states, with shape (states, features).

        Returns:
            Whether there is such a feature, which restarts the refit schedule. False by default.
        """
        return False

    def locate(self, states: np.ndarray) -> np.ndarray:
        """Return a representative state for each unit: by default, the mean of those that it wins.

        Args:
            states: A sample of states, with shape (states, features).

        Returns:
            Shape (maps, units, features), with NaN for a unit that has no representative.
        """
        cells = (self.encode(states) + self.units * np.arange(self.maps)).ravel()
        cell_count, repeated = self.maps * self.units, states.repeat(self.maps, axis=0)
        sums = np.transpose([np.bincount(cells, column, cell_count) for column in repeated.T])
        hits = np.bincount(cells, minlength=cell_count)
        return (sums / np.where(hits, hits, np.nan)[:, None]).reshape(self.maps, self.units, -1)

    def begin_generation(self, states: np.ndarray, values: ValueFunction | None = None) -> None:
        """Fit to `states`, and record the previous indices of each unit's prototype for `carry`."""
        states = as_samples(states, self.layout.size)
        previous = deepcopy(self, {id(self.layout): self.layout})
        try:
            if values and self.generation:
                self.attend(states, values)
            self.fit(states)
        except BaseException:  # a partial fit, as after Ctrl-C, would not match the agent's tables
            for name in previous.get_saved_attributes().values():
                setattr(self, name, getattr(previous, name))
            raise
        probes = states[:: 1 + len(states) // 50]  # a subsample detects most changes cheaply
        matches = (np.array_equal(previous.encode(x), self.encode(x)) for x in (probes, states))
        if self.generation and all(matches):
            return  # as for a grid with fixed bounds: a table transfer would only blur the values
        prototypes = self.locate(states)
        has_prototype = ~np.isnan(prototypes).any(axis=2)
        self.origins[~has_prototype] = -1
        self.origins[has_prototype] = previous.encode(prototypes[has_prototype])
        self.generation += 1

    def carry(self, table: np.ndarray, fill: float = 0.0) -> np.ndarray:
        """Transfer a table from the previous generation's indices to the current ones.

        Each unit receives the previous estimate at its prototype, which is the mean of the rows of
        the previous winners there.

        Args:
            table: Shape (maps, units, ...) or (maps * units, ...).
            fill: The value for units that have no prototype.

        Returns:
            A new float array with the shape of `table`.

        Raises:
            ValueError: If `table` has neither of these shapes.
        """
        table, cell_count = np.asarray(table), self.maps * self.units
        if table.shape[:2] != (self.maps, self.units) and table.shape[:1] != (cell_count,):
            expected = f"({self.maps}, {self.units}, ...) or ({cell_count}, ...)"
            raise ValueError(f"table has shape {table.shape}, expected {expected}")
        if not self.generation or (self.origins < 0).all():  # no index has changed its meaning
            return table.astype(float)
        previous = np.ascontiguousarray(table, float).reshape(self.maps, self.units, -1)
        origins = self.origins.reshape(cell_count, self.maps)
        result = average_rows(previous, np.maximum(origins, 0, dtype=np.int64))
        result[origins[:, 0] < 0] = fill
        return result.reshape(table.shape)
