"""The figures with which a distilled policy was confirmed."""

from dataclasses import dataclass


@dataclass(frozen=True)
class DistillationReport:
    """The student and the teacher, on the same fresh episodes. Print it for a summary.

    Attributes:
        keeps_return: Whether the student passed the comparison.
        student_return: The student's mean return.
        teacher_return: The teacher's mean return.
        random_return: The mean return of random play, on other episodes.
        score: The student's return on a scale from 0 for random play to 1 for the teacher, or
            None if the teacher is no better than random play.
        student_success_rate: The fraction of its episodes that ended with `info["is_success"]`
            set, or None if the environment has no such key.
        teacher_success_rate: The same for the teacher.
        episodes: The number of episodes that each of the two played.
        shape: The rows and columns of the map.
        flash_bytes: The estimated flash memory that the C export needs, or None if `export` would
            refuse a header.
        steps: The number of environment steps in the whole distillation.
    """

    keeps_return: bool
    student_return: float
    teacher_return: float
    random_return: float
    score: float | None
    student_success_rate: float | None
    teacher_success_rate: float | None
    episodes: int
    shape: tuple[int, int]
    flash_bytes: int | None
    steps: int

    def __str__(self) -> str:
        verb = "keeps" if self.keeps_return else "does not keep"
        text = (
            f"{_describe_map(self.shape, self.flash_bytes)} {verb} the teacher's return: "
            f"student {self.student_return:.5g}, teacher "
            f"{self.teacher_return:.5g} over {self.episodes:,} fresh episodes"
        )
        if self.score is not None:
            text += f", score {self.score:.3f} (random play: {self.random_return:.5g})"
        if self.student_success_rate is not None:
            text += (
                f"; success: student {self.student_success_rate:.1%}, "
                f"teacher {self.teacher_success_rate:.1%}"
            )
        return text


@dataclass(frozen=True)
class ImitationReport:
    """A student that was distilled with no environment. Print it for a summary.

    Attributes:
        agreement: The fraction of the states in which it takes the teacher's action. A continuous
            action counts if it is within 5% of the range in every dimension.
        states: The number of those states, which the fit did not use.
        shape: The rows and columns of the map.
        flash_bytes: As in `DistillationReport`.
    """

    agreement: float
    states: int
    shape: tuple[int, int]
    flash_bytes: int | None

    def __str__(self) -> str:
        return (
            f"{_describe_map(self.shape, self.flash_bytes)} takes the teacher's action in "
            f"{self.agreement:.1%} of {self.states:,} held-out states. Its return was not measured"
        )


def _describe_map(shape: tuple[int, int], flash_bytes: int | None) -> str:
    size = f" (about {flash_bytes:,} bytes of flash)" if flash_bytes else ""
    return f"The {shape[0]} x {shape[1]} map{size}"
