import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import somrl

HELPERS_DIRECTORY = Path(__file__).parents[1] / "helpers"


def test_evaluate_reproduces_return_of_train(cli):
    code, output, _ = cli(
        "train toy_envs:Line-v0 --steps 2000 -e scale=1e-3 --set shape=3,4 --json"
    )
    trained = json.loads(output)
    assert code == 0
    assert trained["steps"] == 2000
    assert trained["mean_return"] > -6.5
    assert [Path(path).read_bytes()[1:4] for path in trained["pictures"]] == [b"PNG", b"PNG"]
    assert somrl.load("runs/toy_envs-Line-v0-1/agent.somrl").task.unit_count == 12
    for run in (trained["run"], f"{trained['run']}/agent.somrl"):
        assert json.loads(cli(f"evaluate {run} --json")[1])["mean_return"] == trained["mean_return"]


def test_train_never_overwrites_earlier_run(cli):
    line = "train FrozenLake-v1 --agent Q-Learning --steps 50 -e is_slippery=false --episodes 1"
    assert "FrozenLake-v1-1" in cli(line)[1]
    before = Path("runs/FrozenLake-v1-1/agent.somrl").read_bytes()
    assert "FrozenLake-v1-2" in cli(line)[1]
    assert "--resume" in cli(f"{line} --out runs/FrozenLake-v1-1")[2]
    assert "seed=0" in cli(f"{line} --out runs/FrozenLake-v1-1 --resume --seed 1")[2]
    assert Path("runs/FrozenLake-v1-1/agent.somrl").read_bytes() == before


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("train", "missing argument env"),
        ("train Mountaincar-v0", "MountainCar"),
        ("train nowhere:Task-v0", "nowhere"),
        ("train a:b:c", "`module:Id`"),
        ("train CartPole-v1 --steps 0", "--steps"),
        ("train CartPole-v1 --agent sarsah", "did you mean 'sarsa'"),
        ("train CartPole-v1 -e colour=red", "colour"),
        ("train CartPole-v1 -e colour", "NAME=VALUE"),
        ("train CartPole-v1 --set gamma=2", "gamma=2"),
        ("train CartPole-v1 --resume", "no run of CartPole-v1"),
        ("train CartPole-v1 --set maps=absent.somrl", "error: absent.somrl: No such file"),
        ("evaluate nothing", "does not exist"),
        ("evaluate .", "not a run"),
        ("trian", "trian"),
    ],
)
def test_invalid_command_prints_one_line_and_writes_nothing(cli, line, cause):
    code, _, errors = cli(line)
    assert code != 0
    assert cause in errors
    assert len(errors.splitlines()) == 1
    assert not list(Path().iterdir())


@pytest.mark.parametrize("failure", ["fail_at", "nan_at"])
def test_failing_env_leaves_checkpoint(cli, failure):
    code, _, errors = cli(f"train toy_envs:Line-v0 -e {failure}=900 --out run")
    assert code == 1
    assert "--resume" in errors
    assert len(errors.splitlines()) == 2
    assert somrl.load("run/agent.somrl").steps == 899


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_interrupted_run_resumes(cli, signal_number, tmp_path):
    command = [sys.executable, "-m", "somrl", "train", "toy_envs:Line-v0", "--steps", "10000000"]
    checkpoint = tmp_path / "run" / "agent.somrl"
    with subprocess.Popen(
        [*command, "--out", checkpoint.parent], cwd=HELPERS_DIRECTORY, stderr=subprocess.PIPE
    ) as process:
        while not checkpoint.exists() and process.poll() is None:
            time.sleep(0.05)
        time.sleep(0.2)  # the log gets ahead of the checkpoint
        process.send_signal(signal_number)
        assert b"Traceback" not in process.stderr.read()
    steps = somrl.load(checkpoint).steps + 500
    assert json.loads(cli(f"train --out run --resume --steps {steps} --json")[1])["steps"] == steps
    assert (
        len(Path("run/monitor.csv").read_text().splitlines()) == 2 + somrl.load(checkpoint).episodes
    )


@pytest.mark.parametrize("command", ["", "train", "evaluate"])
def test_help_has_examples(cli, command):
    assert "Examples:" in cli(f"{command} --help")[1]


def test_run_directory_lock_is_exclusive_and_released_on_kill(cli, tmp_path):
    line = "-m somrl train toy_envs:Line-v0 --steps 10000000 --copies 2 -e vectorization_mode=async"
    command = [sys.executable, *line.split(), "--out", tmp_path / "run"]
    with subprocess.Popen(command, cwd=HELPERS_DIRECTORY, stderr=subprocess.DEVNULL) as process:
        while not (tmp_path / "run" / "agent.somrl").exists() and process.poll() is None:
            time.sleep(0.05)
        results = cli("train --out run --resume"), cli("train toy_envs:Line-v0 --out run")
        workers = psutil.Process(process.pid).children(recursive=True)
        process.kill()
    assert all(code == 1 and "in use" in errors for code, _, errors in results)
    assert workers
    assert not [worker for worker in psutil.wait_procs(workers, 10)[1] if is_running(worker)]
    assert cli("train --out run --resume --steps 1 --episodes 1")[0] == 0


def is_running(process):
    return process.status() != psutil.STATUS_ZOMBIE
