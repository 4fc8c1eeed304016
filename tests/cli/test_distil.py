import json
from pathlib import Path

import pytest
import toy_envs  # noqa: F401

from somrl.distillation import search


@pytest.fixture
def run(cli, monkeypatch):
    monkeypatch.setattr(search, "ROUND_STEPS", (300, 300))
    monkeypatch.setattr(search, "UPDATE_COUNTS", (100, 100))
    monkeypatch.setattr(search, "LAST_SHAPE_ROUNDS", 2)
    monkeypatch.setattr("somrl.cli.train.save_result", lambda *_: [])
    assert cli("train Line-v0 --steps 2000 --episodes 0 --out run")[0] == 0


def test_distil_writes_run_for_other_commands(cli, run, monkeypatch):
    status, output, errors = cli("distil run --names position,constant")
    assert status == 0, errors
    assert "keeps the teacher's return: student -" in output
    assert "position" in output
    assert Path("run/distilled/policy.png").exists()
    assert json.loads(cli("evaluate run/distilled --json")[1])["mean_return"] > -6.5
    assert cli("export run/distilled --out line.h")[0] == 0

    status, output, errors = cli("distil run --shape 1x1 --no-slopes --json")
    assert (status, json.loads(output)["keeps_return"]) == (1, False)
    assert "does not keep" in errors

    teacher = Path("run/agent.somrl").read_bytes()
    assert "holds the teacher" in cli("distil run --out run")[2]
    assert "holds the teacher" in cli("distil run/distilled --out run/distilled")[2]
    assert "neither empty nor a distilled run" in cli("distil run/distilled --out run")[2]
    assert Path("run/agent.somrl").read_bytes() == teacher
    assert "expected rows and columns" in cli("distil run --shape big")[2]
    assert "greater than or equal to 1" in cli("distil run --shape 0x2")[2]

    def interrupt(*_):
        raise KeyboardInterrupt

    Path("run/distilled/notes.txt").touch()
    monkeypatch.setattr("somrl.cli.distil.make_policy_map_figure", interrupt)
    assert cli("distil run --shape 1x1")[0] == 130
    names = {path.name for path in Path("run/distilled").iterdir()}
    assert names == {"agent.somrl", "run.json", "notes.txt"}  # no figure of the previous map

    Path("run/distilled/run.json").unlink()  # as in a directory where the user saved a policy
    assert "neither empty nor a distilled run" in cli("distil run")[2]
