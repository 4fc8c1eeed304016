"""The default quantiser: an ensemble of self-organising maps."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self

import numpy as np

from somrl.common.flattening import Layout
from somrl.quantisers.ensemble import PrototypeEnsemble
from somrl.som.initialisation import initialise_prototypes
from somrl.som.lattice import Lattice
from somrl.som.schedules import evaluate_schedule

STEPS_PER_UNIT = 8
EPOCH_COUNT = 4
RATE_SCHEDULE = (0.3, 0.02)
START_WIDTH, END_WIDTH = 0.65, 0.24


class MapStack(PrototypeEnsemble):
    """Self-organising maps, in which each generation continues from the previous one.

    Attributes:
        rule: Kohonen's "online" or "batch" rule. `PrototypeEnsemble` has the other settings.
    """

    rule: Literal["online", "batch"] = "online"

    @classmethod
    def from_arrays(
        cls,
        layout: Layout,
        levels: Sequence[Mapping[str, np.ndarray]],
        scaling: np.ndarray,
        mixing: np.ndarray | None = None,
        clip_bounds: np.ndarray | None = None,
        lattices: Sequence[Lattice] | None = None,
        **settings: Any,
    ) -> Self:
        """Build maps from the arrays that determine their winners.

        Args:
            layout: The layout of the features.
            levels: The "columns", "weights" and "metric" of each `Level`.
            scaling: As in `Codebook`.
            mixing: As in `Codebook`.
            clip_bounds: Shape (2, features). By default, features are not clipped.
            lattices: The lattice of each level. The default is a chain, as it affects no winner.
            **settings: Settings other than `maps`, `shape` and `hierarchy`.

        Raises:
            ValueError: If the shapes of the arrays do not match each other or `layout`.
        """
        lattices = lattices or [Lattice(level["weights"].shape[3]) for level in levels]
        shapes = tuple(lattice.shape for lattice in lattices)
        settings["shape"] = shapes if len(shapes) > 1 else shapes[0]
        settings["hierarchy"] = tuple(tuple(level["columns"].tolist()) for level in levels)
        maps = cls(layout, maps=len(levels[0]["weights"]), **settings)
        state = maps.get_state()
        state["codebook"] = {"levels": levels, "scaling": scaling, "mixing": mixing}
        maps.set_state(state if clip_bounds is None else state | {"fences": clip_bounds})
        for level, lattice in zip(maps.codebook.levels, lattices, strict=True):
            level.lattice = lattice  # its neighbourhood function is not among the settings
        return maps

    def fit(self, states: np.ndarray) -> None:
        states = self.subsample_states(self.rescale(states))
        if self.generation == 0:
            self.order_prototypes(states)
        else:
            self._train_prototypes(states, is_first=False)

    def order_prototypes(self, states: np.ndarray) -> None:
        """Initialise the prototypes from (states, features) `states`, and order the lattices."""
        initialise_prototypes(self.codebook, "sample", states, self.rng)
        self._train_prototypes(states, is_first=True)

    def _train_prototypes(self, states: np.ndarray, is_first: bool) -> None:
        if self.rule == "online":
            progress = np.linspace(0, 1, STEPS_PER_UNIT * self.units)
            order = self.sample_indices(states, len(progress))
            rates = evaluate_schedule(RATE_SCHEDULE, "exponential", progress)
            self.codebook.learn_online(
                states, order, rates, self._compute_widths(progress, is_first)
            )
        else:
            for fraction in np.linspace(0, 1, 2 * EPOCH_COUNT if is_first else EPOCH_COUNT):
                widths = list(map(float, self._compute_widths(fraction, is_first)))
                self.codebook.learn_batch(states, widths, self.compute_sample_weights(states))

    def _compute_widths(self, progress: np.ndarray | float, is_first: bool) -> list[np.ndarray]:
        """Return each level's width. Only the first generation's is wide enough to order a map."""
        sides = [level.lattice.max_side for level in self.codebook.levels]
        starts = [max(side / 4, START_WIDTH) if is_first else START_WIDTH for side in sides]
        return [evaluate_schedule((start, END_WIDTH), "exponential", progress) for start in starts]
