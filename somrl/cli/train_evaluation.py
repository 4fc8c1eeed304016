"""The episodes that `somrl train` runs after training, for its verdict and learning curve.

Earlier policies are evaluated from snapshots, so no episode can disturb training, even if the
environment's instances share a device or a global generator.
"""

import warnings
from dataclasses import replace

import gymnasium as gym
import numpy as np

from somrl.agents import BaseAgent
from somrl.agents.factory import get_default_steps
from somrl.experiments.runs.diagnostics import (
    SNAPSHOT_FRACTIONS,
    RunDiagnostics,
    select_halfway_step,
)
from somrl.experiments.runs.directory import Run
from somrl.experiments.runs.hidden_state import TrajectoryRecorder, detect_hidden_state
from somrl.experiments.runs.reference_returns import (
    RANDOM_EPISODES,
    evaluate_random_policy,
    evaluate_sample,
)
from somrl.experiments.runs.reward_threshold import get_reward_threshold
from somrl.loading import load_policy
from somrl.training.evaluation import NON_TERMINATION_WARNING, TRUNCATION_WARNING, evaluate
from somrl.training.greedy_returns import GreedyReturns, read_greedy_returns
from somrl.training.monitor import read_monitor
from somrl.training.rollout import DEFAULT_MAX_EPISODE_STEPS
from somrl.wrappers.base import find_wrapper

HALFWAY_EPISODES = 20  # of the snapshot at half of the steps
CURVE_EPISODES, CURVE_DIVISOR = 10, 5  # of each other one: at most a fifth of the final episodes
TIME_LIMIT_WARNING = (
    f"no time limit: episodes were truncated at {DEFAULT_MAX_EPISODE_STEPS:,} steps. "
    "-e max_episode_steps=N sets one"
)


def evaluate_run(run: Run, agent: BaseAgent, episodes: int | None) -> RunDiagnostics:
    """Evaluate `agent`, a random policy and the run's snapshots."""
    with run.config.make_env() as env:
        keys = agent.task.observation_keys
        final_env, random_env = TrajectoryRecorder(env, keys), TrajectoryRecorder(env, keys)
        with warnings.catch_warnings(record=True) as caught:
            warnings.filterwarnings("ignore", NON_TERMINATION_WARNING)
            final = evaluate(agent, final_env, episodes)
        for text in (str(warning.message) for warning in caught):
            # The library's warning names a Python parameter, so name the option instead.
            warnings.warn(TIME_LIMIT_WARNING if text == TRUNCATION_WARNING else text, stacklevel=1)
        count, threshold = len(final.returns), get_reward_threshold(env, run.config)
        # "Solved" needs the variance of the random policy, which a few episodes do not show.
        reaches_threshold = threshold is not None and final.mean_return >= threshold
        random_episodes = RANDOM_EPISODES if reaches_threshold else min(count, RANDOM_EPISODES)
        log_path = run.monitor_path
        diagnostics = RunDiagnostics(
            final=final,
            random=evaluate_random_policy(random_env, random_episodes),
            reward_threshold=threshold,
            earlier_returns=_evaluate_snapshots(run, env, agent.steps, count),
            steps=agent.steps,
            default_steps=get_default_steps(env, keys),
            training_episodes=read_monitor(log_path) if log_path.exists() else np.empty((0, 2)),
            has_constant_reward=agent.reward_statistics.is_constant,
        )
    # Under SOMObservation the recorded observations are map indices.
    if diagnostics.diagnosis in ("solved", "successful", "no-signal") or find_wrapper(env):
        return diagnostics
    # The final policy reaches more states, but its actions follow from them and can hide a delay.
    hidden_state = detect_hidden_state(agent.task, final_env.trajectories)
    hidden_state = hidden_state or detect_hidden_state(agent.task, random_env.trajectories)
    return replace(diagnostics, hidden_state=hidden_state)


def _evaluate_snapshots(run: Run, env: gym.Env, steps: int, final_episodes: int) -> GreedyReturns:
    """Return the stored returns from before `steps`, with those of the snapshots added."""
    stored = read_greedy_returns(run.directory)
    returns = {step: values for step, values in stored.items() if step < steps}
    candidates = [*returns, *(step for step in run.find_snapshot_steps() if step < steps)]
    if not candidates:
        return returns
    # Resuming with another budget leaves more snapshots than there are episodes for.
    selected = {
        min(candidates, key=lambda step: abs(step - fraction * steps))
        for fraction in SNAPSHOT_FRACTIONS
    }
    counts = dict.fromkeys(selected, min(CURVE_EPISODES, final_episodes // CURVE_DIVISOR))
    if halfway_step := select_halfway_step(candidates, steps):
        counts[halfway_step] = min(HALFWAY_EPISODES, final_episodes)
    for step, count in counts.items():
        if count and step not in returns:
            policy = load_policy(run.get_snapshot_path(step))
            returns[step] = evaluate_sample(policy, env, count).returns
    return dict(sorted(returns.items()))
