"""Train in `clutter`, then evaluate in IR-SIM through `ScanController`.

    python benchmarks/robot_irsim.py [--rate 10] [--policy somrl ppo dynamic-window]

Each episode is a new `clutter` room, rebuilt in IR-SIM, for the robot of envs/scanner/room.yaml:
it has limits on its acceleration, and a noisy 270-degree scanner ahead of its centre.
"""

import argparse
import runpy
import sys
import tempfile
from collections import Counter
from pathlib import Path

import gymnasium as gym
import irsim
import numpy as np
import yaml

import somrl
from somrl.envs import ENV_ID
from somrl.envs.dynamic_window import DynamicWindow
from somrl.experiments.baselines import zoo
from somrl.experiments.baselines.sb3 import SB3Learner
from somrl.experiments.runs.config import RunConfig

EXAMPLE_DIRECTORY = Path(__file__).parents[1] / "envs" / "scanner"
sys.path.append(str(EXAMPLE_DIRECTORY))
EXAMPLE = runpy.run_path(str(EXAMPLE_DIRECTORY / "in_irsim.py"))
ROBOT = EXAMPLE["ROBOT"]


def train_policy(name: str, steps: int, seed: int, directory: Path):
    envs = gym.make_vec(ENV_ID, 32, **ROBOT)
    if name != "ppo":
        return somrl.train(envs, steps, seed=seed) if name == "somrl" else DynamicWindow(envs)
    settings = zoo.get_hyperparameters("ppo", ENV_ID)
    copies, _ = settings.pop("copies"), settings.pop("steps")
    ppo = SB3Learner(
        RunConfig(
            env=ENV_ID,
            env_args=ROBOT,
            agent=name,
            agent_settings=settings,
            copies=copies,
            seed=seed,
        )
    )
    ppo.learn(steps, None, directory / "monitor.csv")
    return ppo


def make_irsim_world(env: gym.Env, rate: float) -> dict:
    """Return the current episode as an IR-SIM world."""
    world = yaml.safe_load((EXAMPLE_DIRECTORY / "room.yaml").read_text())
    world["world"] |= {"height": 10, "width": 10, "step_time": 1 / rate}
    world["robot"][0] |= {"state": list(env.pose), "goal": [*env.goal, 0]}
    world["obstacle"] = [
        {
            "state": [x, y, 0],
            "shape": {"name": "circle", "radius": radius}
            if radius
            else {"name": "rectangle", "length": 2 * half_x, "width": 2 * half_y},
        }
        for x, y, half_x, half_y, radius in env.simulator.episodes[0].scene.obstacles.tolist()
    ]
    return world


def evaluate_in_irsim(
    controller, episodes: int, seed: int, rate: float, directory: Path
) -> tuple[Counter, float]:
    """Return the count of each outcome, and the mean SPL."""
    env, file = gym.make(ENV_ID, **ROBOT).unwrapped, directory / "world.yaml"
    outcomes, spl = Counter(), 0.0
    for episode in range(seed * 1000, seed * 1000 + episodes):
        env.reset(seed=episode)
        file.write_text(yaml.safe_dump(make_irsim_world(env, rate)))
        sim = irsim.make(str(file), headless=True, log_level="ERROR", seed=episode)
        controller.reset()
        outcomes[outcome := EXAMPLE["run_episode"](controller, sim)] += 1
        if outcome == "arrived":
            trajectory = np.array(sim.robot.trajectory)[:, :2, 0]
            spl += min(
                env.simulator.compute_shortest_path_length(0)
                / np.hypot(*np.diff(trajectory, axis=0).T).sum(),
                1,
            )
    return outcomes, spl / episodes


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--policy", nargs="+", default=["somrl", "dynamic-window", "ppo"])
    parser.add_argument("--rate", type=float, nargs="+", default=[10], help="in Hz")
    parser.add_argument("--steps", type=int, help="by default 500,000, and PPO's 1,000,000")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--episodes", type=int, default=60, help="for each seed")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        for policy_name in options.policy:
            for seed in range(7000, 7000 + options.seeds):
                steps = options.steps or (1_000_000 if policy_name == "ppo" else 500_000)
                policy = train_policy(policy_name, steps, seed, Path(directory))
                env = gym.make(ENV_ID, **ROBOT)
                controller = somrl.ScanController(policy, env, speed=0.4, mount=EXAMPLE["MOUNT"])
                for rate in options.rate:
                    outcomes, spl = evaluate_in_irsim(
                        controller, options.episodes, seed, rate, Path(directory)
                    )
                    print(
                        f"{policy_name}, seed {seed}, {rate:g} Hz: {dict(outcomes)}, SPL {spl:.3f}"
                    )
