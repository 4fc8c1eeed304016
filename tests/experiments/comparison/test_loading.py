import json
import shutil
from pathlib import Path

import pytest

import somrl

VERSION_0_2 = Path(__file__).parents[1] / "version_0_2"


def test_directory_from_0_2_is_reported_but_takes_no_new_runs(tmp_path):
    directory = shutil.copytree(VERSION_0_2, tmp_path / "old")
    before = {path: path.read_bytes() for path in directory.rglob("*.json")}
    opened = somrl.compare(directory)
    stored = json.loads(before[directory / "runs/CartPole-v1/ppo/seed-1/result.json"])
    assert len(opened.runs) == 4
    assert opened.runs[3]["mean_return"] == stored["final"]["mean_return"]
    assert [row["tuning"] for row in opened.summary] == [None, "tuned"]
    assert "runs of somrl 0.2.0" in (directory / "report.html").read_text(encoding="utf-8")
    with pytest.raises(ValueError, match=r"run with somrl 0\.2\.0, not"):
        somrl.compare(directory / "plan.toml", directory)
    assert before == {path: path.read_bytes() for path in directory.rglob("*.json")}


def test_load_comparison_rejects_partly_redone_directory(run_comparison):
    run_comparison(seeds=2)
    run_comparison(seeds=1, steps=400, redo_changed=True)
    comparison = run_comparison(seeds=[1])
    other_experiment = run_comparison("other", seeds=2).experiment
    (comparison.folder / "experiment.json").write_text(other_experiment.to_json())
    with pytest.raises(ValueError, match="only partly redone"):
        somrl.compare(comparison.folder)
