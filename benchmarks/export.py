"""Time a decision of each export of a stack, of its distilled map and of PPO's network.

python benchmarks/export.py [--runtime PYTHON]

PYTHON is an interpreter that has onnxruntime, which need not be this one. Without it, ONNX models
are not run. `export_size.py` measures the sizes.
"""

import ctypes
import json
import subprocess
import timeit
import warnings
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any

import gymnasium as gym
import numpy as np
import torch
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

SEED, STATE_COUNT, PYTHON_STATE_COUNT = 7_400, 3_000, 300
FAST_MATH = "-Ofast -march=native"  # vectorises tanhf
C_LOOP_SOURCE = """#include "policy.h"
void loop(const float *x, float *actions, long count) {
    for (long i = 0; i < count; i++)
        policy_act(x + i * POLICY_FEATURES, actions + i * POLICY_ACTION_SIZE);
}"""

type Result = tuple[float, Any]  # (seconds per decision, actions)


def time_python(policy: Any, observations: Any) -> Result:
    def predict_actions() -> list:
        rows = observations[:PYTHON_STATE_COUNT]
        return [policy.predict(row, deterministic=True)[0] for row in rows]

    seconds = min(timeit.repeat(predict_actions, number=1, repeat=3))
    return seconds / PYTHON_STATE_COUNT, predict_actions()


def time_c(directory: Path, features: np.ndarray, action_size: int, flags: str = "-O3") -> Result:
    """Compile and time `policy.h`."""
    (directory / "loop.c").write_text(C_LOOP_SOURCE)
    library = Path(mkdtemp(dir=directory), "loop.so")  # a path is loaded only once
    for command in f"gcc {flags} -fPIC -c loop.c", f"gcc -shared loop.o -lm -o {library}":
        subprocess.run(command.split(), cwd=directory, check=True)
    actions = np.zeros((len(features), action_size), np.float32)
    arguments = features.ctypes, actions.ctypes, ctypes.c_long(len(features))
    seconds = min(timeit.repeat(partial(ctypes.CDLL(library).loop, *arguments), number=1, repeat=9))
    return seconds / len(features), actions


def time_onnx(models: list[Path], features: np.ndarray, runtime: str) -> list[Result]:
    np.save(input_path := models[0].with_suffix(".npy"), features)
    command = [runtime, Path(__file__).with_name("export_runtime.py"), input_path, *models]
    return json.loads(subprocess.check_output(command))


def write_ppo_model(actor: Actor, features: np.ndarray, path: Path) -> None:
    names: dict[str, Any] = {"input_names": ["observation"], "output_names": ["action"]}
    with warnings.catch_warnings(action="ignore"):  # the newer exporter needs another package
        torch.onnx.export(actor, (torch.tensor(features[:1]),), path, dynamo=False, **names)


def measure_task(task: str, cache: Path, runtime: str | None, directory: Path) -> dict[str, str]:
    """Return the µs per decision of each format, and its agreement with `predict` if not 100%."""
    env = gym.make(task)
    policies = {"Stack": load_stack(task, SEED, cache), "Map": load_distilled(task, SEED, cache)}
    observations, features = collect_observations(policies["Stack"], env, STATE_COUNT)
    time_header = partial(time_c, directory, features, int(np.prod(env.action_space.shape)))
    results, models, expected = {}, {}, {}
    for name, policy in policies.items():
        expected[name] = [policy.predict(row, deterministic=True)[0] for row in observations]
        results[name, "`predict`"] = time_python(policy, observations)
        somrl.export(policy, directory / "policy.h")
        results[name, "C"] = time_header()
        for label, novelty in ("ONNX", True), ("ONNX without novelty", False):
            models[name, label] = directory / f"{len(models)}.onnx"
            somrl.export(policy, models[name, label], novelty=novelty)

    actor = Actor(ppo := make_ppo(env))
    expected["PPO"] = ppo.predict(features, deterministic=True)[0]
    results["PPO", "`predict`"] = time_python(ppo, features)
    (directory / "policy.h").write_text(actor.generate_c_header())
    results["PPO", "C"], results["PPO", f"C, `{FAST_MATH}`"] = time_header(), time_header(FAST_MATH)
    models["PPO", "ONNX"] = directory / "ppo.onnx"
    write_ppo_model(actor, features, models["PPO", "ONNX"])
    if runtime:
        results.update(zip(models, time_onnx([*models.values()], features, runtime), strict=True))

    cells = {}
    for (name, label), (seconds, actions) in sorted(results.items(), key=lambda item: item[0][1]):
        targets = np.reshape(expected[name], (STATE_COUNT, -1))
        actions = np.reshape(actions, (-1, targets.shape[1]))
        rate = np.isclose(actions, targets[: len(actions)], atol=1e-3).all(axis=1).mean()
        cells[f"{name}, {label}"] = f"{seconds * 1e6:.3g}" + f" ({rate:.2%})" * bool(rate < 1)
    return cells


if __name__ == "__main__":
    parser = make_parser(__doc__)
    parser.add_argument("--runtime", metavar="PYTHON")
    options = parser.parse_args()
    torch.set_num_threads(1)
    columns = []
    for task in options.tasks:
        with TemporaryDirectory() as directory:
            columns.append(measure_task(task, options.cache, options.runtime, Path(directory)))
    print_table(
        ["µs per decision", *options.tasks],
        ([key, *(column[key] for column in columns)] for key in columns[0]),
    )
