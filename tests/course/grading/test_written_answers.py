from dataclasses import replace

import pytest
from nbformat.v4 import new_markdown_cell, new_notebook

from somrl.course.grading.written_answers import MAX_LENGTH, Cell, find_written_answers

SOLUTION = "<!-- BEGIN SOLUTION -->\nBecause.\n<!-- END SOLUTION -->"


def get_cells(assignment):
    return [Cell(cell.cell_type == "code", cell.source) for cell in assignment.handout.cells]


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        (lambda text: [text], ""),
        (lambda text: [text.replace("*Your answer.*", "Mine.\n\nMore.")], "Mine.\n\nMore."),
        (lambda text: [text.replace("Your answer.", "Mine")], "*Mine*"),
        (lambda text: [f"{text} Mine."], "Mine."),
        (lambda text: [text, "Mine.", "", "More."], "Mine.\n\n\n\nMore."),
        (lambda text: ["Mine."], "Mine."),
        (lambda text: [text, "x" * 10**5], "x" * MAX_LENGTH + " [continued in the notebook]"),
        (lambda text: [], None),
    ],
    ids=["blank", "replaced", "italic", "appended", "new cells", "overwritten", "long", "deleted"],
)
def test_answer_is_found_without_question(assignments, edit, expected):
    for assignment in assignments.values():
        *cells, question = get_cells(assignment)
        cells += [Cell(False, text) for text in edit(question.source)]
        assert find_written_answers(cells, assignment) == [expected]


def test_answers_are_assigned_to_their_questions(assignments):
    texts = [
        f"Why is it ordered?\n{SOLUTION}",
        "Part two.",
        "Why is it slow?",
        SOLUTION,
        "The end.",
    ]
    source = new_notebook(cells=list(map(new_markdown_cell, texts)))
    assignment = replace(assignments["1_online_rule"], source=source)
    cells = [
        Cell(False, cell.source.replace("*Your answer.*", f"Answer {index}"))
        for index, cell in enumerate(get_cells(assignment))
    ]
    assert find_written_answers(cells, assignment) == ["Answer 0", "Answer 3"]
