"""envs/scanner/in_irsim.py."""

import runpy

import pytest
from scan_fixtures import EXAMPLE_DIRECTORY


def test_exported_controller_arrives_in_irsim(monkeypatch):
    pytest.importorskip("irsim")
    monkeypatch.syspath_prepend(EXAMPLE_DIRECTORY)
    main = runpy.run_path(str(EXAMPLE_DIRECTORY / "in_irsim.py"))["main"]
    assert main(steps=100_000, headless=True) == "arrived"
