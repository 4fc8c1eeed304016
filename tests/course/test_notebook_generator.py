import tomllib
from pathlib import Path

import nbformat
import pytest
from typer.testing import CliRunner

from somrl.cli import app
from somrl.course.assignment_loader import load_assignments
from somrl.course.exercises import ASSIGNMENTS

ROOT = Path(__file__).parents[2]


def run_course(*arguments):
    return CliRunner().invoke(app, ["course", *map(str, arguments)])


@pytest.mark.parametrize("name", ASSIGNMENTS)
def test_handout_differs_only_in_solutions(name):
    handout, solution = (assignment := load_assignments()[name]).handout, assignment.source
    nbformat.validate(handout)
    pairs = [(a.source, b.source) for a, b in zip(handout.cells, solution.cells, strict=True)]
    *exercises, question = [student for student, teacher in pairs if student != teacher]
    for source, exercise in zip(exercises, ASSIGNMENTS[name], strict=True):
        signature, _, body = source.splitlines()
        assert signature.startswith(f"def {exercise.name}(")
        assert body == "    raise NotImplementedError  # your code here"
        assert (f"check({exercise.name})",) * 2 in pairs
    assert question.endswith("\n*Your answer.*")
    assert "SOLUTION" not in str(handout)


def test_course_writes_reading_notebooks(tmp_path):
    run_course(tmp_path)
    written, originals = (
        sorted(directory.glob("*.ipynb"))
        for directory in (tmp_path / "reading", ROOT / "notebooks")
    )
    assert originals
    assert [path.name for path in written] == [path.name for path in originals]
    for pair in zip(written, originals, strict=True):
        actual, expected = (nbformat.read(path, 4) for path in pair)
        assert actual.cells == expected.cells


def test_wheel_includes_reading_notebooks():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
    wheel = settings["tool"]["hatch"]["build"]["targets"]["wheel"]
    assert wheel["force-include"]["notebooks"] == "somrl/course/reading"


def test_course_never_overwrites_files(tmp_path):
    directory = tmp_path / "première année"
    assert "kept" not in run_course(directory).output
    edited, deleted, *_ = sorted(directory.iterdir())
    edited.write_text("my work")
    deleted.unlink()
    assert run_course(directory).output.splitlines()[:2] == [f"kept  {edited}", f"wrote {deleted}"]
    assert run_course(directory, "--solutions").output.count("wrote") == len(ASSIGNMENTS)
    assert edited.read_text() == "my work"
    assert "is a file" in str(run_course(edited).exception)


@pytest.mark.parametrize("command", ["course", "grade"])
def test_missing_extra_is_named(command, tmp_path, monkeypatch):
    monkeypatch.setattr("somrl.common.optional_dependencies.find_spec", lambda module: None)
    assert "[notebooks]" in str(CliRunner().invoke(app, [command, str(tmp_path)]).exception)
