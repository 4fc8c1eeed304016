"""The walkthrough's files and commands, with a smaller search and shorter evaluations."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import pytest

PAGE = (Path(__file__).parents[2] / "docs/walkthrough.md").read_text(encoding="utf-8")
FAST_OPTIONS = {
    "train": "--episodes 3",
    "tune": "--steps 1000 --trials 3 --seeds 2 --episodes 2 --jobs 1 --minutes 10",
    "evaluate": "--episodes 3",
}


def find_code_blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)


@pytest.mark.slow
def test_walkthrough_builds_working_c_program(cli, monkeypatch):
    monkeypatch.setattr(gym.envs.registration, "registry", dict(gym.registry))
    monkeypatch.setattr("somrl.experiments.tuning.tuner.MAX_CONFIRMATION_PAIRS", 2)
    Path("tank.py").write_text(*find_code_blocks("python"))
    Path("main.c").write_text(*find_code_blocks("c"))
    outputs = {}
    for line in "".join(find_code_blocks("sh")).replace("\\\n", "").splitlines():
        command = line.split()[1]
        exit_code, output, errors = cli(
            f"{line.removeprefix('somrl ')} {FAST_OPTIONS.get(command, '')}"
        )
        assert (exit_code, errors) == (0, "")
        outputs[command] = output
    assert "On 2 new seeds of 1,000 steps" in outputs["tune"]
    assert cli(outputs["tune"].splitlines()[-1].removeprefix("somrl ") + " --episodes 1")[0] == 0
    del sys.modules["tank"]

    build_command, run_command, *expected_lines = find_code_blocks("console")[0].splitlines()
    subprocess.run(shlex.split(build_command)[1:], check=True)
    output_lines = subprocess.check_output(
        ["./pump"], input=shlex.split(run_command)[2], text=True
    ).splitlines()
    assert output_lines[:2] == expected_lines[:2]
    assert output_lines[2].endswith(" novel")
