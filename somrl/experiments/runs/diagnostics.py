"""Diagnostics of a finished run: whether its policy is good, and if not, what would improve it.

Training returns rise merely because exploration decays. The trend therefore compares greedy
policies, the final one and earlier snapshots, on the same episodes.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from math import floor, sqrt
from typing import Literal

import numpy as np

from somrl.experiments.runs.hidden_state import HiddenState
from somrl.experiments.runs.reward_threshold import is_solved
from somrl.training.evaluation import Evaluation
from somrl.training.greedy_returns import GreedyReturns

SNAPSHOT_FRACTIONS = 1 / 8, 1 / 4, 1 / 2, 3 / 4  # of the steps
MIN_TREND_FRACTION, MAX_TREND_FRACTION = 0.2, 0.85  # an evaluation outside them shows no trend
MIN_BUDGET_FRACTION = 0.1  # of the default steps: a shorter run says little about the task
MIN_SUCCESS_RATE, MIN_SUCCESS_EPISODES = 0.9, 10
# Fractions of the difference from the random policy's return:
MIN_RELATIVE_GAIN = 0.02  # a smaller gain is no reason to train on
MAX_PLATEAU_GAIN = 0.1  # below the default steps, "stalled" requires that this gain is ruled out

type Trend = Literal["improving", "stalled", "no-signal", "unknown"]
type Diagnosis = Literal[
    "solved", "successful", "no-signal", "hidden-state", "too-short", "improving", "stalled"
]


@dataclass(frozen=True)
class RunDiagnostics:
    """The evaluations of a finished run, and the conclusions from them.

    Attributes:
        final: The evaluation of the final policy.
        random: The evaluation of the random policy.
        reward_threshold: The mean return that solves the task, if there is one.
        earlier_returns: The returns of earlier policies, on the first episodes of `final`.
        steps: The training steps of the final policy.
        default_steps: The default budget for the task.
        training_episodes: Return and length of each training episode, shape (episodes, 2).
        has_constant_reward: False if training rewards are known to have differed.
        hidden_state: The evidence that the observation lacks state, if there is any.
    """

    final: Evaluation
    random: Evaluation
    reward_threshold: float | None
    earlier_returns: GreedyReturns
    steps: int
    default_steps: int
    training_episodes: np.ndarray
    has_constant_reward: bool
    hidden_state: HiddenState | None = None

    @property
    def greedy_returns(self) -> GreedyReturns:
        return self.earlier_returns | {self.steps: self.final.returns}

    @property
    def is_solved(self) -> bool:
        if self.reward_threshold is None or not self.exceeds_random:
            return False
        return is_solved(self.final.summary(), self.reward_threshold, self.random.summary())

    @property
    def is_successful(self) -> bool:
        """Whether the success rate is high. A reward threshold takes precedence over it."""
        if self.reward_threshold is not None or len(self.final.returns) < MIN_SUCCESS_EPISODES:
            return False
        return (self.final.success_rate or 0) >= MIN_SUCCESS_RATE > (self.random.success_rate or 0)

    @property
    def exceeds_random(self) -> bool:
        final, random = self.final.returns, self.random.returns
        standard_error = np.hypot(_compute_standard_error(final), _compute_standard_error(random))
        return bool(final.mean() - random.mean() > 2 * standard_error)

    @property
    def trend(self) -> Trend:
        if self._has_no_signal():
            return "no-signal"
        if self._reference_step is None or self._is_far_below_budget:
            return "unknown"
        gain, margin = self._compute_gain(self._reference_step)
        if gain > max(margin, MIN_RELATIVE_GAIN * self._gain_over_random):
            return "improving"
        return "stalled" if self.steps >= self.default_steps or self._is_plateau else "unknown"

    @property
    def diagnosis(self) -> Diagnosis:
        """The conclusion that decides the advice."""
        if self.is_solved:
            return "solved"
        if self.is_successful:
            return "successful"
        if self.hidden_state and self.trend != "no-signal":
            return "hidden-state"
        return "too-short" if (trend := self.trend) == "unknown" else trend

    def describe(self) -> str:
        """Return the conclusion in one or two sentences."""
        match self.diagnosis:
            case "no-signal":
                evidence = f"every episode returned {self.final.mean_return:g}"
                return f"Never saw a reward differ: {evidence}, so there was nothing to learn from."
            case "solved":
                return f"Solved. {self._describe_trend('Level')}".strip()
            case "successful":
                evidence = f"{self.final.success_rate:.0%} of the episodes succeeded"
                return f"Good: {evidence}. {self._describe_trend('Level')}".strip()
            case "hidden-state":
                assert self.hidden_state
                length, name, reduction = self.hidden_state
                return (
                    f"The observation lacks state: a history of {length} observations predicts "
                    f"the next value of {name} with {floor(100 * reduction)}% less squared error."
                )
            case "too-short":
                return f"Too short to say: {self._describe_missing_evidence()}."
        text = self._describe_trend("Stalled")
        return text if self.exceeds_random else f"{text} It is no better than a random policy."

    def _describe_missing_evidence(self) -> str:
        budget = f"{self.steps:,} steps, where the default is {self.default_steps:,}"
        if self._is_far_below_budget:
            return budget
        if self._reference_step is None:
            return "too few new steps to show a trend"
        return f"no clear trend in {budget}"

    def _describe_trend(self, plateau_label: str) -> str:
        if self._reference_step is None or self.trend not in ("improving", "stalled"):
            return ""
        gain, margin = self._compute_gain(self._reference_step)
        since = f"since step {self._reference_step:,}"
        if self.trend == "improving":
            return f"Still improving: the return rose by {format_return(gain)} {since}."
        if -gain > max(margin, MIN_RELATIVE_GAIN * self._gain_over_random):
            return f"Stalled: the return fell by {format_return(-gain)} {since}."
        return f"{plateau_label}: no clear gain {since}."

    @property
    def _is_far_below_budget(self) -> bool:
        return self.steps < MIN_BUDGET_FRACTION * self.default_steps

    @property
    def _reference_step(self) -> int | None:
        """The step of the best policy in the first half: recovery from a dip is no improvement."""
        if (half := select_halfway_step(self.earlier_returns, self.steps)) is None:
            return None
        candidates = sorted((step for step in self.earlier_returns if step <= half), reverse=True)
        return min(candidates, key=lambda step: self._compute_gain(step)[0])

    @property
    def _is_plateau(self) -> bool:
        """Whether a large gain is ruled out over all but the first part of the run."""
        steps = (step for step in self.earlier_returns if step >= MIN_TREND_FRACTION * self.steps)
        max_gain = max(sum(self._compute_gain(step)) for step in steps)
        return self.exceeds_random and max_gain <= MAX_PLATEAU_GAIN * self._gain_over_random

    @property
    def _gain_over_random(self) -> float:
        return abs(self.final.mean_return - self.random.mean_return)

    def _compute_gain(self, step: int) -> tuple[float, float]:
        """Return the mean gain since `step` on the same episodes, and two standard errors."""
        count = min(len(self.final.returns), len(self.earlier_returns[step]))
        gains = self.final.returns[:count] - self.earlier_returns[step][:count]
        return float(gains.mean()), 2 * _compute_standard_error(gains)

    def _has_no_signal(self) -> bool:
        episodes = [np.c_[result.returns, result.lengths] for result in (self.final, self.random)]
        returns, lengths = np.concatenate([self.training_episodes, *episodes]).T
        # Equal non-zero returns differ after discounting if the episode lengths differ.
        are_equal = not np.ptp(returns) and not (returns[0] and np.ptp(lengths))
        return self.has_constant_reward and are_equal


def select_halfway_step(candidates: Iterable[int], steps: int) -> int | None:
    """Return the candidate nearest to half of `steps`, or None if none can show a trend."""
    low, high = MIN_TREND_FRACTION * steps, MAX_TREND_FRACTION * steps
    usable = (step for step in candidates if low <= step <= high)
    return min(usable, key=lambda step: abs(step - steps / 2), default=None)


def format_return(value: float) -> str:
    """Format a return with at least three significant digits."""
    return f"{value:.1f}" if abs(value) >= 10 else f"{value:.3g}"


def _compute_standard_error(values: np.ndarray) -> float:
    return float(values.std(ddof=1)) / sqrt(len(values)) if len(values) > 1 else 0.0
