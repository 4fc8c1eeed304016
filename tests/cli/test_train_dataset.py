import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import somrl


def test_train_dataset_writes_run_that_distils_exports_and_resumes(cli):
    x = np.random.default_rng(0).uniform(-1, 0.5, 200)
    columns = {"x (m)": x, "v": 0.0, "push": 2 * (x > 0), "reward": -1, "note": "text"}
    pd.DataFrame(columns).to_csv("log.csv")
    line = "train --dataset log.csv --rename push=action --drop note --set maps=2 --out run --json"
    code, output, _ = cli(line)
    assert (code, json.loads(output)["log_return"]) == (0, -200)
    assert "is not empty" in cli(line)[2]
    assert "name an environment" in cli("evaluate run")[2]
    assert "takes the teacher's action" in cli("distil run --shape 1x1")[1]
    assert cli("export run/distilled --out policy.h")[0] == 0
    assert somrl.load("run/distilled/agent.somrl").predict(np.array([0.4, 0]))[0] == 2
    assert cli("train MountainCar-v0 --out run --resume --steps 40 --episodes 0")[0] == 0
    assert json.loads(Path("run/run.json").read_bytes())["env"] == "MountainCar-v0"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--dataset log.csv --steps 5", "--steps cannot be used with --dataset"),
        ("--dataset log.csv -e a=1", "--env-arg cannot be used with --dataset and no environment"),
        ("--dataset log.csv --rename a", "expected COLUMN=NAME"),
        ("--dataset log.csv", "log.csv: No such file"),
        ("CartPole-v1 --drop a", "--drop cannot be used with no --dataset"),
    ],
)
def test_train_dataset_rejects_invalid_options(cli, arguments, message):
    assert message in cli(f"train {arguments}")[2]
    assert not Path("runs").exists()


def test_train_stores_wrapper(cli):
    line = "train CartPole-v1 --steps 9 --out run --episodes 1 --json --wrapper"
    output = cli(f"{line} 'TimeLimit(max_episode_steps=3)'")[1]
    assert json.loads(output)["mean_return"] == 3
