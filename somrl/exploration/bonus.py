"""A count-based exploration bonus."""

from typing import override

from somrl.exploration.base import Heuristic, TrainingState
from somrl.tabular.transitions import TransitionBatch


class CountBonus(Heuristic[TrainingState]):
    """Adds `bonus / sqrt(1 + visits of s')` to each reward."""

    needs_single_steps = True

    @staticmethod
    @override
    def is_applicable(state: TrainingState) -> bool:
        return state.bonus > 0

    @override
    def process_transitions(self, state: TrainingState, batch: TransitionBatch) -> TransitionBatch:
        novelty = (1 + state.visits[batch.next_state.indices].sum(axis=1)) ** -0.5
        return batch._replace(reward=batch.reward + state.bonus * novelty)
