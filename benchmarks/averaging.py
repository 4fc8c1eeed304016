"""Evaluate the suite's trained agents with and without policy averaging.

The setting does not affect training, so no run is repeated.

    python -m benchmarks.averaging DIRECTORY...    # the --out of suite_tuning.toml and the like
"""

import sys
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed

import somrl
from benchmarks.suite import load_suite
from benchmarks.tables import print_table
from somrl.experiments.runs.directory import Run
from somrl.experiments.statistics import estimate_paired_gain

LARGE_SCORE_CHANGE = 0.1


def evaluate_checkpoint(checkpoint: Path) -> list[float]:
    """Return the normalised score with averaging, then without."""
    task, agent = load_suite()[checkpoint.parents[2].name], somrl.load(checkpoint)
    (low, high), scores = task["score_range"], []
    with Run.open(checkpoint).config.make_env() as env:
        for average in True, False:
            agent.average = average
            result = somrl.evaluate(agent, env, task.get("episodes", 10), seed=0)
            scores.append((result.mean_return - low) / (high - low))
    return scores


if __name__ == "__main__":
    checkpoints = [
        path for directory in sys.argv[1:] for path in Path(directory).glob("runs/**/agent.somrl")
    ]
    averaged, latest = np.transpose(Parallel(-1)(map(delayed(evaluate_checkpoint), checkpoints)))
    changes = latest - averaged
    counts = sum(changes < -LARGE_SCORE_CHANGE), sum(changes > LARGE_SCORE_CHANGE)
    print_table(
        ["Runs", "Change without averaging", "From", "To", "Much worse", "Much better", "Worst"],
        [[len(changes), *estimate_paired_gain(latest, averaged), *counts, changes.min()]],
    )
