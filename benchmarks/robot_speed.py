"""Time a robot step, including resets, against a CartPole step.

Also time a reset with a random goal on a big map, and `ScanController.command` on 1,080 beams.

python benchmarks/robot_speed.py [--guidance path] [--world FILE]
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
from PIL import Image

import somrl
from somrl.envs import ENV_ID

Run = Callable[[], int]  # returns the number of steps taken


def make_single_run(env: gym.Env, steps: int) -> Run:
    env.action_space.seed(0)
    actions = [env.action_space.sample() for _ in range(steps)]
    env.reset(seed=0)

    def run() -> int:
        for action in actions:
            _, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                env.reset()
        return steps

    return run


def make_vector_run(envs: gym.vector.VectorEnv, calls: int) -> Run:
    envs.action_space.seed(0)
    batches = [envs.action_space.sample() for _ in range(calls)]
    envs.reset(seed=0)

    def run() -> int:
        done_flags = [envs.step(actions)[2:4] for actions in batches]
        # An autoreset takes time, but does not count as a step.
        return calls * envs.num_envs - int(np.any(done_flags, axis=1).sum())

    return run


def make_reset_run(env: gym.Env, resets: int) -> Run:
    def run() -> int:
        for seed in range(resets):
            env.reset(seed=seed)
        return resets

    return run


def make_command_run(calls: int) -> Run:
    env = gym.make(ENV_ID, drive="differential")
    controller = somrl.ScanController(somrl.train(env, 5000, seed=0), env, speed=0.4)
    ranges = np.random.default_rng(0).uniform(0.5, 4, 1080).astype(np.float32)
    scan = SimpleNamespace(
        ranges=ranges, angle_min=-2.356, angle_increment=0.004363, range_min=0.05, range_max=10
    )

    def run() -> int:
        for _ in range(calls):
            controller.command(scan, (3.0, -1.0))
        return calls

    return run


def write_pillar_map(directory: Path, cells: int) -> str:
    """A square ROS map at 0.05 m, with a pillar of 0.5 m every 2 m."""
    in_pillar = (np.arange(cells) - 15) % 40 < 10
    Image.fromarray(~np.outer(in_pillar, in_pillar)).save(directory / f"{cells}.png")
    path = directory / f"{cells}.yaml"
    path.write_text(
        f"image: {cells}.png\nresolution: 0.05\norigin: [0, 0, 0]\n"
        "occupied_thresh: 0.65\nfree_thresh: 0.2\n"
    )
    return str(path)


def time_run(run: Run) -> float:
    """Return the CPU microseconds per step."""
    start = time.process_time()
    steps = run()
    return (time.process_time() - start) / steps * 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--world", default="clutter")
    parser.add_argument("--guidance", default="straight", choices=["straight", "path"])
    parser.add_argument("--copies", type=int, default=64)
    parser.add_argument("--steps", type=int, default=10_000, help="in each repeat")
    parser.add_argument("--repeats", type=int, default=7)
    options = parser.parse_args()

    robot = {"world": options.world, "guidance": options.guidance}
    runs = {
        "CartPole": make_single_run(gym.make("CartPole-v1"), options.steps),
        "single": make_single_run(gym.make(ENV_ID, **robot), options.steps),
        "vector": make_vector_run(
            gym.make_vec(ENV_ID, options.copies, **robot), options.steps // 10
        ),
        "command": make_command_run(options.steps // 10),
    }
    # A new goal needs a new plan, which "big reset" measures, so with paths this goal is fixed.
    goal = (2, 2) if options.guidance == "path" else None
    with tempfile.TemporaryDirectory() as directory:
        for name, cells in ("small map", 200), ("big map", 2000):
            world = write_pillar_map(Path(directory), cells)
            env = gym.make(ENV_ID, world=world, guidance=options.guidance, goal=goal)
            runs[name] = make_single_run(env, options.steps)
        runs["big reset"] = make_reset_run(gym.make(ENV_ID, world=world, guidance="path"), 10)

    # Interleaved, so that system load affects both sides of a ratio. The first round compiles.
    rounds = [
        {name: time_run(run) for name, run in runs.items()} for _ in range(options.repeats + 1)
    ][1:]
    for name in runs:
        print(f"{name:10} {statistics.median(costs[name] for costs in rounds):8.2f} us each")
    targets = [("single", "CartPole", 2), ("vector", "CartPole", 0.25), ("command", "CartPole", 10)]
    targets += [("big map", "small map", 2)]
    for name, reference, target in targets:
        ratio = statistics.median(costs[name] / costs[reference] for costs in rounds)
        print(f"{name} / {reference}: {ratio:.2f} (target: at most {target})")


if __name__ == "__main__":
    main()
