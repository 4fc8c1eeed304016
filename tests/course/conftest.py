import csv
import io
import json
import shutil
import zipfile
from copy import deepcopy
from pathlib import Path

import pytest
from nbformat.v4 import new_code_cell, new_notebook

from somrl.course.assignment_loader import load_assignments
from somrl.course.grading.grader import GradingResult


@pytest.fixture(scope="session")
def assignments():
    return load_assignments()


@pytest.fixture
def get_solution_cells(assignments):
    """Return an assignment's solution cells, with each (old, new) edit applied."""

    def get_cells(assignment, *edits):
        cells = deepcopy(assignments[assignment].source.cells)
        for old, new in edits:
            assert any(old in cell.source for cell in cells)
            for cell in cells:
                cell.source = cell.source.replace(old, new)
        return cells

    return get_cells


@pytest.fixture
def make_notebook():
    """Return the bytes of a notebook with these cells. A string is a code cell."""

    def serialise_cells(*cells, encoding="utf-8"):
        notebook = new_notebook()
        notebook.cells = [new_code_cell(cell) if isinstance(cell, str) else cell for cell in cells]
        for index, cell in enumerate(notebook.cells):
            cell.id = f"cell-{index}"  # nbformat's random IDs would change the bytes in each run
        return json.dumps(notebook, ensure_ascii=False).encode(encoding)

    return serialise_cells


@pytest.fixture
def make_zip():
    def compress_files(files):
        with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
            for name, data in files.items():  # `ZipInfo` has a constant timestamp
                archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
        return content.getvalue()

    return compress_files


@pytest.fixture
def answer_notebook(make_notebook):
    return make_notebook("def winner(prototypes, x): return 0")


@pytest.fixture
def mock_grading(monkeypatch):
    """Run no code: `NAME_feedback = TEXT` in a notebook fails that exercise. The others pass."""

    def grade_submission(submission, *_):
        def get_feedback(name):
            bindings = submission.find_bindings(f"{name}_feedback")
            return bindings[0].node.value.value if bindings else None

        names = submission.assignment.exercise_names
        return GradingResult({name: get_feedback(name) for name in names})

    monkeypatch.setattr("somrl.course.grading.gradebook.grade_submission", grade_submission)
    monkeypatch.setattr("somrl.cli.grade.make_sandbox_command", lambda paths: [])


@pytest.fixture
def run_grade(cli):
    """Write `files`, run `somrl grade`, and return the rows of its CSV."""

    def grade_files(arguments, files=None):
        for name, content in (files or {}).items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_bytes(content)
        options = "" if shutil.which("bwrap") else "--no-sandbox"
        code, _, errors = cli(f"grade {arguments} --timeout 300 {options}")
        grade_files.warnings = errors
        assert code == 0, errors
        with Path("marks.csv").open(encoding="utf-8-sig", newline="") as file:
            rows = list(csv.DictReader(file))
        Path("marks.csv").unlink()
        return rows

    return grade_files
