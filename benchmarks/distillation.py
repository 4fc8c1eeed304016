"""Measure distilled maps on new episodes, against decision trees and PPO's network.

python benchmarks/distillation.py maps    # scores, sizes and flash; needs the cross-compilers
python benchmarks/distillation.py trees   # scikit-learn's trees, found by the same search
python benchmarks/distillation.py time --tasks CartPole-v1 MountainCar-v0 Acrobot-v1 Pendulum-v1

Teachers, students and each seed's figures are cached. Delete the cache after changing somrl.
"""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import gymnasium as gym
import numpy as np
from export_policies import Actor, load_distilled, load_stack, make_parser, make_ppo
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from tables import print_table

import somrl
from somrl.distillation.rollouts import EpisodeRunner
from somrl.distillation.search import MapSearch
from somrl.distillation.student import StudentFactory
from somrl.exporters.c_constants import format_c_array
from somrl.training.inference import make_policy_function

sys.path.append(str(Path(__file__).parents[1] / "tests/helpers"))
from microcontrollers import CORTEX_M4, UNO, measure_flash

EPISODES, EPISODE_SEED = 100, 9_000
LEAF_COUNTS = (2, 4, 6, 8, 12, 16, 24, 32, 48, 64, 128, 256, 512, 1_024, 2_048, 4_096)
MAX_TREE_STATES = 100_000
TREE_SOURCE = """#define POLICY_FEATURES %(feature_count)d
#define POLICY_ACTION_SIZE %(action_size)d
%(constants)s
void policy_act(const float *x, float *action);
void policy_act(const float *x, float *action) {
    int node = 0;
    while (node < %(split_count)d)
        node = children[node][x[features[node]] > thresholds[node]];
    for (int i = 0; i < POLICY_ACTION_SIZE; i++)
        action[i] = (float)leaves[node - %(split_count)d][i];
}
"""


class TreeSearch(MapSearch):
    """The search of `distil_policy`, in which the shape (1, n) is a tree of n leaves."""

    def _fit_student(self, samples, shape):
        samples = samples.select_rows(np.arange(min(len(samples.features), MAX_TREE_STATES)))
        is_discrete = samples.actions.ndim == 1
        model = DecisionTreeClassifier if is_discrete else DecisionTreeRegressor
        fitted = model(max_leaf_nodes=shape[1], random_state=0).fit(*samples[:2])
        self.tree, values = fitted.tree_, fitted.tree_.value
        raw_actions = (
            fitted.classes_[values[:, 0].argmax(axis=1)] if is_discrete else values[..., 0]
        )
        self.actions = actions = self._factory.actions.decode(raw_actions)
        left, right = self.tree.children_left.tolist(), self.tree.children_right.tolist()
        columns, thresholds = self.tree.feature.tolist(), self.tree.threshold.tolist()

        def select_action(features, mask=None):
            node, x = 0, features[0].tolist()
            while left[node] >= 0:
                node = right[node] if x[columns[node]] > thresholds[node] else left[node]
            return actions[node]

        self.student = select_action
        return select_action

    def _count_parameters(self, shape):
        return 4 * shape[1]

    def generate_c_header(self) -> str:
        """Return the tree as arrays of the smallest types, with the splits numbered first."""
        tree, is_split = self.tree, self.tree.children_left >= 0
        indices = np.argsort(np.argsort(~is_split, stable=True))
        children = indices[np.column_stack([tree.children_left, tree.children_right])[is_split]]
        leaves = self.actions[~is_split].reshape(tree.n_leaves, -1)
        arrays = {
            "children": children.astype(np.uint8 if tree.node_count <= 256 else np.int16),
            "features": tree.feature[is_split].astype(np.uint8),
            "thresholds": tree.threshold[is_split].astype(np.float32),
            "leaves": leaves if leaves.dtype.kind == "f" else leaves.astype(np.uint8),
        }
        return TREE_SOURCE % {
            "feature_count": tree.n_features,
            "action_size": leaves.shape[1],
            "constants": "\n".join(format_c_array(*item) for item in arrays.items()),
            "split_count": len(children),
        }


def measure_return(policy, task: str) -> float:
    return somrl.evaluate(policy, gym.make(task), EPISODES, EPISODE_SEED).mean_return


def measure_header(source: str) -> int:
    with TemporaryDirectory() as directory:
        (Path(directory) / "policy.h").write_text(source)
        return measure_flash(Path(directory), CORTEX_M4)


def measure_teacher(task: str, seed: int, cache: Path) -> dict[str, float]:
    (space := gym.make(task).action_space).seed(seed)
    return {
        "teacher": measure_return(load_stack(task, seed, cache), task),
        "random": measure_return(lambda _: space.sample(), task),
    }


def measure_map(task: str, seed: int, cache: Path) -> dict[str, float]:
    policy = load_distilled(task, seed, cache)
    with TemporaryDirectory() as directory:
        somrl.export(policy, Path(directory) / "policy.h")
        sizes = {target: measure_flash(Path(directory), target) for target in (CORTEX_M4, UNO)}
    return sizes | {
        "student": measure_return(policy, task),
        "rules": policy.task.unit_count,
        "steps": policy.distillation.steps,
        "keeps": policy.distillation.keeps_return,
    }


def measure_tree(task: str, seed: int, cache: Path) -> dict[str, float]:
    teacher, env = load_stack(task, seed, cache), gym.make(task)
    factory = StudentFactory(teacher, env)
    runner = EpisodeRunner(make_policy_function(teacher, env), env, factory.layout, factory.actions)
    search = TreeSearch(runner, factory, False, np.random.default_rng(seed))
    search.collect_teacher_episodes()
    search.measure_random_play()
    search.run([(1, count) for count in LEAF_COUNTS], lambda _: None)
    return {
        "student": measure_return(lambda x: search.student(factory.layout.flatten(x)), task),
        "rules": int(search.tree.n_leaves),
        CORTEX_M4: measure_header(search.generate_c_header()),
        "keeps": search.comparison.keeps_return,
    }


def collect_figures(
    measure: Callable, task: str, seeds: list[int], cache: Path
) -> dict[str, np.ndarray]:
    """Return each figure of `measure` and of the teacher for all seeds, and the scores."""

    def load_figures(function: Callable, seed: int) -> dict[str, float]:
        path = cache / f"{task.split(':')[-1]}-{seed}-{function.__name__}.json"
        if not path.exists():
            path.write_text(json.dumps(function(task, seed, cache)))
        return json.loads(path.read_text())

    rows = [load_figures(measure, seed) | load_figures(measure_teacher, seed) for seed in seeds]
    figures = {key: np.array([row[key] for row in rows]) for key in rows[0]}
    gains = figures["teacher"] - figures["random"]
    return figures | {"score": (figures["student"] - figures["random"]) / gains}


def format_range(values: np.ndarray, spec: str = ",.0f") -> str:
    median, low, high = (format(value, spec) for value in np.quantile(values, [0.5, 0, 1]))
    return median if low == high else f"{median} ({low} to {high})"


def summarise_maps(task: str, seeds: list[int], cache: Path) -> dict[str, str]:
    maps = collect_figures(measure_map, task, seeds, cache)
    return {
        "Teacher": f"{maps['teacher'].mean():,.1f}",
        "Student": f"{maps['student'].mean():,.1f}",
        "Score": format_range(maps["score"], ".3f"),
        "Confirmed": f"{maps['keeps'].sum()} of {len(seeds)}",
        "Units": format_range(maps["rules"]),
        "Uno, largest": f"{maps[UNO].max():,}",
        "M4, largest": f"{maps[CORTEX_M4].max():,}",
        "PPO, M4": f"{measure_header(Actor(make_ppo(gym.make(task))).generate_c_header()):,}",
        "Thousand steps": format_range(maps["steps"] / 1_000),
    }


def summarise_trees(task: str, seeds: list[int], cache: Path) -> dict[str, str]:
    row = {}
    for name, measure in ("Map", measure_map), ("Tree", measure_tree):
        figures = collect_figures(measure, task, seeds, cache)
        row[f"{name}: score"] = f"{np.median(figures['score']):.3f}"
        row[f"{name}: rules"] = format_range(figures["rules"])
        row[f"{name}: bytes"] = f"{np.median(figures[CORTEX_M4]):,.0f}"
    return row | {"Trees confirmed": f"{figures['keeps'].sum()} of {len(seeds)}"}


def summarise_time(task: str, seeds: list[int], cache: Path) -> dict[str, str]:
    durations = []
    for seed in seeds:
        teacher, start = load_stack(task, seed, cache), (time.perf_counter(), time.process_time())
        somrl.distil_policy(teacher, gym.make(task), seed=seed)
        durations.append(np.subtract((time.perf_counter(), time.process_time()), start))
    wall, cpu = np.transpose(durations)
    return {"Seconds": format_range(wall, ".1f"), "CPU seconds": format_range(cpu, ".1f")}


if __name__ == "__main__":
    summaries = {"maps": summarise_maps, "trees": summarise_trees, "time": summarise_time}
    parser = make_parser(__doc__)
    parser.add_argument("table", choices=summaries)
    parser.add_argument("--seeds", type=int, nargs="+", default=list(range(7_400, 7_405)))
    options = parser.parse_args()
    options.cache.mkdir(parents=True, exist_ok=True)
    summarise = summaries[options.table]
    rows = {task: summarise(task, options.seeds, options.cache) for task in options.tasks}
    print_table(["Task", *rows[options.tasks[0]]], ([task, *rows[task].values()] for task in rows))
