"""Find a student's answers to the written questions, which the teacher grades."""

import re
from itertools import pairwise, takewhile
from typing import NamedTuple

from somrl.course.notebook_generator import ANSWER_PLACEHOLDER, Assignment

MAX_LENGTH = 30_000  # characters; a cell in Excel holds 32,767
MIN_OVERLAP = 0.5  # the share of a question's word pairs by which its cell is recognised


class Cell(NamedTuple):
    """A cell of a student's notebook."""

    is_code: bool
    source: str


def find_written_answers(cells: list[Cell], assignment: Assignment) -> list[str | None]:
    """Return the text added to each question's cell and after it, or None if that cell is missing.

    Questions are recognised by their words, because cell numbers and ids do not survive editing.
    """
    starts = [_find_question(cells, question) for question in assignment.questions]
    given = {cell.source.strip() for cell in assignment.handout.cells} - {ANSWER_PLACEHOLDER, ""}
    definition = re.compile(rf"\bdef +(?:{'|'.join(assignment.exercise_names)})\b")

    def is_added(index: int) -> bool:
        source = cells[index].source
        return not (index in starts or source.strip() in given or definition.search(source))

    answers: list[str | None] = []
    for question, start in zip(assignment.questions, starts, strict=True):
        if start is not None:
            indices = [start, *takewhile(is_added, range(start + 1, len(cells)))]
        elif question in assignment.handout.cells[-1].source:  # the answer may have replaced it
            last = takewhile(
                lambda i: is_added(i) and not cells[i].is_code, range(len(cells))[::-1]
            )
            indices = sorted(last)
        else:
            indices = []
        text = "\n\n".join(cells[index].source for index in indices)
        for line in [*question.splitlines(), ANSWER_PLACEHOLDER]:
            text = text.replace(line.strip(), "", 1)
        text = text.strip()
        if len(text) > MAX_LENGTH:
            text = f"{text[:MAX_LENGTH]} [continued in the notebook]"
        answers.append(text if indices else None)
    return answers


def _find_question(cells: list[Cell], question: str) -> int | None:
    pairs = _collect_word_pairs(question)
    overlaps = [len(pairs & _collect_word_pairs(cell.source)) for cell in cells]
    best = max(overlaps, default=0)
    return overlaps.index(best) if best > MIN_OVERLAP * len(pairs) else None


def _collect_word_pairs(text: str) -> set[tuple[str, str]]:
    return set(pairwise(["", *re.findall(r"\w+", text[:MAX_LENGTH])]))
