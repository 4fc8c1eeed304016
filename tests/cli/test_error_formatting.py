import io
import sys
import warnings
from pathlib import Path

import pytest

from somrl.cli.error_formatting import print_warnings

FAULTY_MODULE = """import gymnasium as gym, numpy as np, somrl, toy_envs
class Faulty(toy_envs.Line):
    def {}
gym.register("{}-v0", Faulty)
class Idle(somrl.Agent): ...
"""


@pytest.mark.parametrize(
    ("module", "method", "cause"),
    [
        ("syntax", "step(self action): ...", "invalid syntax"),
        ("silent", "step(self, action): raise ValueError", "ValueError (in step"),
        ("library", "step(self, action): np.stack([])", "need at least one array"),
        ("maker", "__init__(self): len(3)", "has no len()"),
    ],
)
def test_error_in_user_code_shows_location(cli, module, method, cause):
    Path(f"{module}_env.py").write_text(FAULTY_MODULE.format(method, module))
    code, _, errors = cli(f"train {module}_env:{module}-v0")
    (line,) = [line for line in errors.splitlines() if not line.startswith("warning: ")]
    assert code == 1
    assert cause in line
    assert f"{module}_env.py:3" in line


def test_missing_update_method_is_named(cli):
    Path("idle.py").write_text(FAULTY_MODULE.format("close(self): ...", "Idle"))
    assert "abstract method 'update'" in cli("train CartPole-v1 --agent idle:Idle")[2]


def test_warning_is_printed_once_per_command_on_one_line(capsys):
    for _ in range(2):
        with warnings.catch_warnings(action="always"), print_warnings():
            for _ in range(3):
                warnings.warn("\x1b[33mWARN: out of\ndate\x1b[0m", stacklevel=1)
        assert capsys.readouterr().err == "warning: out of date\n"


def test_unencodable_path_is_escaped(cli, monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252"))
    assert cli("train FrozenLake-v1 --steps 20 --episodes 1 --out 'Łódź 1'")[0] == 0
    assert rb"\u0141" in sys.stdout.buffer.getvalue()
    assert Path("Łódź 1/agent.somrl").exists()
