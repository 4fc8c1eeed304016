"""Evaluate the robot on unseen maps, against PPO and the planners.

    python benchmarks/robot.py MAP_DIRECTORY [--drive omni] [--only LABEL ...] [--out DIR]

The directory holds the BARN courses as ROS maps, `barn/world_NNN.yaml`, and Nav2's `ros/depot.yaml`
and `ros/tb3_sandbox.yaml`. Courses whose number is 3 modulo 6 are kept for evaluation. This is an
experiment like any in a TOML file, with long lists in it.
"""

import argparse
import math
import sys
from pathlib import Path

import somrl
from somrl.envs import ENV_ID

BASELINES = "ppo", "dynamic-window", "potential-field"
BARN_ARGUMENTS = {"start": [-2.25, 3, math.pi / 2], "goal": [-2.25, 13], "goal_radius": 1.0}


def split_barn_courses(map_directory: Path) -> tuple[list[str], list[str]]:
    """Return the paths of the training courses and of the held-out courses."""
    courses = sorted(map(str, map_directory.glob("barn/world_*.yaml")))
    held_out = [path for path in courses if int(Path(path).stem.removeprefix("world_")) % 6 == 3]
    if not held_out:
        sys.exit(f"{map_directory / 'barn'} holds no BARN courses")
    return [path for path in courses if path not in held_out], held_out


def make_tasks(map_directory: Path) -> dict[str, tuple[dict, dict]]:
    """Return each task's training arguments and evaluation overrides."""
    training, held_out = split_barn_courses(map_directory)
    office = {"world": "office", "unmapped": 4}
    return {
        "clutter": ({}, {}),
        **{
            name: (office, {"world": str(map_directory / "ros" / f"{name}.yaml")})
            for name in ("depot", "tb3_sandbox")
        },
        "pedestrians": ({"world": "office", "pedestrians": 4}, {}),
        **{
            f"BARN, {guidance}": (
                BARN_ARGUMENTS | {"guidance": guidance, "world": training},
                {"world": held_out},
            )
            for guidance in ("path", "straight")
        },
    }


def make_experiment(
    map_directory: Path, drive: str, steps: int, seeds: int, only: list[str] | None
) -> somrl.Experiment:
    flat = somrl.Contender(label="somrl, flat maps", copies=32, settings={"hierarchy": None})
    contenders = [
        somrl.Contender(label="somrl", copies=32),
        *[flat] * (drive == "omni"),  # the only drive that suggests a hierarchy
        *(somrl.Contender(label=name, agent=name) for name in BASELINES),
    ]
    environments = [
        somrl.Environment(id=ENV_ID, label=name, args=args | {"drive": drive}, eval_args=eval_args)
        for name, (args, eval_args) in make_tasks(map_directory).items()
    ]

    def filter_by_label(items: list) -> list:
        return [item for item in items if item.label in (only or ())] or items

    return somrl.Experiment(
        environments=filter_by_label(environments),
        contenders=filter_by_label(contenders),
        steps=steps,
        baseline_steps=1_000_000,
        pictures=False,
        seeds=list(range(7000, 7000 + seeds)),
        check_every=0,
        episodes=300,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("maps", type=Path)
    parser.add_argument("--drive", default="differential", choices=["differential", "omni"])
    parser.add_argument("--steps", type=int, default=500_000, help="somrl's; PPO has 1,000,000")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--only", nargs="+", help="labels of tasks and of contenders")
    parser.add_argument("--out", default="runs/robot")
    options = parser.parse_args()
    command = f"python benchmarks/robot.py MAP_DIRECTORY --drive {options.drive}"
    experiment = make_experiment(
        options.maps, options.drive, options.steps, options.seeds, options.only
    )
    print(somrl.compare(experiment, options.out, command=command).folder)
