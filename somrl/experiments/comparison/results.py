"""The results of a comparison, as tables. A row maps CSV column names to plain values."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, combinations, product
from math import inf, isfinite
from operator import itemgetter
from pathlib import Path
from statistics import fmean, median
from typing import Any

import numpy as np

from somrl.experiments import statistics
from somrl.experiments.baselines import zoo
from somrl.experiments.comparison import aggregate
from somrl.experiments.comparison.aggregate import ScoreScale
from somrl.experiments.comparison.config import Experiment
from somrl.experiments.comparison.store import ResultStore
from somrl.experiments.execution.trial import Entry, TrialResult, find_solved_index
from somrl.experiments.runs.reward_threshold import is_solved
from somrl.experiments.statistics import bootstrap_interval, estimate, iqm

type Row = dict[str, Any]

RATE_COLUMNS = "success_rate", "collision_rate", "spl"
SOLVE_COLUMNS = "steps_to_solve", "seconds_to_solve", "seconds_unsolved"
# Each ratio is the baselines' lowest value in the first column, over a contender's in the second.
RATIO_COLUMNS = {
    "speedup": ("seconds_to_solve", "seconds_to_solve"),
    "speedup_at_least": ("seconds_unsolved", "seconds_to_solve"),
    "step_saving": ("steps_to_solve", "steps_to_solve"),
}
PROFILE_POINT_COUNT = 101
MAX_PAIRED_CONTENDERS = 12  # with more, each is compared only with the first


@dataclass(frozen=True)
class EntryResults:
    """An entry's stored results, one for each seed."""

    entry: Entry
    results: list[TrialResult]

    @property
    def labels(self) -> Row:
        return {"environment": self.entry.environment, "contender": self.entry.contender}

    @property
    def finished(self) -> list[TrialResult]:
        return [result for result in self.results if "error" not in result]

    @cached_property
    def tuning(self) -> zoo.TuningStatus | None:
        return zoo.get_tuning_status(self.entry.config) if self.entry.kind.is_baseline else None

    @cached_property
    def returns(self) -> list[float]:
        return [result["final"]["mean_return"] for result in self.finished]

    @cached_property
    def runs(self) -> list[Row]:
        """A row for each seed. Time to solve is infinite if unsolved, and none if unmeasured."""
        return list(map(self._make_run_row, self.results))

    @cached_property
    def curve(self) -> dict[str, np.ndarray]:
        """The learning curve over the seeds. A run that has stopped keeps its last return."""
        runs = [result["checks"] for result in self.finished if result["checks"]]
        if not runs:
            return {}
        indices = range(max(map(len, runs)))
        returns = np.array([[run[: i + 1][-1]["mean_return"] for run in runs] for i in indices])
        low, high = bootstrap_interval(iqm, returns) if len(runs) > 1 else [returns[:, 0]] * 2
        curve = {"iqm": iqm(returns), "low": low, "high": high}
        for name in "steps", "seconds":
            medians = [median(run[i][name] for run in runs if i < len(run)) for i in indices]
            curve[name] = np.maximum.accumulate(medians)
        return curve

    @cached_property
    def summary(self) -> Row:
        def reduce_column(reduce: Callable[[list], float], name: str) -> float | None:
            values = [run[name] for run in self.runs if run[name] is not None]
            return reduce(values) if values else None

        speeds = [run["steps"] / run["seconds"] for run in self.runs if run["seconds"]]
        value, low, high = estimate(iqm, self.returns)
        return self.labels | {
            "tuning": self.tuning and self.tuning.label,
            "seeds": len(self.results),
            "failed": len(self.results) - len(self.finished),
            "iqm": value,
            "iqm_low": low,
            "iqm_high": high,
            "median": reduce_column(median, "mean_return"),
            "mark": self.entry.evaluation.solved,
            **{name: reduce_column(sum, name) for name in ("solved", "at_mark")},
            **{name: reduce_column(median, name) for name in SOLVE_COLUMNS},
            **{name: reduce_column(fmean, name) for name in RATE_COLUMNS},
            **{name: reduce_column(median, name) for name in ("steps", "seconds")},
            "steps_per_second": median(speeds) if speeds else None,
        }

    def _make_run_row(self, result: TrialResult) -> Row:
        final, random_result = result.get("final", {}), result.get("random_result")
        row = self.labels | {name: result.get(name) for name in ("seed", "steps", "seconds")}
        row |= {name: final.get(name) for name in ("mean_return", "std_return", *RATE_COLUMNS)}
        row |= dict.fromkeys(["solved", "at_mark", *SOLVE_COLUMNS]) | {"error": result.get("error")}
        if (threshold := self.entry.evaluation.solved) is None:
            return row
        row["at_mark"] = bool(final) and is_solved(final, threshold, random_result)
        if self.entry.evaluation.check_every and self.entry.learns:
            checks = result.get("checks", [])
            index = find_solved_index(checks, threshold, random_result)
            row["solved"] = index is not None
            for name in "steps", "seconds":
                row[f"{name}_to_solve"] = inf if index is None else checks[index][name]
            row["seconds_unsolved"] = checks[:index][-1]["seconds"] if checks[:index] else 0.0
        return row


@dataclass(frozen=True, repr=False)
class Comparison:
    """The results of `compare`.

    Each table is a list of dicts, ready for `pandas.DataFrame`, and a CSV file in `folder`.

    Attributes:
        experiment: The experiment that was run.
        store: Reads and writes the stored runs.
        scores: The stored results of each contender on each environment.
        ran: The number of runs that this call executed. The others were already stored.
        reopened: Whether the runs were loaded without checking them against the current settings,
            code and files.
    """

    experiment: Experiment
    store: ResultStore
    scores: list[EntryResults]
    ran: int
    reopened: bool = False

    @property
    def folder(self) -> Path:
        """The output directory."""
        return self.store.root

    @property
    def caveat(self) -> str | None:
        """The report's notice that the runs were `reopened`, or None."""
        if not self.reopened:
            return None
        results = [result for scores in self.scores for result in scores.finished]
        versions = ", ".join(sorted({result["versions"]["somrl"] for result in results}))
        return (
            f"These are the stored runs of somrl {versions}: "
            "the settings, code and files may have changed since."
        )

    @cached_property
    def environments(self) -> dict[str, list[EntryResults]]:
        """`scores`, grouped by the environment's name."""
        groups: dict[str, list[EntryResults]] = {}
        for scores in self.scores:
            groups.setdefault(scores.entry.environment, []).append(scores)
        return groups

    @cached_property
    def summary(self) -> list[Row]:
        """A row for each contender on each environment."""
        table = []
        for group in self.environments.values():
            rows = [dict(scores.summary) for scores in group]
            baselines = [scores.summary for scores in group if scores.entry.kind.is_baseline]
            for name, (numerator, denominator) in RATIO_COLUMNS.items():
                values = (row[numerator] for row in baselines if row[numerator] is not None)
                best = min(values, default=inf)
                for row in rows:
                    is_finite = row[denominator] and max(best, row[denominator]) < inf
                    row[name] = best / row[denominator] if is_finite else None
            solved = [row for row in baselines if (row["seconds_to_solve"] or inf) < inf]
            fastest = min(solved, key=itemgetter("seconds_to_solve"), default={})
            table += [row | {"fastest_baseline": fastest.get("contender")} for row in rows]
        return table

    @cached_property
    def scales(self) -> dict[str, ScoreScale]:
        """For each environment in the aggregate, the returns that score 0 and 1."""
        if len(self.environments) < 2:
            return {}
        ranges = {env.name: env.score_range for env in self.experiment.environments}
        random_returns, scales = self.store.read_random_returns(), {}
        for name, group in self.environments.items():
            returns = [value for scores in group for value in scores.returns]
            threshold = group[0].entry.evaluation.solved
            default = aggregate.get_default_scale(returns, random_returns.get(name), threshold)
            if scale := ScoreScale(*ranges[name]) if ranges[name] else default:
                scales[name] = scale
        return scales

    @cached_property
    def normalised(self) -> dict[str, list[np.ndarray]]:
        """For each contender that ran on all of `scales`, an array of scores for each environment.

        Each array has shape (seeds,). A failed run scores 0.
        """
        strata: dict[str, list[np.ndarray]] = {}
        for name, scale in self.scales.items():
            for scores in self.environments[name]:
                returns = [run["mean_return"] for run in scores.runs]
                values = [0.0 if value is None else scale.normalise(value) for value in returns]
                strata.setdefault(scores.entry.contender, []).append(np.array(values))
        return {name: arrays for name, arrays in strata.items() if len(arrays) == len(self.scales)}

    @cached_property
    def aggregate(self) -> list[Row]:
        """A row for each contender over all environments. It is empty for one environment."""
        return [
            {"contender": name, "environments": len(strata), "runs": sum(map(len, strata))}
            | aggregate.compute_metrics(strata)
            for name, strata in self.normalised.items()
        ]

    @cached_property
    def profiles(self) -> list[Row]:
        """A row for each contender and score threshold, with the fraction of its runs above it."""
        scores = np.concatenate([[0, 1], *chain(*self.normalised.values())])
        # The range is clipped, so that one outlier does not compress the other scores.
        thresholds = np.linspace(max(scores.min(), -1), min(scores.max(), 2), PROFILE_POINT_COUNT)
        columns = "threshold", "share", "low", "high"
        return [
            {"contender": name} | dict(zip(columns, map(float, row), strict=True))
            for name, strata in self.normalised.items()
            for row in zip(thresholds, *aggregate.compute_profile(strata, thresholds), strict=True)
        ]

    @property
    def runs(self) -> list[Row]:
        """A row for each run."""
        return [run for scores in self.scores for run in scores.runs]

    @property
    def failed(self) -> list[Row]:
        """The rows of `runs` that have an `error`."""
        return [run for run in self.runs if run["error"]]

    @property
    def curves(self) -> list[Row]:
        """A row for each check (periodic evaluation) of each run."""
        columns = "steps", "seconds", "mean_return", *RATE_COLUMNS
        return [
            scores.labels | {"seed": result["seed"]} | {name: check.get(name) for name in columns}
            for scores in self.scores
            for result in scores.finished
            for check in result["checks"]
        ]

    @cached_property
    def improvements(self) -> list[Row]:
        """A row for each ordered pair of contenders, with the probability of improvement."""
        rows = []
        for group in self.environments.values():
            all_pairs = len(group) <= MAX_PAIRED_CONTENDERS
            pairs = combinations(group, 2) if all_pairs else product(group[:1], group[1:])
            for first, second in pairs:
                statistic = statistics.compute_improvement_probability
                value, low, high = estimate(statistic, second.returns, first.returns)
                rows.append(_make_improvement_row(second, first, value, low, high))
                if all_pairs:  # mirrored, since a second bootstrap could contradict the first
                    mirrored = (None if p is None else 1 - p for p in (value, high, low))
                    rows.append(_make_improvement_row(first, second, *mirrored))
        return rows

    def as_json(self) -> dict[str, Any]:
        """Collect the results as JSON values.

        Returns:
            `folder`, `ran`, the number of `failed` runs, and the tables `summary`, `runs`,
            `improvements` and `aggregate`. Infinite times are None, since JSON has no infinity.
        """
        content = {"folder": str(self.folder), "ran": self.ran, "failed": len(self.failed)}
        for name in "summary", "runs", "improvements", "aggregate":
            content[name] = list(map(_replace_non_finite, getattr(self, name)))
        return content


def _replace_non_finite(row: Row) -> Row:
    return row | {
        key: None for key in row if isinstance(row[key], float) and not isfinite(row[key])
    }


def _make_improvement_row(scores: EntryResults, other: EntryResults, *values: float | None) -> Row:
    probability = dict(zip(("probability", "low", "high"), values, strict=True))
    return scores.labels | {"over": other.entry.contender} | probability
