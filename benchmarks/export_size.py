"""Measure the flash and RAM of C headers with the cross-compilers and in simavr.

python benchmarks/export_size.py

It needs gcc-avr, avr-libc, simavr, gcc-arm-none-eabi and libnewlib-dev. A distilled map's figures
are the largest of five seeds, and the stack is that of the first seed.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import gymnasium as gym
import numpy as np
from export_policies import (
    Actor,
    collect_observations,
    load_distilled,
    load_stack,
    make_parser,
    make_ppo,
)
from tables import print_table

import somrl

sys.path.append(str(Path(__file__).parents[1] / "tests/helpers"))
from microcontrollers import CORTEX_M4, UNO, measure_flash, run_policy_in_simavr

STATE_COUNT = 100


def measure_map(policy: somrl.TablePolicy, env: gym.Env, directory: Path) -> dict[str, int]:
    footprint = somrl.export(policy, directory / "policy.h")
    observations, features = collect_observations(policy, env, STATE_COUNT)
    run = run_policy_in_simavr(directory, features)
    expected = np.reshape([policy.predict(row)[0] for row in observations], run.actions.shape)
    return {
        "Units": policy.task.unit_count,
        "Estimate": footprint.flash_bytes,
        "Uno": measure_flash(directory, UNO),
        "Uno, with novelty": measure_flash(directory, UNO, has_novelty=True),
        "Uno, RAM": run.ram_bytes,
        "Uno, wrong actions": (~np.isclose(run.actions, expected, atol=1e-3)).any(axis=1).sum(),
        "M4": measure_flash(directory, CORTEX_M4),
        "M4, with novelty": measure_flash(directory, CORTEX_M4, has_novelty=True),
    }


def measure_task(task: str, seeds: list[int], cache: Path, directory: Path) -> dict[str, int]:
    env = gym.make(task)
    maps = [measure_map(load_distilled(task, seed, cache), env, directory) for seed in seeds]
    sizes = {key: max(row[key] for row in maps) for key in maps[0]}
    somrl.export(load_stack(task, seeds[0], cache), directory / "policy.h")
    sizes["Stack, M4"] = measure_flash(directory, CORTEX_M4)
    (directory / "policy.h").write_text(Actor(make_ppo(env)).generate_c_header())
    return sizes | {"PPO, M4": measure_flash(directory, CORTEX_M4)}


if __name__ == "__main__":
    parser = make_parser(__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=list(range(7_400, 7_405)))
    options = parser.parse_args()
    rows = {}
    for task in options.tasks:
        with TemporaryDirectory() as directory:
            rows[task] = measure_task(task, options.seeds, options.cache, Path(directory))
    print_table(
        ["Bytes", *rows[task]],
        ([task, *(f"{size:,}" for size in row.values())] for task, row in rows.items()),
    )
