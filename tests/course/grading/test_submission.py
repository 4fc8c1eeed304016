"""Which statement counts as a student's answer, and the remarks about it."""

import pytest
from nbformat.v4 import new_markdown_cell, new_raw_cell

from somrl.course.exercises import EXERCISES
from somrl.course.grading.submission import parse_submission

SIGNATURE = "def decayed(start, end, step, steps):"
VALUE = "start * (end / start) ** min(step / steps, 1)"
CORRECT = f"{SIGNATURE}\n    return {VALUE}"
WRONG = f"{SIGNATURE}\n    return start"
PLACEHOLDER = "    raise NotImplementedError  # your code here"
STUB = f'{SIGNATURE}\n    """Returns v(t)."""\n{PLACEHOLDER}'
LAMBDA = f"decayed = lambda start, end, step, steps: {VALUE}"
OTHER_ANSWER = "def winner(prototypes, x): return 0"
NOT_GRADED = "decayed in cell 1 was not graded: it is text, a comment or invalid Python"

# The cells, whether they are correct, and the remarks.
NOTEBOOKS = {
    "lambda": ([LAMBDA], True, []),
    "lambda after the stub": ([STUB, "print(1)", LAMBDA], True, []),
    "lambda after the last def": ([OTHER_ANSWER, LAMBDA], True, []),
    "second name": ([STUB, CORRECT.replace("decayed", "mine"), "decayed = mine"], True, []),
    "constant further down": ([CORRECT.replace(", 1)", ", TOP)"), "TOP = 1"], True, []),
    "timed": ([f"%%time\n{CORRECT}"], True, []),
    "inside a block": (["if True:\n    " + CORRECT.replace("\n", "\n    ")], True, []),
    "stub below": ([CORRECT, STUB], True, ["the blank decayed in cell 2 was ignored"]),
    "stub in the cell": (
        [f"{LAMBDA}\n{STUB}"],
        True,
        ["the blank decayed in cell 1 was ignored"],
    ),
    "raise above the answer": (
        [f"{STUB}\n    return {VALUE}"],
        True,
        ["the `raise NotImplementedError` left in decayed was ignored"],
    ),
    "markdown": ([new_markdown_cell(CORRECT)], True, ["cell 1 is text, but was run for decayed"]),
    "raw": ([STUB, new_raw_cell(LAMBDA)], True, ["cell 2 is text, but was run for decayed"]),
    "fenced": (
        [
            STUB,
            new_markdown_cell(f"My answer:\r\n\r\n```python\r\n{CORRECT}\r\n```\r\nIs it right?"),
        ],
        True,
        ["cell 2 is text, but was run for decayed"],
    ),
    "helper in markdown": (
        [new_markdown_cell("def least(a, b): return min(a, b)"), CORRECT.replace("min", "least")],
        True,
        ["cell 1 is text, but was run for least"],
    ),
    "draft in markdown": ([new_markdown_cell(WRONG), CORRECT], True, [NOT_GRADED]),
    "code outranks text": ([new_markdown_cell(CORRECT), WRONG], False, [NOT_GRADED]),
    "broken markdown": ([new_markdown_cell(CORRECT + " +"), STUB], False, [NOT_GRADED]),
    "commented out": (["# " + CORRECT.replace("\n", "\n# "), STUB], False, [NOT_GRADED]),
    "two answers": (
        [CORRECT, WRONG],
        False,
        ["decayed is defined in cells 1, 2, and the last was graded"],
    ),
    "misspelt": (
        [OTHER_ANSWER, CORRECT.replace("decayed", "Decay")],
        True,
        ["Decay in cell 2 was graded as decayed"],
    ),
    "import deleted": (
        [CORRECT.replace("min", "np.minimum")],
        True,
        ["`import numpy as np` is missing, and was restored"],
    ),
    "beside a syntax error": ([f"{CORRECT}\n\ndef helper(:\n    pass"], True, []),
    "copied from somrl": (
        [STUB, "from somrl.course.exercises.online_rule import decayed"],
        True,
        ["decayed is imported from somrl's reference solutions"],
    ),
}


@pytest.mark.parametrize(("cells", "is_correct", "remarks"), NOTEBOOKS.values(), ids=NOTEBOOKS)
def test_parse_submission_finds_answer_or_adds_remark(
    cells, is_correct, remarks, make_notebook, assignments
):
    submission = parse_submission(make_notebook(*cells), assignments)
    exec("\n".join(statement.code for statement in submission.statements), namespace := {})
    exercise = EXERCISES["decayed"]
    assert (
        exercise.get_feedback(exercise.run_cases(namespace.get("decayed"))) is None
    ) == is_correct
    assert submission.remarks == remarks


def test_unedited_solution_has_no_remarks(make_notebook, assignments):
    for assignment in assignments.values():
        submission = parse_submission(make_notebook(*assignment.source.cells), assignments)
        assert submission.assignment is assignment
        assert not submission.remarks + submission.errors
        assert all(statement.is_definition for statement in submission.statements)


def test_other_assignment_is_rejected_or_flagged(make_notebook, assignments, get_solution_cells):
    first, second = assignments["1_online_rule"], get_solution_cells("2_batch_rule")
    with pytest.raises(ValueError, match="looks like 2_batch_rule, not 1_online_rule"):
        parse_submission(make_notebook(*second), assignments, first)
    flagged = parse_submission(make_notebook(OTHER_ANSWER, *second), assignments, first)
    assert flagged.remarks == ["it looks like 2_batch_rule, not 1_online_rule"]
    assert not parse_submission(
        make_notebook(*get_solution_cells("1_online_rule"), *second), assignments, first
    ).remarks
