"""The files in agents/ and envs/, which users copy."""

import json
import runpy
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
SCRIPTS = sorted([*ROOT.glob("agents/*.py"), *ROOT.glob("envs/*.py")])
RANDOM_RETURN = {"agents": 22, "envs": -80}  # on CartPole and the ferry
ENV_ID = "envs.my_env:Ferry-v0"
AGENT = "agents.my_agent:HystereticQ"
QUANTISER = "agents.my_quantiser:Quantiles"


@pytest.fixture(autouse=True)
def add_root_to_path(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.name)
def test_example_script_is_short_and_learns(script, capsys, monkeypatch):
    monkeypatch.setattr(gym.envs.registration, "registry", dict(gym.registry))
    runpy.run_path(str(script), run_name="__main__")
    mean_return = float(capsys.readouterr().out.split()[2].rstrip(","))
    assert mean_return > RANDOM_RETURN[script.parent.name] + 30
    assert len(script.read_text().splitlines()) < 40


def test_example_classes_train_resume_plot_and_load_in_new_process(cli, tmp_path):
    arguments = (
        f"train {ENV_ID} --agent {AGENT} --quantiser {QUANTISER} --set bins=5 --set downwards=0.7"
    )
    assert cli(f"{arguments} --steps 15000 --episodes 1 --out run")[0] == 0
    trained = json.loads(cli("train --out run --resume --steps 16000 --episodes 5 --json")[1])
    assert trained["steps"] == 16000
    assert trained["success_rate"] > 0

    command = [sys.executable, "-m", "somrl", "evaluate", tmp_path / "run", "--episodes=5"]
    evaluated = json.loads(subprocess.check_output([*command, "--json"], cwd=ROOT))
    assert evaluated["mean_return"] == trained["mean_return"]

    figure_paths = [Path(path) for path in cli("plot run")[1].split()]
    assert [path.stem for path in figure_paths] == [
        "policy",
        "learning_curve",
        "lattice",
        "time_series",
    ]
    assert all(path.read_bytes()[1:4] == b"PNG" for path in figure_paths)


def test_example_classes_run_in_comparison(cli):
    contenders = f"--agents {AGENT},q-learning+{QUANTISER}"
    budget = "--seeds 1 --steps 1000 --check-every 500 --episodes 2 --jobs 1"
    exit_code, output, _ = cli(f"compare {ENV_ID} {contenders} {budget} --out results --json")
    assert exit_code == 0
    assert [row["steps"] for row in json.loads(output)["summary"]] == [1000, 1000]
    report = Path("results/report.html").read_text(encoding="utf-8")
    assert "HystereticQ" in report
    assert "Quantiles" in report
