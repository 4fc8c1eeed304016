"""Learning from logs of 20,000 rows, beside d3rlpy, and the cost of a million rows.

    python -m benchmarks.datasets returns [--task MODULE:ID]
    python -m benchmarks.datasets d3rlpy
    python -m benchmarks.datasets size

`--task` names an environment of your own, whose `rule(observation)` is the controller.
"""

import argparse
import re
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import pandas as pd
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array
from scipy.stats import spearmanr
lazy import d3rlpy
lazy from gymnasium.envs.box2d.lunar_lander import heuristic

import somrl
from benchmarks.tables import print_table

FIRST_SEED, ROW_COUNT, EPISODE_COUNT = 7500, 20_000, 50
D3RLPY_CHECKPOINTS = 3


def push_with_velocity(env: gym.Env, observation: np.ndarray) -> int:
    return 2 * int(observation[1] > 0)


def shape_energy(env: gym.Env, observation: np.ndarray) -> np.ndarray:
    """Swing a pendulum up to exactly the energy of the top. This is nearly optimal."""
    cos, sin, speed = observation
    energy = speed**2 / 2 + 15 * (cos - 1)
    torque = -10 * np.arctan2(sin, cos) - 2 * speed if cos > 0.85 else -0.5 * energy * speed
    return np.clip([torque], -2, 2)


def push_and_catch(env: gym.Env, observation: np.ndarray) -> np.ndarray:
    """Push a pendulum along at constant torque, so that it often overshoots the top."""
    cos, sin, speed = observation
    torque = -8 * np.arctan2(sin, cos) - 1.5 * speed if cos > 0.8 else np.copysign(1.5, speed)
    return np.clip([torque], -2, 2)


class Log(NamedTuple):
    """`noise` is the fraction of random actions, or a Gaussian's sigma in half action ranges."""

    env_id: str
    controller: Callable[[Any, Any], Any] | None
    noise: float


LOGS = {
    "LunarLander, heuristic": Log("LunarLander-v3", lambda *args: heuristic(*args), 0.0),
    "LunarLander, 30% random": Log("LunarLander-v3", lambda *args: heuristic(*args), 0.3),
    "CartPole, random": Log("CartPole-v1", None, 1.0),
    "MountainCar, 30% random": Log("MountainCar-v0", push_with_velocity, 0.3),
    "Pendulum, energy shaping": Log("Pendulum-v1", shape_energy, 0.3),
    "Pendulum, constant torque": Log("Pendulum-v1", push_and_catch, 0.3),
}


def stack_observations(space: spaces.Space, observations: list[Any]) -> Any:
    return concatenate(space, observations, create_empty_array(space, len(observations)))


def record_log(log: Log, seed: int, row_count: int = ROW_COUNT) -> dict[str, Any]:
    env, rng, rows = gym.make(log.env_id), np.random.default_rng(seed), []
    space, observation = env.action_space, env.reset(seed=seed)[0]
    for _ in range(row_count):
        action = log.controller and log.controller(env, observation)
        if isinstance(space, spaces.Box):
            noise = log.noise * (space.high - space.low) / 2 * rng.standard_normal(space.shape)
            action = np.clip(action + noise, space.low, space.high).astype(space.dtype)
        elif rng.random() < log.noise:
            action = rng.integers(space.n)
        next_observation, *outcome, _ = env.step(action)
        rows.append((observation, action, *outcome))
        observation = env.reset()[0] if any(outcome[1:]) else next_observation
    observations, *columns = zip(*rows, strict=True)
    names = "actions", "rewards", "terminated", "truncated"
    steps = dict(zip(names, map(np.array, columns), strict=True))
    return steps | {"observations": stack_observations(env.observation_space, list(observations))}


def measure_returns(
    log: Log, predict: Callable[[Any], Any] | None, seed: int, gamma: float = 1.0
) -> np.ndarray:
    """Return the mean return, plain and discounted, of a batch policy or else of the controller."""
    envs = [gym.make(log.env_id, disable_env_checker=True) for _ in range(EPISODE_COUNT)]
    space, totals, discount = envs[0].observation_space, np.zeros(2), 1.0
    running = {env: env.reset(seed=seed * 1000 + index)[0] for index, env in enumerate(envs)}
    while running:
        if predict:
            actions = predict(stack_observations(space, list(running.values())))
        else:
            actions = [log.controller(*item) for item in running.items()]
        for env, action in zip(list(running), actions, strict=True):
            running[env], reward, terminated, truncated, _ = env.step(action)
            totals += reward, discount * reward
            if terminated or truncated:
                del running[env]
        discount *= gamma
    return totals / EPISODE_COUNT


def train_agent(log: Log, steps: dict[str, Any], seed: int) -> tuple[somrl.BaseAgent, float]:
    start, space = time.process_time(), gym.make(log.env_id).action_space
    agent = somrl.train_from_dataset(steps, action_space=space, seed=seed)
    return agent, time.process_time() - start


def compare_with_controllers(logs: dict[str, Log], seeds: range) -> None:
    returns, estimates, gains = [], [], []
    for name, log in logs.items():
        runs = []
        train_agent(log, record_log(log, 0, 200), 0)  # loads the kernels
        for seed in seeds:
            agent, seconds = train_agent(log, record_log(log, seed), seed)
            report = agent.dataset_report
            policy = lambda batch: agent.predict(batch, deterministic=True)[0]  # noqa: B023, E731
            score, value = measure_returns(log, policy, seed, report.gamma)
            reference = measure_returns(log, None, seed)[0] if log.controller else np.nan
            figures = report.log_value, report.estimated_value, value, 100 * report.coverage
            runs.append([report.log_return, reference, score, seconds, *figures])
            print(name, seed, np.round(runs[-1], 1).tolist(), file=sys.stderr)
        runs = np.array(runs)
        medians, (_, reference, score, _, log_value, estimate, value, _) = (
            np.median(runs, 0),
            runs.T,
        )
        ahead = f"{(score > reference).sum()} of {len(seeds)}" if log.controller else ""
        returns.append([name, *medians[:3], score.min(), ahead, medians[3]])
        estimates.append([name, *medians[4:7], np.median(abs(estimate - value)), medians[7]])
        gains += zip(estimate - log_value, value - log_value, strict=True)
    headings = "Log's return", "Without noise", "somrl", "Worst seed", "Seeds ahead", "CPU seconds"
    print_table(["Log", *headings], returns)
    headings = "Log's value", "Estimate", "True value", "Absolute error", "Coverage, %"
    print_table(["Log", *headings], estimates)
    estimated, true = np.transpose(gains)
    print(
        f"\nGain over the log: rank correlation {spearmanr(estimated, true).statistic:.2f}, "
        f"same sign in {(estimated * true > 0).sum()} of {len(gains)} runs"
    )


def make_d3rlpy_algorithms(space: spaces.Space) -> dict[str, Any]:
    """Use standardised inputs and a step size of 1e-3, which suit short runs."""
    algorithms, scalers = d3rlpy.algos, d3rlpy.preprocessing
    shared = {"observation_scaler": scalers.StandardObservationScaler(), "batch_size": 256}
    if isinstance(space, spaces.Discrete):  # d3rlpy has no discrete IQL
        settings = {"target_update_interval": 50, "alpha": 0.1}
        return {
            "BC": algorithms.DiscreteBCConfig(learning_rate=1e-3, beta=0.0, **shared),
            "CQL": algorithms.DiscreteCQLConfig(learning_rate=1e-3, **settings, **shared),
        }
    shared["action_scaler"] = scalers.MinMaxActionScaler(space.low, space.high)
    rates = {"actor_learning_rate": 1e-3, "critic_learning_rate": 1e-3, "tau": 0.02}
    rates["reward_scaler"] = scalers.StandardRewardScaler()
    return {
        "BC": algorithms.BCConfig(learning_rate=1e-3, **shared),
        "CQL": algorithms.CQLConfig(n_action_samples=2, conservative_weight=1.0, **rates, **shared),
        "IQL": algorithms.IQLConfig(**rates, **shared),
    }


def flatten_batch(batch: Any) -> np.ndarray:
    return np.hstack(list(batch.values())) if isinstance(batch, dict) else batch


def compare_with_d3rlpy(logs: dict[str, Log], seed: int, cpu_seconds: float) -> None:
    """Each algorithm gets `cpu_seconds`, and is credited with its best checkpoint."""
    rows = []
    for name, log in logs.items():
        steps, space = record_log(log, seed), gym.make(log.env_id).action_space
        timeouts = steps["truncated"] & ~steps["terminated"]
        observations = flatten_batch(steps["observations"])
        dataset = d3rlpy.dataset.MDPDataset(
            observations, steps["actions"], steps["rewards"], steps["terminated"], timeouts
        )
        for label, config in make_d3rlpy_algorithms(space).items():
            d3rlpy.seed(seed)
            algorithm = config.create()
            logger = d3rlpy.logging.NoopAdapterFactory()
            # One step builds the networks and fits the scalers.
            algorithm.fit(dataset, 1, 1, show_progress=False, logger_adapter=logger)
            scores, limit = [], cpu_seconds / (3 if label == "BC" else 1)
            policy = lambda batch: algorithm.predict(flatten_batch(batch))  # noqa: B023, E731
            for _ in range(D3RLPY_CHECKPOINTS):
                deadline = time.process_time() + limit / D3RLPY_CHECKPOINTS
                while time.process_time() < deadline:
                    algorithm.update(dataset.sample_transition_batch(config.batch_size))
                scores.append(measure_returns(log, policy, seed)[0])
            curve = ", ".join(f"{score:.4g}" for score in scores)
            rows.append([name, label, max(scores), curve, limit, algorithm.grad_step])
            print(rows[-1], file=sys.stderr)
    print_table(["Log", "Algorithm", "Best", "Checkpoints", "CPU seconds", "Updates"], rows)


def measure_size(log: Log) -> None:
    """Run the command on a CSV file of a million rows: five copies of one log."""
    steps = record_log(log, FIRST_SEED, 200_000)
    frame = pd.DataFrame(steps.pop("observations")).add_prefix("feature_").assign(**steps)
    frame.loc[len(frame) - 1, "truncated"] = True
    with tempfile.TemporaryDirectory() as directory:
        pd.concat([frame] * 5).to_csv(path := Path(directory, "log.csv"), index=False)
        command = ["train", "--dataset", path, "--out", Path(directory, "run")]
        # A child's peak memory includes its parent's until `exec`, so the child reports its own.
        subprocess.run([sys.executable, "-c", PEAK_MEMORY_SCRIPT, *command], check=True)
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        seconds, megabytes = usage.ru_utime + usage.ru_stime, path.stat().st_size / 1e6
        agent = somrl.load(Path(directory, "run", "agent.somrl"))
    score = measure_returns(
        log, lambda batch: agent.predict(batch, deterministic=True)[0], FIRST_SEED
    )
    print(f"File of {megabytes:.0f} MB: {seconds:.1f} CPU seconds, return {score[0]:.1f}")


PEAK_MEMORY_SCRIPT = """
import atexit, pathlib, re, somrl.cli
status = pathlib.Path("/proc/self/status")
atexit.register(lambda: print(re.search("VmHWM.*", status.read_text())[0]))
somrl.cli.main()
"""

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=["returns", "d3rlpy", "size"])
    parser.add_argument("--task", help="also run this environment, with its `rule` and noise 0.3")
    parser.add_argument("--only", default="", help="a regular expression for the names of the logs")
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument(
        "--seconds", type=float, default=60, help="for CQL and IQL; BC gets a third"
    )
    arguments = parser.parse_args()
    if arguments.task:
        LOGS[arguments.task] = Log(arguments.task, lambda env, x: env.unwrapped.rule(x), 0.3)
    selected = {name: log for name, log in LOGS.items() if re.search(arguments.only, name)}
    if arguments.part == "returns":
        first = arguments.first_seed
        compare_with_controllers(selected, range(first, first + arguments.seeds))
    elif arguments.part == "d3rlpy":
        compare_with_d3rlpy(selected, arguments.first_seed, arguments.seconds)
    else:
        measure_size(LOGS["LunarLander, 30% random"])
