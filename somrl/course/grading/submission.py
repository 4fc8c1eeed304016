"""Parse a student's notebook into the statements to run, repairing common editing errors."""

import ast
import json
import re
from copy import copy
from dataclasses import dataclass, field
from difflib import get_close_matches
from itertools import groupby
from operator import attrgetter

from somrl.course.assignment_loader import Assignments
from somrl.course.grading.written_answers import Cell, find_written_answers
from somrl.course.notebook_generator import Assignment, find_demo_cells
from somrl.course.statements import (
    PARSE_ERRORS,
    Statement,
    extract_definitions,
    is_check,
    make_statement,
    parse_cell,
)

MAX_CODE_LENGTH = 200_000  # characters
MIN_SIMILARITY = 0.8  # for a function's name to count as a misspelling of an exercise's

type Cells = dict[int, str]  # source text by cell number, counted from 1


@dataclass
class Submission:
    """A parsed notebook."""

    assignment: Assignment
    statements: list[Statement]
    remarks: list[str] = field(default_factory=list)  # repairs and warnings, for the teacher
    errors: list[str] = field(default_factory=list)  # of code cells that are not valid Python
    written_answers: list[str | None] = field(default_factory=list)

    def find_bindings(self, name: str) -> list[Statement]:
        """Return the statements that bind `name`."""
        return [statement for statement in self.statements if name in statement.names]


def parse_submission(
    content: bytes, assignments: Assignments, requested: Assignment | None = None
) -> Submission:
    """Parse an .ipynb file as the `requested` assignment, or else as the one that it fits best.

    Raises:
        ValueError: If the file cannot be graded.
    """
    all_cells, custom_name = _read_cells(content)
    code_cells, text_cells = _select_code(all_cells)
    cells = dict(sorted((code_cells | text_cells).items()))
    # Function names survive renaming the file and pasting into a new notebook. A tie goes to the
    # later assignment, because it may reuse earlier answers.
    detected = max(
        reversed(assignments.values()),
        key=lambda assignment: (_count_answers(cells, assignment), assignment.name == custom_name),
    )
    submission = Submission(requested or detected, [])
    answer_count = _count_answers(cells, submission.assignment)
    max_answer_count = _count_answers(cells, detected)
    if custom_name and not (max_answer_count and detected.is_custom):
        raise ValueError(f"it is the custom assignment {custom_name:.80}: pass --from DIR")
    if not max_answer_count:
        raise ValueError("it defines no function that an assignment asks for")
    if answer_count < max_answer_count:
        mismatch = f"it looks like {detected.name}, not {submission.assignment.name}"
        if not answer_count:
            raise ValueError(mismatch)
        submission.remarks.append(mismatch)

    submission.written_answers = find_written_answers(all_cells, submission.assignment)
    _add_code_cells(submission, code_cells)
    stubs = _remove_stubs(submission)
    _add_text_cells(submission, text_cells)
    _restore_imports(submission)
    names = submission.assignment.exercise_names
    for name in names:
        _select_answer(submission, name, [stub for stub in stubs if name in stub.names], cells)
    # After the last answer come the student's experiments, which may be slow.
    answer_cells = (answer.cell for name in names for answer in submission.find_bindings(name))
    last_cell = max(answer_cells, default=0)
    submission.statements = [
        statement
        for statement in sorted(submission.statements, key=attrgetter("cell"))
        if statement.cell <= last_cell or statement.is_definition
    ]
    return submission


def _read_cells(content: bytes) -> tuple[list[Cell], str]:
    """Return the cells, and the name of the custom assignment that the notebook is, if any."""
    try:
        notebook = json.loads(content)  # nbformat would reject harmless schema violations
        cells = [
            Cell(cell["cell_type"] == "code", "".join(cell["source"]).replace("\r\n", "\n"))
            for cell in notebook["cells"]
        ]
        return cells, str(notebook.get("metadata", {}).get("somrl", {}).get("own", ""))
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError(f"corrupt, or not a notebook: {type(error).__name__}: {error}") from None


def _select_code(cells: list[Cell]) -> tuple[Cells, Cells]:
    """Return the code cells, and the text cells that contain code."""
    code_cells: Cells = {}
    text_cells: Cells = {}
    for number, (is_code, source) in enumerate(cells, 1):
        if is_code:
            code_cells[number] = source
        elif len(source) < MAX_CODE_LENGTH and re.search(r"\b(def|lambda|import)\b", source):
            text_cells[number] = source
    if sum(map(len, (code_cells | text_cells).values())) > MAX_CODE_LENGTH:
        raise ValueError(f"more than {MAX_CODE_LENGTH:,} characters of code")
    return code_cells, text_cells


def _find_defining_cells(cells: Cells, name: str) -> list[int]:
    """Return the cells that appear to define `name`, whether or not they are valid Python."""
    definition = re.compile(rf"\bdef +{name}\b|\b{name} *= *\(?lambda\b")
    return [number for number, source in cells.items() if definition.search(source)]


def _count_answers(cells: Cells, assignment: Assignment) -> int:
    return sum(bool(_find_defining_cells(cells, name)) for name in assignment.exercise_names)


def _add_code_cells(submission: Submission, cells: Cells) -> None:
    """Add their statements, except calls of `check` and the handout's unedited demo cells."""
    demo_cells = find_demo_cells(submission.assignment.handout)
    handout = groupby(submission.assignment.handout_statements, attrgetter("cell"))
    demos = [[line.code for line in lines] for number, lines in handout if number in demo_cells]
    for number, source in cells.items():
        try:
            statements = parse_cell(number, source)
        except PARSE_ERRORS as error:
            submission.errors.append(f"cell {number} is not valid Python: {error}")
            statements = extract_definitions(number, source)
        if [statement.code for statement in statements] not in demos:
            submission.statements += (line for line in statements if not is_check(line.node))


def _is_placeholder(node: ast.stmt) -> bool:
    return isinstance(node, ast.Raise) and bool(
        re.fullmatch(r"raise NotImplementedError(\(\))?", ast.unparse(node))
    )


def _is_stub(statement: Statement, assignment: Assignment) -> bool:
    node = statement.node
    if not isinstance(node, ast.FunctionDef) or node.name not in assignment.exercise_names:
        return False
    return any(statement.code == given.code for given in assignment.handout_statements) or all(
        _is_placeholder(line)
        or isinstance(line, ast.Pass)
        or (isinstance(line, ast.Expr) and isinstance(line.value, ast.Constant))
        for line in node.body
    )


def _remove_stubs(submission: Submission) -> list[Statement]:
    statements = submission.statements
    stubs = [statement for statement in statements if _is_stub(statement, submission.assignment)]
    submission.statements = [statement for statement in statements if statement not in stubs]
    return stubs


def _add_text_cells(submission: Submission, cells: Cells) -> None:
    """Add code that was turned into Markdown by accident, unless a code cell binds its names."""
    bound_names = {name for statement in submission.statements for name in statement.names}
    for number, source in cells.items():
        try:
            statements = parse_cell(number, source)
        except PARSE_ERRORS:
            statements = extract_definitions(number, source)
        statements = [
            statement
            for statement in statements
            if statement.names - bound_names and not _is_stub(statement, submission.assignment)
        ]
        if any(statement.is_function or statement.is_import for statement in statements):
            submission.statements += statements
            names = ", ".join(name for statement in statements for name in sorted(statement.names))
            submission.remarks.append(f"cell {number} is text, but was run for {names:.200}")


def _restore_imports(submission: Submission) -> None:
    """Restore deleted imports, which a student does not notice until the kernel restarts."""
    code = "\n".join(statement.code for statement in submission.statements)
    for statement in submission.assignment.handout_statements:
        unbound = (name for name in statement.names if not submission.find_bindings(name))
        if statement.is_import and any(re.search(rf"\b{name}\.", code) for name in unbound):
            submission.statements.append(statement._replace(cell=0))
            submission.remarks.append(f"`{statement.code}` is missing, and was restored")


def _select_answer(submission: Submission, name: str, stubs: list[Statement], cells: Cells) -> None:
    """Decide which statement answers exercise `name`, and add remarks on the other candidates."""
    statements, add_remark = submission.statements, submission.remarks.append
    answers = submission.find_bindings(name)
    if not answers and (misspelling := _find_misspelling(submission, name)):
        cell = submission.find_bindings(misspelling)[-1].cell
        statements += parse_cell(cell, f"{name} = {misspelling}")
        add_remark(f"{misspelling} in cell {cell} was graded as {name}")
    elif not answers:
        statements += stubs
    elif stubs and stubs[-1].cell >= answers[-1].cell:
        add_remark(f"the blank {name} in cell {stubs[-1].cell} was ignored")

    functions = sorted((answer for answer in answers if answer.is_function), key=attrgetter("cell"))
    if len({function.code for function in functions}) > 1:
        numbers = ", ".join(str(function.cell) for function in functions)
        add_remark(f"{name} is defined in cells {numbers:.80}, and the last was graded")
    for last in functions[-1:]:
        if isinstance(last.node, ast.FunctionDef) and any(map(_is_placeholder, last.node.body)):
            node = copy(last.node)
            node.body = [line for line in node.body if not _is_placeholder(line)]
            statements[statements.index(last)] = make_statement(last.cell, node)
            add_remark(f"the `raise NotImplementedError` left in {name} was ignored")
    if any(answer.is_import and "somrl.course" in answer.code for answer in answers):
        add_remark(f"{name} is imported from somrl's reference solutions")

    parsed_cells = {statement.cell for statement in [*answers, *stubs]}
    for cell in sorted({*_find_defining_cells(cells, name)} - parsed_cells)[:2]:
        add_remark(f"{name} in cell {cell} was not graded: it is text, a comment or invalid Python")


def _find_misspelling(submission: Submission, name: str) -> str | None:
    functions = (statement for statement in submission.statements if statement.is_function)
    names = (other for function in functions for other in function.names)
    exercise_names = submission.assignment.exercise_names
    candidates = {other.lower(): other for other in names if other not in exercise_names}
    matches = get_close_matches(name.lower(), candidates, 1, MIN_SIMILARITY)
    return candidates[matches[0]] if matches else None
