"""Statistics of the first rewards, which guide heuristics before values are learnt."""

from somrl.common.serialisation import Stateful, saves
from somrl.tabular.transitions import STEPPED, TERMINATED, TransitionBatch

SAMPLE_SIZE = 500  # steps


class RewardStatistics(Stateful):
    """Collected until the rewards are informative, and for at least `SAMPLE_SIZE` steps.

    Attributes:
        is_informative: False while all rewards are equal and no episode has terminated, because
            no action can then be better than another.
        is_constant: Whether all non-terminal steps had the same reward.
        count: Number of non-terminal steps.
        reward: The reward of the latest non-terminal step.
    """

    _saved = saves("count", "reward", informed="is_informative", steady="is_constant")

    def __init__(self) -> None:
        self.is_informative, self.is_constant = False, True
        self.count, self.reward = 0, 0.0

    def add(self, batch: TransitionBatch) -> None:
        """Update the statistics, unless they are complete."""
        row = 0
        while not (self.is_informative and self.count >= SAMPLE_SIZE) and row < len(batch.reward):
            step_type, reward = batch.step_type.item(row), batch.reward.item(row)
            if STEPPED <= step_type < TERMINATED:
                self.is_constant &= not self.count or reward == self.reward
                self.count, self.reward = self.count + 1, reward
            self.is_informative |= step_type == TERMINATED or not self.is_constant
            row += 1

    def mark_informative(self) -> None:
        """Stop waiting for rewards that differ."""
        self.is_informative = True
