"""Grade one notebook. The student's process computes values, and this process compares them."""

from dataclasses import dataclass, field

from somrl.course.exercise import PRIVATE_FAILURE, Exercise
from somrl.course.grading.student_process import ProcessError, StudentProcess, start_process
from somrl.course.grading.submission import Submission

MAX_CRASHES = 4  # timeouts and exits in a notebook's statements, after which it is abandoned
MAX_FEEDBACK_LENGTH = 3_000  # characters
UNCHECKED = "not checked, as the notebook repeatedly timed out or crashed"

type Feedback = dict[str, str | None]  # by exercise name; None if the answer is correct


@dataclass
class GradingResult:
    """The feedback for each exercise, the notebook's exceptions, and its timeouts and exits."""

    feedback: Feedback = field(default_factory=dict)
    errors: list[str] = field(default_factory=list)
    crashes: list[str] = field(default_factory=list)

    @property
    def grade(self) -> int:
        """The number of correct answers."""
        return sum(text is None for text in self.feedback.values())


def grade_submission(
    submission: Submission, timeout: float, sandbox_command: list[str]
) -> GradingResult:
    """Run a submission and check its answers, with `timeout` CPU seconds for the run and each."""
    grader = _Grader(submission, timeout, sandbox_command)
    exercises = submission.assignment.exercises
    feedback = grader.check_answers([exercise.remove_private_cases() for exercise in exercises])
    # Private cases run in a new process, and none of its text is kept: it could quote them.
    private = [other for other in exercises if other.private_count and not feedback[other.name]]
    for name, text in grader.check_answers(private).items():
        feedback[name] = text and PRIVATE_FAILURE
    return GradingResult(feedback, grader.errors, grader.crashes)


class _Grader:
    def __init__(self, submission: Submission, timeout: float, sandbox_command: list[str]) -> None:
        self.assignment, self.statements = submission.assignment, list(submission.statements)
        self.timeout, self.sandbox_command = timeout, sandbox_command
        self.errors = list(submission.errors)
        self.crashes: list[str] = []

    def check_answers(self, exercises: list[Exercise]) -> Feedback:
        """Check each answer in turn. After a timeout or an exit, a new process takes over."""
        feedback: Feedback = {exercise.name: UNCHECKED for exercise in exercises}
        pending, crash_count = list(exercises), 0
        while pending and crash_count < MAX_CRASHES:
            with start_process(self.sandbox_command) as process:
                if self._run_statements(process):
                    while pending and self._check_answer(process, pending.pop(0), feedback):
                        pass
                elif (crash_count := crash_count + 1) > 1:
                    # Many statements may call one function that never returns.
                    self.statements = [line for line in self.statements if line.is_definition]
        return feedback

    def _run_statements(self, process: StudentProcess) -> bool:
        """Return whether the process is still usable. If not, drop the statement at fault."""
        process.set_timeout(self.timeout)
        names = self.assignment.exercise_names
        for statement in self.statements:
            try:
                if error := process.call_worker("run_code", statement.code, names):
                    self.errors.append(f"cell {statement.cell} raised {error!s:.250}")
            except ProcessError as failure:
                self.crashes.append(f"cell {statement.cell} {failure}")
                self.statements.remove(statement)
                return False
        return True

    def _check_answer(
        self, process: StudentProcess, exercise: Exercise, feedback: Feedback
    ) -> bool:
        """Record the feedback for `exercise`, and return whether the process is still usable."""

        def get_feedback(patched: list[Exercise]) -> str | None:
            references = {other.name: other.reference for other in patched}
            process.set_timeout(self.timeout)
            outcomes = process.call_worker("run_cases", exercise.remove_solution(), references)
            try:
                text = exercise.get_feedback(outcomes)
            except TypeError, ValueError, OverflowError:
                raise ProcessError("sent an invalid reply") from None
            return text and text[:MAX_FEEDBACK_LENGTH]

        # An answer is correct if it passes with the references of the earlier exercises, or with
        # the student's own answers, whose particular behaviour it may rely on. The process never
        # receives the reference of an exercise that it has yet to answer.
        earlier = self.assignment.exercises[: self.assignment.exercise_names.index(exercise.name)]
        text = None
        try:
            text = get_feedback(earlier)
            feedback[exercise.name] = None if text and earlier and not get_feedback([]) else text
        except ProcessError as failure:
            feedback[exercise.name] = text or f"it {failure}"
            self.crashes.append(f"{exercise.name} {failure}")
            return False
        return True
