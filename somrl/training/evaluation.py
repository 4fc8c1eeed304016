"""Evaluate a policy, once or periodically during training."""

import warnings
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import override

import gymnasium as gym
import numpy as np

from somrl.common.settings import Count, Seed, validate_value
from somrl.training import inference, rollout
from somrl.training.callbacks import Callback
from somrl.training.history import add_feature_wrapper
from somrl.training.learner import Learner
from somrl.training.novelty_counter import NoveltyCounter
from somrl.training.progress import make_status_updater

DEFAULT_EPISODES = 100
NON_TERMINATING_EPISODES = 3  # the default instead, if none of these first episodes ends
TRUNCATION_WARNING = (
    f"an episode with no time limit was truncated at {rollout.DEFAULT_MAX_EPISODE_STEPS:,} "
    "steps: pass `max_steps` to set another limit"
)
NON_TERMINATION_WARNING = (
    f"only {NON_TERMINATING_EPISODES} episodes were run, because none ended within "
    f"{rollout.DEFAULT_MAX_EPISODE_STEPS:,} steps: pass `episodes` to run more"
)


@dataclass(frozen=True)
class Evaluation:
    """The result of `evaluate`. A figure that does not apply to the task or the policy is None.

    Attributes:
        returns: Each episode's return, of shape (episodes,).
        lengths: Each episode's number of steps, of shape (episodes,).
        success_rate: The fraction of episodes that ended with `info["is_success"]` set.
        collision_rate: The fraction of episodes that ended with `info["collided"]` set.
        spl: Success weighted by path length: the mean of the environment's `spl()`.
        novel_share: The fraction of states with a novelty above 0.99.
        novel_features: The fraction of all states that each feature made novel, by name, in
            descending order.
    """

    returns: np.ndarray
    lengths: np.ndarray
    success_rate: float | None = None
    collision_rate: float | None = None
    spl: float | None = None
    novel_share: float | None = None
    novel_features: dict[str, float] = field(default_factory=dict)

    @property
    def mean_return(self) -> float:
        """The mean of `returns`."""
        return float(self.returns.mean())

    @property
    def std_return(self) -> float:
        """The standard deviation of `returns`."""
        return float(self.returns.std())

    def summary(self) -> dict[str, float]:
        """Summarise the episodes in plain numbers.

        Returns:
            `episodes`, `mean_return`, `std_return` and `mean_length`, and those of `success_rate`,
            `collision_rate`, `spl` and `novel_share` that are not None.
        """
        rates = {"success_rate": self.success_rate, "collision_rate": self.collision_rate}
        rates |= {"spl": self.spl, "novel_share": self.novel_share}
        return {
            "episodes": len(self.returns),
            "mean_return": self.mean_return,
            "std_return": self.std_return,
            "mean_length": float(self.lengths.mean()),
        } | {name: rate for name, rate in rates.items() if rate is not None}


def evaluate(
    agent: inference.PolicyLike,
    env: gym.Env,
    episodes: int | None = None,
    seed: int | None = 0,
    *,
    deterministic: bool = True,
    max_steps: int | None = None,
) -> Evaluation:
    """Run episodes without learning.

    Args:
        agent: An object with Stable-Baselines3's `predict`, or a function of the observation.
        env: A single environment. A somrl agent applies its own maps, so it need not be wrapped.
        episodes: The number of episodes. By default 100, or 3 if none of the first three ends.
        seed: Determines the episodes, so the same seed gives every agent the same ones.
        deterministic: Whether to act greedily, without exploration.
        max_steps: The step limit of each episode. By default the environment's time limit, or
            10,000 with a warning if it has none.

    Returns:
        Each episode's return and length, and the success, collision and novelty rates.

    Raises:
        TypeError: If `env` is not a single Gymnasium environment.
        ValueError: If an argument is out of range, or the spaces of `env` are not the agent's.
    """
    episodes = validate_value("episodes", episodes, Count | None)
    seed = validate_value("seed", seed, Seed)
    max_steps = validate_value("max_steps", max_steps, Count | None)
    if not isinstance(env, gym.Env):
        raise TypeError(f"env must be one environment from gym.make, got {env!r}")
    env, counter = add_feature_wrapper(agent, env), None
    if inference.is_encoding_policy(agent) and (estimator := agent.novelty_estimator):
        counter = NoveltyCounter(agent.task, estimator)
    on_encoded = counter.add if counter else None
    policy = inference.make_policy_function(agent, env, deterministic, on_encoded)
    seeds = rollout.sample_episode_seeds(seed, episodes or DEFAULT_EPISODES)
    step_limit = max_steps or rollout.get_max_episode_steps(env)
    returns, lengths, successes, collisions, spls, truncation_count = [], [], [], [], [], 0
    with inference.evaluation_mode(agent, env), ExitStack() as stack:
        update_status = make_status_updater(stack, len(seeds))
        for episode, episode_seed in enumerate(seeds, 1):
            for step in rollout.run_episode(
                env, policy, episode_seed, step_limit, skip_intermediate=not update_status
            ):
                if update_status:
                    update_status(episode, step.length)
            returns.append(step.episode_return)
            lengths.append(step.length)
            successes.append(_read_flag(step.info, "is_success"))
            collisions.append(_read_flag(step.info, "collided"))
            if callable(compute_spl := getattr(env.unwrapped, "spl", None)):
                spls.append(compute_spl())
            if not (step.done or max_steps):
                warnings.warn(TRUNCATION_WARNING, stacklevel=2)
                truncation_count += 1
            if truncation_count == episode == NON_TERMINATING_EPISODES and not episodes:
                warnings.warn(NON_TERMINATION_WARNING, stacklevel=2)
                break
    rates = _compute_rate(successes), _compute_rate(collisions)
    mean_spl = float(np.mean(spls)) if spls else None
    novelty = counter.compute_fractions() if counter else (None, {})
    return Evaluation(np.array(returns), np.array(lengths), *rates, mean_spl, *novelty)


def _read_flag(info: dict, key: str) -> bool | None:
    return None if info.get(key) is None else bool(info[key])


def _compute_rate(flags: list[bool | None]) -> float | None:
    return None if flags.count(None) == len(flags) else flags.count(True) / len(flags)


class PeriodicEvaluation(Callback[Learner]):
    """Evaluate the greedy policy during training, always on the same episodes.

    Args:
        env: An environment other than the training one.
        every: The number of training steps between evaluations.
        episodes: The number of episodes in each evaluation.
        seed: The seed of each evaluation.

    Attributes:
        history: A tuple (training steps, training seconds, `Evaluation`) for each evaluation. The
            seconds exclude the time spent on evaluations.

    Raises:
        ValueError: If `every` is less than 1, or training starts in `env` itself.
    """

    def __init__(self, env: gym.Env, every: int = 2_500, episodes: int = 20, seed: int = 0) -> None:
        self.env, self.episodes, self.seed = env, episodes, seed
        self.every = validate_value("every", every, Count)
        self.history: list[tuple[int, float, Evaluation]] = []

    @override
    def on_start(self, agent: Learner, steps: int) -> None:
        if agent.task.env and agent.task.env.unwrapped is self.env.unwrapped:
            raise ValueError("env is the training environment: give PeriodicEvaluation its own env")

    @override
    def on_step(self, agent: Learner) -> bool | None:
        result = evaluate(agent, self.env, self.episodes, self.seed)
        self.history.append((agent.steps, agent.seconds, result))
        return None
