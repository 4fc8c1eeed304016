"""A run, a comparison and a search that somrl 0.4.3 stored, with `ActorCritic` and `wanderlust`."""

import json
import shutil
from pathlib import Path

import pytest

import somrl
from somrl.experiments.runs.directory import Run
from somrl.experiments.runs.migrations import migrate_agent_settings

TUNE = "tune Pendulum-v1 --steps 600 --trials 3 --seeds 1 --episodes 1 --jobs 1 --out tuning"
TUNE += " --set maps=2 --set shape=3,3 --json"


@pytest.fixture(autouse=True)
def copy_stored_files(tmp_path, monkeypatch):
    shutil.copytree(Path(__file__).parents[1] / "version_0_4", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def ignore_code_changes(monkeypatch):
    """Stored results of other code are never reused, which would hide the settings' migration."""
    monkeypatch.setattr("somrl.experiments.comparison.store.version", lambda name: "0.4.3")
    for module in "comparison.store", "tuning.tuner":
        monkeypatch.setattr(f"somrl.experiments.{module}.find_changed_names", lambda *_: [])


@pytest.mark.parametrize(
    ("agent", "stored", "expected"),
    [
        ("replay-q", {"epsilon": 0, "wanderlust": 1}, {"epsilon": 0, "shaping_scale": 1}),
        ("Actor-Critic", {"epsilon": 0, "wanderlust": 1}, {"shaping_scale": 1}),
        ("actor-critic", {"model_steps": None, "lam": 0.5}, {"lam": 0.5}),
        ("custom:Actor", {"action_map": False, "alpha_actor": 0.1}, {"alpha_actor": 0.1}),
    ],
)
def test_migrate_agent_settings_renames_and_drops_settings(agent, stored, expected):
    assert migrate_agent_settings(agent, stored) == expected


@pytest.mark.parametrize("has_checkpoint", [True, False])
def test_stored_run_resumes_with_shaping_scale(cli, has_checkpoint):
    if not has_checkpoint:
        Path("run/agent.somrl").unlink()
        Path("run/evaluation.json").unlink()
    line = "train --out run --resume --steps 800 --episodes 0 --set shaping_scale=0.5"
    assert cli(line)[0] == 0
    agent = Run.open(Path("run")).load_agent()
    assert (agent.steps, agent.shaping_scale) == (800, 0.5)
    assert json.loads(Path("run/run.json").read_text())["agent_settings"] == {"shaping_scale": 0.5}


def test_stored_evaluation_suggests_command_with_shaping_scale():
    assert "--set shaping_scale=0.5" in Run.open(Path("run")).read_evaluation(600)["next"]


def test_stored_comparison_is_reported_with_shaping_scale():
    [scores] = somrl.compare("comparison", report=False).scores
    settings = scores.entry.resolved["agent_settings"]
    assert scores.entry.contender == "auto shaping_scale=0.5"
    assert scores.returns == [pytest.approx(-399.23, abs=0.01)]
    assert settings["shaping_scale"] == 0.5
    assert not {"wanderlust", "epsilon"} & settings.keys()


def test_stored_comparison_is_redone_in_its_directory():
    with pytest.raises(ValueError, match=r"was run with somrl 0\.4\.3"):
        somrl.compare("comparison/experiment.json", "comparison", report=False)
    options = {"jobs": 1, "report": False, "redo_changed": True}
    comparison = somrl.compare("comparison/experiment.json", "comparison", **options)
    assert (comparison.ran, comparison.failed) == (1, [])
    assert len(list(Path("comparison").rglob("result.json"))) == 1


@pytest.fixture
def restore_former_defaults(monkeypatch):
    for name, value in ("average", False), ("model_steps", 0):
        monkeypatch.setitem(somrl.ActorCritic.__init__.__kwdefaults__, name, value)


@pytest.mark.usefixtures("ignore_code_changes")
def test_stored_comparison_names_a_changed_default():
    with pytest.raises(ValueError, match=r"agent_settings\.(average=False|model_steps=0), not"):
        somrl.compare("comparison/experiment.json", "comparison", report=False)


@pytest.mark.usefixtures("ignore_code_changes", "restore_former_defaults")
def test_stored_comparison_has_no_changed_setting():
    assert somrl.compare("comparison/experiment.json", "comparison", report=False).ran == 0


@pytest.mark.usefixtures("ignore_code_changes", "restore_former_defaults")
def test_stored_search_has_no_changed_setting(cli):
    expected = json.loads(Path("tuning/tuning.json").read_text())["confirmation"]["settings"]
    code, output, errors = cli(TUNE)
    assert (code, errors) == (0, "")
    assert json.loads(output)["winner"] == expected
