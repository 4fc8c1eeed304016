"""Initial action values that match the scale of the rewards."""

from typing import override

from somrl.common.serialisation import saves
from somrl.exploration.base import Heuristic, TrainingState
from somrl.exploration.reward_statistics import SAMPLE_SIZE
from somrl.tabular.transitions import TransitionBatch

RETURN_FRACTION = 0.8  # episodes end, so the true return is below the infinite sum
MAX_HORIZON = 200  # steps


class OptimisticInitialisation(Heuristic[TrainingState]):
    """If the first rewards are all equal, shifts Q by the discounted return of that reward."""

    _saved = saves(applied="is_applied")
    is_applied = False

    @staticmethod
    @override
    def is_applicable(state: TrainingState) -> bool:
        return state.initial_q_value is None

    @override
    def process_transitions(self, state: TrainingState, batch: TransitionBatch) -> TransitionBatch:
        if not self.is_applied and (statistics := state.reward_statistics).count >= SAMPLE_SIZE:
            self.is_applied = True
            reward = statistics.is_constant * RETURN_FRACTION * statistics.reward
            initial_value = reward / max(1 - state.effective_gamma, 1 / MAX_HORIZON)
            for table in state.get_tables():
                if table.holds_values:
                    table.initial = initial_value
                    table.array += initial_value
        return batch

    @override
    def on_warm_start(self) -> None:
        self.is_applied = True
