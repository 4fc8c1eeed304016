"""Exploration strategies and training heuristics, each with its own constants and state."""

from collections.abc import Collection
from typing import Any, override

from somrl.common.serialisation import Stateful, saves
from somrl.common.settings import format_unknown_name
from somrl.exploration.adaptive_epsilon import AdaptiveEpsilon
from somrl.exploration.base import Heuristic, TrainingState
from somrl.exploration.bonus import CountBonus
from somrl.exploration.optimistic_initialisation import OptimisticInitialisation
from somrl.exploration.reward_centring import RewardCentring
from somrl.exploration.reward_statistics import RewardStatistics
from somrl.exploration.shaping import RewardShaping
from somrl.exploration.time_limit import HiddenTimeLimit
from somrl.exploration.warmup import Warmup
from somrl.tabular.transitions import TransitionBatch

# An agent uses each applicable heuristic, in this order, unless its setting `without` names it.
HEURISTICS: dict[str, type[Heuristic[Any]]] = {
    "optimism": OptimisticInitialisation,
    "bonus": CountBonus,
    "shaping": RewardShaping,
    "adaptive_epsilon": AdaptiveEpsilon,
    "opening": Warmup,
    "time_limit": HiddenTimeLimit,
    "centring": RewardCentring,
}


class Heuristics(Stateful):
    """The active heuristics of one agent, and the reward statistics that they share."""

    _saved = saves("active", first_rewards="reward_statistics")

    def __init__(self, state: TrainingState, excluded: Collection[str]) -> None:
        for name in set(excluded) - HEURISTICS.keys():
            raise ValueError(format_unknown_name("heuristic", name, HEURISTICS))
        self.reward_statistics = RewardStatistics()
        self.active = {
            name: cls(state)
            for name, cls in HEURISTICS.items()
            if name not in excluded and cls.is_applicable(state)
        }
        self.needs_single_steps = any(item.needs_single_steps for item in self.active.values())

    def find_active[T](self, cls: type[T]) -> T | None:
        """Return the active heuristic of class `cls`, if there is one."""
        return next((item for item in self.active.values() if isinstance(item, cls)), None)

    def adjust_exploration_rate(self, state: TrainingState, rate: float) -> float:
        """Pass `rate` through every active heuristic."""
        for heuristic in self.active.values():
            rate = heuristic.adjust_exploration_rate(state, rate)
        return rate

    def process_transitions(self, state: TrainingState, batch: TransitionBatch) -> TransitionBatch:
        """Update the reward statistics, and pass `batch` through every active heuristic."""
        self.reward_statistics.add(batch)
        for heuristic in self.active.values():
            batch = heuristic.process_transitions(state, batch)
        return batch

    def on_warm_start(self) -> None:
        """Record that the tables were initialised from demonstrations."""
        self.reward_statistics.mark_informative()
        for heuristic in self.active.values():
            heuristic.on_warm_start()

    @override
    def set_state(self, state: dict[str, Any]) -> None:
        """Restore the saved heuristics. One that is newer than the file keeps its initial state."""
        self.reward_statistics.set_state(state["first_rewards"])
        for name in self.active.keys() & state["active"].keys():
            self.active[name].set_state(state["active"][name])
