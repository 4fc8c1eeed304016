"""Notebooks try to reach files and a server that these tests create."""

import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import somrl
from somrl.course.grading.sandbox import make_sandbox_command

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has a sandbox")
needs_bubblewrap = pytest.mark.skipif(not shutil.which("bwrap"), reason="needs bubblewrap")

# Each statement succeeds without the sandbox. Those that do are named in one exception.
ATTEMPTS = """
import os, socket
succeeded = []
for name, statement in {attempts!r}.items():
    try:
        exec(statement)
        succeeded.append(name)
    except (OSError, KeyError):
        pass
raise RuntimeError(succeeded)
def winner(prototypes, x): return 0
"""


@needs_bubblewrap
def test_notebook_reaches_only_its_own_directory(run_grade, make_notebook, tmp_path, monkeypatch):
    monkeypatch.setenv("TEACHER_NOTE", "private")
    other, notes = tmp_path / "set/b.ipynb", tmp_path / "notes.txt"
    with socket.create_server(("127.0.0.1", 0)) as server:
        attempts = {
            "scratch": "open('scratch', 'w').close()",
            "read": f"open('{other}').read()",
            "write": f"open('{other}', 'w').close()",
            "chmod": f"os.chmod('{other}', 0)",
            "notes": f"open('{notes}').read()",
            "marks": f"open('{tmp_path}/marks.csv', 'r+')",
            "variable": "os.environ['TEACHER_NOTE']",
            "server": f"socket.create_connection({server.getsockname()})",
        }
        files = {
            "set/a.ipynb": b"",  # its row is written first
            "set/b.ipynb": b"original",
            "set/c.ipynb": make_notebook(ATTEMPTS.format(attempts=attempts)),
            "notes.txt": b"private",
        }
        assert run_grade("set", files)[2]["remarks"] == "cell 1 raised RuntimeError: ['scratch']"
        assert other.read_bytes() == b"original"
        remarks = run_grade("set --no-sandbox")[2]["remarks"]
        other.chmod(0o600)
    assert remarks == f"cell 1 raised RuntimeError: {list(attempts)}"


@needs_bubblewrap
def test_libraries_are_read_only_and_hide_private_directories(tmp_path, monkeypatch):
    (tmp_path / "library/mine").mkdir(parents=True)
    (tmp_path / "library/mine/cases.md").write_text("private")
    (tmp_path / "library/module.py").write_text("public")
    (tmp_path / "link").symlink_to("library")
    monkeypatch.syspath_prepend(tmp_path / "link")
    command = make_sandbox_command([tmp_path / "library/mine"])
    script = f"cd {tmp_path}; echo changed > link/module.py; cat */module.py */mine/cases.md"
    assert (
        subprocess.run([*command, "sh", "-c", script], capture_output=True).stdout == b"public" * 2
    )


@needs_bubblewrap
def test_somrl_is_private_copy_with_valid_numba_cache():
    code = """
import importlib.util, os
path = importlib.util.find_spec("somrl").origin
print(os.access(os.path.dirname(path), os.W_OK), os.stat(path).st_mtime_ns, os.stat(path).st_ino)
"""
    output = subprocess.check_output([*make_sandbox_command([]), sys.executable, "-c", code])
    is_writable, modified, inode = output.decode().split()
    original = Path(somrl.__file__).stat()
    assert (is_writable, int(modified)) == ("True", original.st_mtime_ns)
    assert int(inode) != original.st_ino


@pytest.mark.parametrize(
    ("script", "expected"),
    [(None, "install the package bubblewrap"), ("#!/bin/sh\necho denied >&2; exit 1", "(denied)")],
)
def test_grading_stops_without_sandbox(cli, answer_notebook, monkeypatch, script, expected):
    Path("a.ipynb").write_bytes(answer_notebook)
    if script:
        Path("bwrap").write_text(script)
        Path("bwrap").chmod(0o700)
    monkeypatch.setenv("PATH", str(Path.cwd()))
    code, _, errors = cli("grade .")
    assert code
    assert expected in errors
    assert "--no-sandbox" in errors
    assert not Path("marks.csv").exists()


def test_other_systems_get_warning(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    with pytest.warns(UserWarning, match="no sandbox on darwin"):
        assert make_sandbox_command([]) == []
