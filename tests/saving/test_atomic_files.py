"""Atomic writes replace a file's content, and preserve its mode and links to it."""

import os
import stat

import pytest

from somrl.common.atomic_files import open_atomically, remove_temporary_files, write_atomically


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o666, 0o444, 0o755])
def test_open_atomically_preserves_and_never_exceeds_mode(mode, tmp_path, monkeypatch):
    (path := tmp_path / "file").touch()
    path.chmod(mode)
    fchmod, initial_modes = os.fchmod, []

    def record_mode(descriptor, new_mode):
        initial_modes.append(stat.S_IMODE(os.fstat(descriptor).st_mode))
        fchmod(descriptor, new_mode)

    monkeypatch.setattr(os, "fchmod", record_mode)
    with open_atomically(path) as file:
        file.write(b"new")
    assert (get_mode(path), path.read_bytes()) == (mode, b"new")
    assert not initial_modes[0] & ~mode


def test_open_atomically_applies_umask_to_new_file(tmp_path):
    (reference := tmp_path / "reference").touch()
    with open_atomically(path := tmp_path / "file"):
        pass
    assert get_mode(path) == get_mode(reference)


@pytest.mark.parametrize("target_exists", [True, False])
def test_open_atomically_follows_symbolic_link(target_exists, tmp_path):
    (tmp_path / "runs").mkdir()
    target, link = tmp_path / "runs/file", tmp_path / "latest"
    link.symlink_to("runs/file")
    if target_exists:
        target.write_bytes(b"old")
    with open_atomically(link) as file:
        file.write(b"new")
    assert link.is_symlink()
    assert target.read_bytes() == b"new"
    (tmp_path / "runs/.file.0123abcd.part").touch()
    remove_temporary_files(link)
    assert list(target.parent.iterdir()) == [target]


def test_open_atomically_writes_to_named_pipe(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    with os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        with open_atomically(path) as file:
            file.write(b"new")
        assert reader.read() == b"new"
        assert path.is_fifo()


@pytest.mark.parametrize("content", ["é\r\n", "é\r\n".encode()])
def test_write_atomically_writes_bytes_and_utf8_text(content, tmp_path):
    write_atomically(path := tmp_path / "new/file", content)
    assert path.read_bytes() == b"\xc3\xa9\r\n"
