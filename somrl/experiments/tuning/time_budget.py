"""Estimates how many tuning trials fit in the time budget, from the measured steps per second.

If full runs are too slow for a search, trials start with short runs, which double on each rung.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import ceil

from somrl.experiments.tuning.successive_halving import get_rung_capacity

TARGET_TRIAL_COUNT = 24  # runs are shortened until this many trials fit
RUN_FRACTIONS = [n / 60 for n in range(60, 2, -1)]  # lengths of a shortened run, longest first
MIN_CONFIRMATION_PAIRS = 3
MAX_CONFIRMATION_PAIRS = 20
CONFIRMATION_FRACTIONS = 0.3, 0.65  # of the time budget: the default and the maximum
SAFETY_FACTOR = 1.1  # on the time reserved for the minimum number of pairs


@dataclass(frozen=True)
class Throughput:
    """A worker took `seconds` for `steps`. Evaluating a run takes `evaluation` more steps."""

    seconds: float
    steps: float
    evaluation: float

    def with_run(self, seconds: float, steps: int, evaluation: float) -> Throughput:
        """Add a measurement, and halve the weight of the earlier ones."""
        total_steps = self.steps / 2 + steps + evaluation
        return Throughput(self.seconds / 2 + seconds, total_steps, evaluation)


@dataclass
class TimeBudget:
    """A cost model for `seconds` in total on `jobs` workers, where a full run has `steps`."""

    seconds: float
    jobs: int
    steps: int
    rung_count: int
    throughput: Throughput

    def estimate_seconds(self, run_count: int, steps: int) -> float:
        """Return the wall-clock time of `run_count` runs of `steps` each."""
        rate = self.throughput
        return ceil(run_count / self.jobs) * ((steps + rate.evaluation) * rate.seconds / rate.steps)

    def count_affordable_runs(self, steps: int, seconds: float) -> int:
        """Return how many runs one worker completes in `seconds`, allowing a slight overrun."""
        return max(int(seconds / self.estimate_seconds(1, steps) + 0.25), 0)

    def get_remaining_seconds(self, elapsed: float) -> float:
        """Return the time left for the search, after reserving time for the confirmation."""
        min_seconds = self.estimate_seconds(2 * MIN_CONFIRMATION_PAIRS, self.steps)
        max_seconds = self.estimate_seconds(2 * MAX_CONFIRMATION_PAIRS, self.steps)
        default, limit = (fraction * self.seconds for fraction in CONFIRMATION_FRACTIONS)
        reserved = min(max(default, SAFETY_FACTOR * min_seconds), max_seconds, limit)
        return self.seconds - elapsed - reserved

    def get_rung_steps(self, rung: int, first_steps: int) -> int:
        return min(first_steps * 2**rung, self.steps)

    def estimate_search_seconds(
        self, trial_count: int, first_steps: int, run_counts: Sequence[int] = ()
    ) -> float:
        """Return the time to finish a search. `run_counts` has each trial's completed runs."""
        return sum(
            self.estimate_seconds(
                max(get_rung_capacity(trial_count, rung) - sum(n > rung for n in run_counts), 0),
                self.get_rung_steps(rung, first_steps),
            )
            for rung in range(self.rung_count)
        )

    def choose_first_steps(self, elapsed: float, max_trials: int) -> int:
        """Return the length of a run on the first rung."""
        count, seconds = min(TARGET_TRIAL_COUNT, max_trials), self.get_remaining_seconds(elapsed)
        return self._find_max_steps(lambda n: self.estimate_search_seconds(count, n), seconds)

    def choose_confirmation_steps(self, elapsed: float) -> int:
        """Return the length of a run in the confirmation."""
        run_count, seconds = 2 * MIN_CONFIRMATION_PAIRS, self.seconds - elapsed
        return self._find_max_steps(lambda n: self.estimate_seconds(run_count, n), seconds)

    def _find_max_steps(self, estimate_seconds: Callable[[int], float], seconds: float) -> int:
        lengths = [max(round(fraction * self.steps), 1) for fraction in RUN_FRACTIONS]
        return next((steps for steps in lengths if estimate_seconds(steps) <= seconds), lengths[-1])
