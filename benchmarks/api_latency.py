"""Time the remaining public calls on a small and a large input.

python benchmarks/api_latency.py
"""

import timeit
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import gymnasium as gym
from robot_speed import write_pillar_map
from tables import print_table

import somrl
from somrl.envs import ENV_ID
from somrl.experiments.reporting.html_report import write_report
from somrl.plots.agent_figures import iter_figures

Calls = Iterator[tuple[str, Callable[[], Any]]]


def iter_agent_calls(directory: Path, scale: int) -> Calls:
    def train(steps: int = 10_000, log: Path | None = None, **map_settings: Any) -> somrl.Agent:
        env = somrl.SOMObservation(gym.make("CartPole-v1"), seed=0, **map_settings)
        return somrl.ReplayQLearning(env, seed=0).learn(steps, log=log, progress=False)

    def save_figures() -> None:
        for name, figure in iter_figures(agent, gym.make("CartPole-v1"), directory / "monitor.csv"):
            figure.savefig(directory / f"{name}.png")

    yield "`learn`: 10,000 steps, then 10 times the steps", lambda: train(10_000 * scale)
    yield "`learn`: 7 x 7, then 10 times the units", lambda: train(shape=(7, 7 * scale))
    agent = train(10_000 * scale, directory, shape=(7, 7 * scale))
    yield "`save`, with 10 times both", lambda: agent.save(directory / "agent.somrl")
    yield "`load`, likewise", lambda: somrl.load(directory / "agent.somrl")
    yield "A run's figures, likewise", save_figures


def iter_world_calls(directory: Path, scale: int) -> Calls:
    def open_world() -> gym.Env:
        # A new size each time, so that nothing is cached.
        world = write_pillar_map(directory, 200 * scale + next(extra_cells))
        env = gym.make(ENV_ID, world=world, render_mode="rgb_array")
        env.reset(seed=0)
        return env

    extra_cells = iter(range(10))
    yield "Write and open a ROS map: 200, then 2,000 cells a side", open_world
    yield "A frame of it", open_world().render


def iter_report_calls(directory: Path, scale: int) -> Calls:
    experiment = somrl.Experiment(
        environments=["FrozenLake-v1"],
        contenders=["q-learning", "sarsa"],
        seeds=5 * scale,
        steps=1_000,
        check_every=100,
        check_episodes=1,
        episodes=1,
        pictures=False,
    )
    comparison = somrl.compare(experiment, directory / "compared", jobs=1, report=False)
    yield "The report: 10, then 100 runs", lambda: write_report(comparison, None)


def time_calls(scale: int) -> dict[str, float]:
    with TemporaryDirectory() as directory:
        return {
            name: min(timeit.repeat(call, number=1, repeat=2))
            for iter_calls in (iter_agent_calls, iter_world_calls, iter_report_calls)
            for name, call in iter_calls(Path(directory), scale)
        }


if __name__ == "__main__":
    small, large = time_calls(1), time_calls(10)
    rows = [[name, small[name], large[name], large[name] / small[name]] for name in small]
    print_table(["Seconds", "Small", "Large", "Times"], rows)
