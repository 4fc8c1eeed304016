"""Random actions at the start of training."""

from typing import override

from somrl.exploration.base import Heuristic, TrainingState

MAX_WARMUP_FRACTION = 0.3  # of the budget


class Warmup(Heuristic[TrainingState]):
    """Keeps the exploration rate at 1 until the maps are fitted and there is a reward signal."""

    @staticmethod
    @override
    def is_applicable(state: TrainingState) -> bool:
        return state.state_encoder.feature_count > 0

    @override
    def adjust_exploration_rate(self, state: TrainingState, rate: float) -> float:
        if state.generation and (state.reward_statistics.is_informative or state.shaping_strength):
            return rate
        return rate if state.progress >= MAX_WARMUP_FRACTION or not rate else 1.0
