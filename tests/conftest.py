import gc
import os
import shlex
import sys

import pytest
from hypothesis import settings

lazy from somrl.cli import main

# Tests run in parallel processes, where library threads only get in each other's way.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

# These train to convergence, start processes or run notebooks.
SLOW_PATHS = (
    "tests/agents/test_actor_critic.py",
    "tests/agents/test_convergence.py",
    "tests/agents/test_incremental_learning.py",
    "tests/cli/",
    "tests/course/",
    "tests/distillation/",
    "tests/docs/",
    "tests/dynamics/test_model.py",
    "tests/encoding/test_novelty.py",
    "tests/envs/navigation/test_env.py",
    "tests/envs/navigation/test_rendering.py",
    "tests/envs/test_in_irsim.py",
    "tests/examples/",
    "tests/experiments/",
    "tests/exploration/test_shaping.py",
    "tests/exploration/test_time_limit.py",
    "tests/exporters/",
    "tests/offline/test_learner.py",
    "tests/plots/",
    "tests/quantisers/test_ensemble.py",
    "tests/saving/test_archive.py",
    "tests/som/estimator/test_base.py",
    "tests/tabular/test_mask_classifier.py",
    "tests/training/test_normalisation.py",
    "tests/wrappers/test_external_learners.py",
)


def pytest_collection_modifyitems(items):
    for item in items:
        if item.nodeid.startswith(SLOW_PATHS):
            item.add_marker(pytest.mark.slow)


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Run a command line in an empty directory, and return (exit code, output, errors)."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])  # `main` adds the working directory
    monkeypatch.setattr(gc, "freeze", lambda: None)  # this process outlives the command

    def run_command(line):
        monkeypatch.setattr(sys, "argv", ["somrl", *shlex.split(line)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return exit_info.value.code or 0, *capsys.readouterr()

    return run_command
