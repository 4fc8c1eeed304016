"""What is known about one student's file: who sent it, its marks and the remarks about it."""

from dataclasses import dataclass, field
from typing import Any

from somrl.course.grading.grader import GradingResult
from somrl.course.grading.roster import Student
from somrl.course.grading.submission import Submission
from somrl.course.grading.submission_discovery import Sender

MAX_ERRORS = 5  # listed for one notebook


@dataclass
class GradebookEntry:
    """One file of one student, or a student without a submission. A group's members share one."""

    sender: Sender
    path: str = ""
    submission: Submission | None = None  # None if there is nothing to grade
    file_remarks: list[str] = field(default_factory=list)
    class_remarks: list[str] = field(default_factory=list)  # may name other students
    result: GradingResult = field(default_factory=GradingResult)
    student: Student | None = None  # on the roster

    @property
    def owner(self) -> Student | Sender:
        """The student on the roster, or else the sender."""
        return self.student or self.sender._replace(is_late=False)

    @property
    def assignment_name(self) -> str:
        return self.submission.assignment.name if self.submission else ""

    @property
    def public_remarks(self) -> list[str]:
        """The remarks that the student may read."""
        errors = list(dict.fromkeys(self.result.errors))[:MAX_ERRORS]
        return [*self.file_remarks, *dict.fromkeys(self.result.crashes), *errors]

    def to_row(self, exercise_names: list[str], question_count: int) -> dict[str, Any]:
        """Return the CSV row, with a column for each exercise and each written question."""
        feedback = self.result.feedback
        row = {
            "student": self.owner.name,
            "student_id": self.owner.id or self.sender.id,
            "submission": self.path,
            "assignment": self.assignment_name,
            "marks": self.result.grade if feedback else None,
            "out_of": len(feedback) or None,
        }
        answers = dict(enumerate(self.submission.written_answers if self.submission else []))
        texts = {f"written_answer_{i + 1}": answers.get(i) for i in range(question_count)}
        failures = (f"{name}: {text}" for name, text in feedback.items() if text)
        texts["feedback"] = " | ".join(text.partition("\nCase: ")[0] for text in failures)
        texts["remarks"] = " | ".join(self.class_remarks + self.public_remarks)
        reserved_columns = {*row, *texts}
        for name in exercise_names:
            column = f"{name}()" if name in reserved_columns else name
            row[column] = int(not feedback[name]) if name in feedback else None
        return {column: sanitise_text(value) for column, value in (row | texts).items()}


def sanitise_text(value: Any, keep: str = "") -> Any:
    """In a string, replace control characters and lone surrogates by spaces, except `keep`."""
    if not isinstance(value, str):
        return value
    keep += "\u200c\u200d"  # Persian and Indic spelling needs the joiners
    return "".join(char if char.isprintable() or char in keep else " " for char in value)
