"""Generate the student's notebook and the teacher's from one source."""

import ast
import re
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from pprint import pformat
from textwrap import indent

import jupytext
import nbformat
from nbformat import NotebookNode

from somrl.common.atomic_files import write_atomically
from somrl.course.exercise import Exercise
from somrl.course.statements import Statement, is_check, parse_cell

PACKAGE_DIRECTORY = Path(__file__).parent
READING_DIRECTORY = PACKAGE_DIRECTORY / "reading"  # a wheel's copy of notebooks/
if not READING_DIRECTORY.is_dir():
    READING_DIRECTORY = PACKAGE_DIRECTORY.parents[1] / "notebooks"
# A marker is a Python comment or an HTML comment.
MARKER = r"^([ \t]*)(?:#+|<!--)[ \t]*{}[ _]+SOLUTION[^\n]*"
SOLUTION = re.compile(f"{MARKER.format('BEGIN')}.*?{MARKER.format('END')}", re.M | re.S | re.I)
STUB = r"\1raise NotImplementedError  # your code here"
ANSWER_PLACEHOLDER = "*Your answer.*"
KERNEL_SPEC = {"name": "python3", "display_name": "Python 3", "language": "python"}


@dataclass(frozen=True)
class Assignment:
    """A teacher's notebook and the exercises in it."""

    name: str
    source: NotebookNode
    exercises: list[Exercise]
    is_custom: bool = False  # loaded from a teacher's directory

    @property
    def exercise_names(self) -> list[str]:
        return [exercise.name for exercise in self.exercises]

    @cached_property
    def handout(self) -> NotebookNode:
        """The student's notebook, without solutions or private cases."""
        notebook = deepcopy(self.source)
        if self.is_custom:  # so that grading can detect a missing --from
            notebook.metadata["somrl"] = {"own": self.name}
        for cell in notebook.cells:
            if cell.cell_type == "code":
                cell.source = self._rewrite_checks(SOLUTION.sub(STUB, cell.source))
            else:
                cell.source = SOLUTION.sub(ANSWER_PLACEHOLDER, cell.source)
        return notebook

    @cached_property
    def questions(self) -> list[str]:
        """The written questions: each text cell with a solution, or else the cell before it."""
        texts = [SOLUTION.sub("", cell.source).strip() for cell in self.source.cells]
        return [
            texts[index] or texts[index - 1]
            for index, cell in enumerate(self.source.cells)
            if cell.cell_type != "code" and SOLUTION.search(cell.source)
        ]

    @cached_property
    def handout_statements(self) -> list[Statement]:
        return parse_notebook(self.handout)

    def _rewrite_checks(self, source: str) -> str:
        """Remove the private cases from each `check`, and add the expected values of the others."""
        lines = source.split("\n")
        # Magics are blanked, not translated, so that every line keeps its number.
        python = re.sub(r"^[%!].*", "", source, flags=re.M)
        for node in reversed(ast.parse(python).body if "check" in source else []):
            match node:
                case ast.Expr(ast.Call(args=[ast.Name(name), *_]) as call) if is_check(node):
                    public_call = self._format_check(name, call, python)
                    lines[node.lineno - 1 : node.end_lineno] = [public_call]
        return "\n".join(lines)

    def _format_check(self, name: str, call: ast.Call, source: str) -> str:
        nodes = [*call.args[1:], *(node for node in call.keywords if node.arg != "private")]
        if not nodes:
            return f"check({name})"
        exercise = self.exercises[self.exercise_names.index(name)]
        outcomes = exercise.remove_private_cases().expected
        expected = pformat(outcomes, width=80, compact=True)
        arguments = [name, *(ast.get_source_segment(source, node) for node in nodes)]
        arguments.append(f"expected={indent(expected, ' ' * 13).lstrip()}")
        imports = "from numpy import inf, nan\n" if re.search("inf|nan", expected) else ""
        return "".join([imports, "check(\n", *(f"    {text},\n" for text in arguments), ")"])


def read_notebook(path: Path) -> NotebookNode:
    """Read a notebook without its outputs, which could reveal answers, or its author's metadata."""
    notebook = jupytext.reads(path.read_text("utf-8-sig"), path.suffix.lower()[1:])
    notebook.metadata = {"kernelspec": KERNEL_SPEC}
    for cell in notebook.cells:
        cell.source = cell.source.replace("\r\n", "\n")
        if cell.cell_type == "code":
            cell.update(outputs=[], execution_count=None)
    return notebook


def parse_notebook(notebook: NotebookNode) -> list[Statement]:
    """Return the statements of all code cells."""
    statements = []
    for number, cell in enumerate(notebook.cells, 1):
        if cell.cell_type == "code":
            statements += parse_cell(number, cell.source)
    return statements


def find_demo_cells(notebook: NotebookNode) -> set[int]:
    """Return the numbers, counted from 1, of the cells with the tag `demo`."""
    cells = enumerate(notebook.cells, 1)
    return {number for number, cell in cells if "demo" in cell.metadata.get("tags", [])}


def write_notebooks(
    directory: Path, assignments: list[Assignment], solutions: bool = False
) -> Iterator[tuple[Path, bool]]:
    """Write the notebooks that `directory` lacks. Yield each path and whether it was written."""
    if directory.is_file():
        raise NotADirectoryError(f"{directory} is a file: expected a directory for the notebooks")
    if solutions:
        notebooks = {f"{one.name}_solution": nbformat.writes(one.source) for one in assignments}
    else:
        notebooks = {one.name: nbformat.writes(one.handout) for one in assignments}
        paths = sorted(path for path in READING_DIRECTORY.iterdir() if path.suffix == ".ipynb")
        notebooks |= {f"reading/{path.stem}": path.read_text("utf-8") for path in paths}
    for name, notebook in notebooks.items():
        path = directory / f"{name}.ipynb"
        if is_new := not path.exists():
            write_atomically(path, notebook)
        yield path, is_new
