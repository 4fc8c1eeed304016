"""Load the built-in assignments, and load and validate those in a teacher's directory."""

import ast
import io
import os
import re
from collections.abc import Callable, Iterable
from contextlib import chdir, redirect_stdout
from itertools import chain
from pathlib import Path
from typing import Any

from nbformat import NotebookNode

from somrl.common.settings import format_unknown_name
from somrl.course.exercise import Exercise, Outcome
from somrl.course.exercises import ASSIGNMENTS
from somrl.course.notebook_generator import (
    PACKAGE_DIRECTORY,
    SOLUTION,
    Assignment,
    find_demo_cells,
    parse_notebook,
    read_notebook,
)
from somrl.course.self_check import make_exercise
from somrl.course.statements import Statement, is_check

type Assignments = dict[str, Assignment]  # by name


def load_assignments(directory: Path | None = None) -> Assignments:
    """Return the built-in assignments and those in `directory`, whose code is run.

    An assignment in `directory` replaces the built-in one of the same name.
    """
    assignments = {}
    for name, exercises in ASSIGNMENTS.items():
        source = read_notebook(PACKAGE_DIRECTORY / "assignments" / f"{name}.md")
        assignments[name] = Assignment(name, source, exercises)
    return assignments | (_load_directory(directory) if directory else {})


def find_assignment(assignments: Assignments, query: str) -> Assignment:
    """Return the assignment whose name, file name or number is `query`."""
    key = query.lower().removesuffix(".ipynb")
    matches = [name for name in assignments if key in (name.lower(), name.partition("_")[0])]
    if len(matches) > 1:
        raise ValueError(f"assignment {query} matches {' and '.join(matches)}: give the full name")
    if not matches:
        raise ValueError(format_unknown_name("assignment", query, assignments))
    return assignments[matches[0]]


def _load_directory(directory: Path) -> Assignments:
    assignments: Assignments = {}
    for path in sorted(directory.iterdir()):
        if path.suffix.lower() not in (".ipynb", ".md") or path.name.startswith("."):
            continue
        name = path.stem.removesuffix("_solution")
        try:
            source = read_notebook(path)
            if path.suffix.lower() == ".md" and not parse_notebook(source):
                continue  # Markdown without code, such as a README
            if name in assignments:
                raise ValueError(f"another file also defines the assignment {name}")
            with chdir(directory):
                assignments[name] = _make_assignment(name, source)
        except Exception as error:
            prefix = "" if type(error) is ValueError else f"{type(error).__name__}: "
            raise ValueError(f"{path}: {prefix}{error}") from None
    if not assignments:
        raise FileNotFoundError(f"{directory} contains no assignments (.ipynb or .md)")
    return assignments


def _make_assignment(name: str, source: NotebookNode) -> Assignment:
    """Reject a notebook that would reveal an answer or fail a correct one."""
    for number, cell in enumerate(source.cells, 1):
        begin_count = len(re.findall("BEGIN[ _]+SOLUTION", cell.source, re.I))
        end_count = len(re.findall("END[ _]+SOLUTION", cell.source, re.I))
        if not begin_count == end_count == len(SOLUTION.findall(cell.source)):
            raise ValueError(
                f"in cell {number}, BEGIN SOLUTION and END SOLUTION must come in pairs, "
                "each as a comment on a line of its own"
            )
    statements = parse_notebook(source)
    for statement in statements:
        if _find_private_cases(statement) and not re.match(r"check\(\w+,", statement.code):
            raise ValueError(
                f"in cell {statement.cell}, `check(name, ...)` must be a top-level statement"
            )
    first_run = _collect_exercises(source)
    if not first_run:
        raise ValueError("it has no exercise: follow each solution with a call of `check`")
    # The second run detects solutions and cases that are not deterministic.
    for (exercise, _), (_, outcomes) in zip(first_run, _collect_exercises(source), strict=True):
        _validate_solution(exercise, outcomes)
    assignment = Assignment(name, source, [exercise for exercise, _ in first_run], is_custom=True)
    _validate_handout(assignment, statements)
    return assignment


def _validate_handout(assignment: Assignment, source_statements: list[Statement]) -> None:
    handout = assignment.handout_statements
    solutions = {statement.code for statement in source_statements if statement.is_function}
    for name in assignment.exercise_names:
        if assignment.exercise_names.count(name) > 1:
            raise ValueError(f"{name} is checked twice: give all its cases in one call")
        if any(name in statement.names and statement.code in solutions for statement in handout):
            raise ValueError(
                f"the handout would contain the answer to {name}: "
                "put it between # BEGIN SOLUTION and # END SOLUTION"
            )
    defined = {name for statement in handout if not statement.is_import for name in statement.names}
    private = _find_used_names(chain.from_iterable(map(_find_private_cases, source_statements)))
    if exposed := (private & defined) - _find_used_names(statement.node for statement in handout):
        raise ValueError(
            f"students would see {min(exposed)}: write private cases inside the call of `check`"
        )


def _find_private_cases(statement: Statement) -> list[ast.expr]:
    calls = (node for node in ast.walk(statement.node) if isinstance(node, ast.Call))
    checks = (call for call in calls if ast.unparse(call.func).endswith("check"))
    return [node.value for call in checks for node in call.keywords if node.arg == "private"]


def _find_used_names(trees: Iterable[ast.AST]) -> set[str]:
    names = (node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Name))
    return {name.id for name in names if isinstance(name.ctx, ast.Load)}


def _collect_exercises(source: NotebookNode) -> list[tuple[Exercise, list[Outcome]]]:
    """Run the notebook up to its last `check`. Return each exercise and its solution's outcomes."""
    solutions = []

    def record_check(function: Callable[..., Any], *cases: Any, **settings: Any) -> None:
        solutions.append((make_exercise(function, *cases, **settings), function))

    os.environ.setdefault("MPLBACKEND", "Agg")  # otherwise a figure opens a window and blocks
    statements, demo_cells = parse_notebook(source), find_demo_cells(source)
    last_cell = max((cell for cell, node, *_ in statements if is_check(node)), default=0)
    namespace: dict[str, Any] = {"__name__": "__main__"}
    for cell, node, code, _ in statements:
        if cell > last_cell or code.startswith("get_ipython()"):
            continue
        try:
            with redirect_stdout(io.StringIO()):
                if is_check(node):
                    exec(code, namespace | {"check": record_check})
                elif cell not in demo_cells:
                    exec(code, namespace)
        except Exception as error:
            raise ValueError(f"cell {cell} raised {type(error).__name__}: {error}") from None
    return [(exercise, exercise.run_cases(function)) for exercise, function in solutions]


def _validate_solution(exercise: Exercise, outcomes: list[Outcome]) -> None:
    for number, outcome in enumerate(exercise.expected, 1):
        if isinstance(outcome, str):
            raise ValueError(f"{exercise.name} returns no numbers in case {number}: {outcome}")
    if feedback := exercise.get_feedback(outcomes, show_case=False):
        raise ValueError(
            f"the solution of {exercise.name} fails its own check: {feedback} "
            "A changed exercise needs `cases`, and random ones need a seed."
        )
