"""Measure the seconds to the suite's targets, against the fastest of TRPO, PPO and SAC.

    python -m benchmarks.time_to_threshold TASK... [--baseline-seeds 3] [--out DIR]

Run it from the repository's root on a quiet machine, with the packages that the suite needs.
All seeds first run in parallel, to find each contender's median run. A baseline is stopped after
a check at 10 times somrl's seconds or later, or once it is behind an earlier baseline. The median
runs of somrl and of the fastest baseline are then repeated one at a time, which gives the seconds
that are reported. If no baseline reaches the target, the parallel runs give a lower bound.
"""

import argparse
from math import inf
from operator import itemgetter
from pathlib import Path
from statistics import geometric_mean

import somrl
from benchmarks.suite import load_suite
from benchmarks.tables import print_table
from somrl.experiments.baselines.zoo import get_hyperparameters

SEEDS = [7930, 7931, 7932, 7933, 7934]
MAX_SPEEDUP, MIN_BASELINE_SECONDS = 10, 30
CHECK_GROWTH = 0.2
BASELINES = [
    somrl.Contender(label="TRPO", agent="trpo"),
    somrl.Contender(label="general PPO", agent="ppo", published_settings=False),
    somrl.Contender(label="PPO", agent="ppo"),
    somrl.Contender(label="SAC", agent="sac", published_settings=False),  # learns from step 100
]
CONTENDERS = {
    contender.label: contender for contender in (somrl.Contender(label="somrl"), *BASELINES)
}


def run_contender(
    label: str, tasks: list[dict], seeds: list[int], output_directory: Path, jobs: int | None = None
) -> dict[str, dict]:
    """Return each task's median run, with the number of seeds that reach the target."""
    # About 5 episodes of 1,000 steps per check, and more where they are short.
    environments = [
        task | {"check_episodes": task.get("episodes", 10) // 2, "episodes": 1} for task in tasks
    ]
    experiment = somrl.Experiment(
        environments=environments,
        contenders=[CONTENDERS[label]],
        seeds=seeds,
        baseline_steps=1_000_000,
        stop_when_solved=True,
        check_every=1_000,
        check_growth=CHECK_GROWTH,
        pictures=False,
    )
    comparison = somrl.compare(experiment, output_directory / label, jobs=jobs, report=False)
    if comparison.failed:  # which would otherwise count as a missed target
        raise RuntimeError(f"a run failed: {comparison.failed[0]}")
    return {
        name: sorted(results.runs, key=itemgetter("seconds_to_solve"))[len(seeds) // 2]
        | {"solved_count": results.summary["solved"]}
        for name, (results,) in comparison.environments.items()
    }


def run_baselines(
    tasks: dict[str, dict], limits: dict[str, float], seeds: list[int], output_directory: Path
) -> dict[str, list[dict]]:
    """Return each task's median run of every baseline."""
    runs, limits = {name: [] for name in limits}, dict(limits)
    for label in (baseline.label for baseline in BASELINES):
        environments = [
            tasks[name] | {"baseline_seconds": limits[name]}
            for name in sorted(limits, key=limits.__getitem__, reverse=True)
            if label != "PPO" or "steps" in get_hyperparameters("ppo", tasks[name]["id"])
        ]
        if environments:
            for name, run in run_contender(label, environments, seeds, output_directory).items():
                runs[name].append(run)
                # A pass counts once the next check confirms it.
                limits[name] = min(limits[name], run["seconds_to_solve"] * (1 + CHECK_GROWTH))
    return runs


def time_run(task: dict, run: dict, output_directory: Path) -> float:
    """Repeat `run` with nothing beside it, and return its seconds to the target."""
    name = run["environment"]
    task = task | {"baseline_seconds": 2 * run["seconds"]}
    runs = run_contender(run["contender"], [task], [run["seed"]], output_directory / name, jobs=1)
    return runs[name]["seconds_to_solve"]


def measure_tasks(tasks: dict[str, dict], baseline_seed_count: int, output_directory: Path) -> None:
    runs = run_contender("somrl", list(tasks.values()), SEEDS, output_directory)
    factor = MAX_SPEEDUP * (1 + CHECK_GROWTH)  # so that a check falls after MAX_SPEEDUP times
    limits = {
        name: max(factor * run["seconds_to_solve"], MIN_BASELINE_SECONDS)
        for name, run in runs.items()
        if run["seconds_to_solve"] < inf
    }
    baseline_runs = run_baselines(tasks, limits, SEEDS[:baseline_seed_count], output_directory)
    rows, speedups = [], []
    for name, baselines in baseline_runs.items():
        run, fastest = runs[name], min(baselines, key=itemgetter("seconds_to_solve"))
        if fastest["seconds_to_solve"] < inf:
            seconds = time_run(tasks[name], run, output_directory / "alone")
            baseline_seconds = time_run(tasks[name], fastest, output_directory / "alone")
            baseline_cells = [fastest["contender"], fastest["steps_to_solve"], baseline_seconds]
        else:  # a lower bound, from two times that were taken under the same load
            seconds = run["seconds_to_solve"]
            baseline_seconds = min(baseline["seconds_unsolved"] for baseline in baselines)
            baseline_cells = ["unsolved", "", baseline_seconds]
        speedups.append(baseline_seconds / seconds)
        somrl_cells = [run["solved_count"], run["steps_to_solve"], seconds]
        rows.append([name, *somrl_cells, *baseline_cells, speedups[-1]])
    headings = ["Task", "Seeds at target", "Steps", "Seconds", "Fastest", "Steps", "Seconds"]
    print_table([*headings, "Speed-up"], rows)
    if speedups:
        print(f"\nGeometric mean: at least {geometric_mean(speedups):.3g}")
    print("Targets that somrl's median misses:", ", ".join(tasks.keys() - limits.keys()) or "none")


if __name__ == "__main__":
    suite, parser = load_suite(), argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="+", choices=suite)
    parser.add_argument("--baseline-seeds", type=int, choices=(1, 3, 5), default=3)
    parser.add_argument("--out", type=Path, default="runs/time-to-threshold")
    options = parser.parse_args()
    tasks = {name: suite[name] for name in options.names}
    measure_tasks(tasks, options.baseline_seeds, options.out)
