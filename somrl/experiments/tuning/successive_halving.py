"""Optuna samples candidate settings, and successive halving prunes them.

Each rung is a run on another seed, which is the same for all candidates. Only the best third on
one rung are promoted to the next (Jamieson and Talwalkar, 2016).
"""

from dataclasses import dataclass, field
from math import ceil, inf
from statistics import fmean
from typing import Any

import numpy as np
lazy import optuna

from somrl.agents import BaseAgent
from somrl.common.settings import Tunable

REDUCTION_FACTOR = 3
MIN_FINALISTS = 2  # candidates that reach the last rung
RANDOM_CANDIDATES = 8  # sampled before the estimator has enough data
BLEND_FRACTION = 1 / 4  # of the candidates

type SearchSpace = dict[str, tuple[Tunable, Any]]  # each setting's range and default


@dataclass
class Candidate:
    """A point of the search space. The field names are keys of `tuning.json`.

    Attributes:
        factors: The multiplier of each setting's default.
        settings: The resulting values that differ from the defaults.
        returns: The mean return on each rung so far.
        error: The error of a failed run.
    """

    factors: dict[str, float]
    settings: dict[str, Any]
    returns: list[float] = field(default_factory=list)
    error: str | None = None

    def compute_score(self, rung_count: int | None = None) -> float:
        """Return the mean return on the first `rung_count` rungs, or on all."""
        return -inf if self.error else fmean(self.returns[:rung_count])


def get_search_space(agent: BaseAgent) -> SearchSpace:
    """Return the tunable settings of `agent` and, unless it is frozen, of its quantiser."""
    space, encoder = agent.get_tunables(), agent.task.indexer
    if encoder and encoder.learning != "frozen":
        space |= encoder.quantiser.get_tunables()
    return space


def get_rung_capacity(candidate_count: int, rung: int) -> int:
    """Return how many candidates run on `rung`, which counts from 0."""
    return max(ceil(candidate_count / REDUCTION_FACTOR**rung), min(candidate_count, MIN_FINALISTS))


def select_promoted(candidates: list[Candidate], rung: int) -> list[Candidate]:
    """Return the candidates that qualify for `rung` and have not yet run on it, best first."""
    eligible = [item for item in candidates if len(item.returns) >= rung and not item.error]
    if rung:
        eligible.sort(key=lambda candidate: candidate.compute_score(rung), reverse=True)
    promoted = eligible[: get_rung_capacity(len(candidates), rung)]
    return [candidate for candidate in promoted if len(candidate.returns) == rung]


def rank_candidates(candidates: list[Candidate]) -> list[Candidate]:
    """Sort those that have run, best first. Rung precedes return, as one seed's return is noisy."""
    return sorted(
        (candidate for candidate in candidates if candidate.returns or candidate.error),
        key=lambda item: (bool(item.error), -len(item.returns), -item.compute_score()),
    )


def blend_best_candidates(candidates: list[Candidate], space: SearchSpace) -> dict[str, Any]:
    """Return the settings at the geometric mean of the best, weighted by rank as in CMA-ES.

    The single best of a few noisy runs is overestimated, and has arbitrary values for settings that
    matter little. Averaging reduces both effects.
    """
    best = [candidate for candidate in rank_candidates(candidates) if not candidate.error]
    best = best[: max(ceil(BLEND_FRACTION * len(best)), MIN_FINALISTS)]
    weights = np.log((len(best) + 0.5) / np.arange(1, len(best) + 1))
    log_factors = np.log([[candidate.factors[name] for name in space] for candidate in best])
    factors = np.exp(np.average(log_factors, 0, weights)).tolist()
    return _apply_factors(dict(zip(space, factors, strict=True)), space)


def sample_candidates(
    previous: list[Candidate], space: SearchSpace, count: int, seed: int
) -> list[Candidate]:
    """Sample new candidates with the tree-structured Parzen estimator."""
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    distributions: dict[str, Any] = {
        name: optuna.distributions.FloatDistribution(tunable.low, tunable.high, log=True)
        for name, (tunable, _) in space.items()
    }
    sampler = optuna.samplers.TPESampler(
        n_startup_trials=RANDOM_CANDIDATES, multivariate=True, seed=(seed + len(previous)) % 2**32
    )
    study = optuna.create_study(direction="minimize", sampler=sampler)
    # The objective is the rank, since returns on different rungs are not comparable.
    study.add_trials(
        optuna.create_trial(params=candidate.factors, distributions=distributions, value=rank)
        for rank, candidate in enumerate(rank_candidates(previous))
    )
    samples = [study.ask(distributions).params for _ in range(count)]
    return [Candidate(factors, _apply_factors(factors, space)) for factors in samples]


def _apply_factors(factors: dict[str, float], space: SearchSpace) -> dict[str, Any]:
    """Return the scaled settings that differ from their defaults."""
    return {
        name: value
        for name, (tunable, default) in space.items()
        if (value := tunable.scale_value(default, factors[name])) != tunable.scale_value(default, 1)
    }
