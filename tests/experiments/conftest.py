import importlib
import sys
from pathlib import Path

import gymnasium as gym
import pytest

import somrl


@pytest.fixture
def make_experiment(monkeypatch):
    """Make an experiment on a custom environment, whose runs take milliseconds."""
    monkeypatch.syspath_prepend(Path(__file__).parent / "user")

    def build_experiment(**settings):
        defaults = {
            "environments": ["custom_components:Corridor-v0"],
            "contenders": ["q-learning+custom_components:SignQuantiser"],
        }
        defaults |= {
            "seeds": 3,
            "steps": 600,
            "check_every": 200,
            "check_episodes": 4,
            "episodes": 5,
        }
        return somrl.Experiment(**defaults | {"pictures": False} | settings)

    return build_experiment


@pytest.fixture
def run_comparison(make_experiment, tmp_path):
    def compare(out="out", jobs=1, scheduler=None, redo_changed=False, report=False, **settings):
        options = {
            "jobs": jobs,
            "scheduler": scheduler,
            "redo_changed": redo_changed,
            "report": report,
        }
        return somrl.compare(make_experiment(**settings), tmp_path / out, **options)

    return compare


@pytest.fixture
def make_faulty_contender(tmp_path):
    """Make a contender that has the given fault on seed 1."""

    def build_contender(fault):
        (tmp_path / "fault.active").write_text(fault)
        settings = {"fault": str(tmp_path / "fault")}
        return {
            "label": "f",
            "agent": "custom_components:FaultyAgent",
            "quantiser": "grid",
            "settings": settings,
        }

    return build_contender


@pytest.fixture
def write_project(tmp_path, monkeypatch):
    """Write files into a user's directory, and unload its modules as a new command would."""
    directory = tmp_path / "project"
    directory.mkdir()
    module_names = set()
    monkeypatch.chdir(directory)
    monkeypatch.syspath_prepend(directory)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # cached bytecode could hide a quick edit

    def write_files(files):
        for name, text in files.items():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            (directory / name).write_text(text)
        module_names.update(part.removesuffix(".py") for name in files for part in Path(name).parts)
        for name in [name for name in sys.modules if name.partition(".")[0] in module_names]:
            del sys.modules[name]
        gym.registry.pop("Custom-v0", None)
        importlib.invalidate_caches()

    yield write_files
    write_files({})
