"""The model of tabular Dyna-Q."""

from typing import Any, override

import numpy as np

from somrl.common.serialisation import Stateful
from somrl.tabular.transitions import Step

MAX_PAIRS = 100_000  # on several maps, nearly every state is new


class TabularModel(Stateful):
    """The latest transition of each state-action pair. When full, it replaces the oldest pair."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        """Forget every transition."""
        self._steps: list[Step] = []
        self._slots: dict[tuple[bytes, int], int] = {}
        self._pair_count = 0

    def add(self, step: Step) -> None:
        """Set Model(s, a) to the outcome of `step`."""
        if (key := _make_key(step)) not in self._slots:
            self._slots[key] = slot = self._pair_count % MAX_PAIRS
            self._pair_count += 1
            if slot < len(self._steps):
                del self._slots[_make_key(self._steps[slot])]
            else:
                self._steps.append(step)
        self._steps[self._slots[key]] = step

    def sample(self, count: int, rng: np.random.Generator) -> list[Step]:
        """Return the transitions of `count` uniformly random pairs."""
        return [self._steps[int(u * len(self._steps))] for u in rng.random(count).tolist()]

    @override
    def get_state(self) -> dict[str, Any]:
        columns = [np.array(column) for column in zip(*self._steps, strict=True)]
        return {"columns": columns, "pair_count": self._pair_count}

    @override
    def set_state(self, state: dict[str, Any]) -> None:
        columns = [column if column.ndim > 1 else column.tolist() for column in state["columns"]]
        self._steps = list(map(Step._make, zip(*columns, strict=True)))
        self._slots = {_make_key(step): slot for slot, step in enumerate(self._steps)}
        self._pair_count = state["pair_count"]


def _make_key(step: Step) -> tuple[bytes, int]:
    return step.state.tobytes(), step.action
