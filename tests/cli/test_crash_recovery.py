"""A run survives a kill, a full disk and a simulator that exits."""

import errno
import signal
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import toy_envs

import somrl
from somrl.common.jit import jit

TRAIN = "train toy_envs:Line-v0 --episodes 1 --out run"
KILLED_WHILE_SAVING = f"""
import os, numpy, somrl
agent = somrl.load("run/agent.somrl")
numpy.save = lambda *args, **kwargs: os.kill(os.getpid(), {signal.SIGKILL:d})
agent.save("run/agent.somrl")
"""


@pytest.fixture
def checkpoint(cli):
    assert cli(f"{TRAIN} --steps 600")[0] == 0
    return Path("run/agent.somrl")


def test_kill_while_saving_keeps_checkpoint(cli, checkpoint):
    before = checkpoint.read_bytes()
    subprocess.run([sys.executable, "-c", KILLED_WHILE_SAVING], check=False)
    assert checkpoint.read_bytes() == before
    assert list(Path("run").glob("*.part"))
    assert cli(f"{TRAIN} --resume --steps 700")[0] == 0
    assert somrl.load(checkpoint).steps == 700
    assert not list(Path("run").glob("*.part"))


def test_full_disk_error_names_file(cli, checkpoint, monkeypatch):
    disk_full = OSError(errno.ENOSPC, "No space left on device")
    monkeypatch.setattr(np, "save", Mock(side_effect=disk_full))
    code, _, errors = cli(f"{TRAIN} --resume --steps 700")
    assert code == 1
    assert errors.startswith(f"error: {checkpoint}: No space left on device\n")
    assert somrl.load(checkpoint).steps == 600


def test_resume_repairs_truncated_monitor_file(cli, checkpoint):
    log = Path("run/monitor.csv")
    log.write_bytes(log.read_bytes()[:-3])
    assert cli(f"{TRAIN} --resume --steps 900")[0] == 0
    assert {line.count(",") for line in log.read_text().splitlines()[1:]} == {2}


def test_env_exit_leaves_checkpoint(cli, monkeypatch):
    step = toy_envs.Line.step
    monkeypatch.setattr(
        toy_envs.Line,
        "step",
        lambda env, action: step(env, action) if env.total < 90 else sys.exit(3),
    )
    assert cli(TRAIN)[0] == 3
    assert somrl.load("run/agent.somrl").steps == 90


def test_jit_compiles_without_cache_directory():
    # A function with no file has no cache directory, like one in a read-only install and home.
    assert jit(eval("lambda x: x + 1"))(1) == 2
