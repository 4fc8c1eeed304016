"""An exercise: its test cases, reference solution and known mistakes."""

import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from inspect import signature
from operator import call
from typing import Any

import numpy as np

MAX_VALUES = 1_000  # in one result; the built-in cases need a few dozen
UNANSWERED = "not answered yet"
PRIVATE_FAILURE = "it is wrong in a private case."

type Case = tuple[Any, ...]  # positional arguments
type Outcome = list[Any] | str  # each output as nested lists of numbers, or an error message


@dataclass(frozen=True, eq=False)
class Exercise:
    """A function for students to write, and the cases that test it.

    `run_cases` calls an answer and `get_feedback` compares its outcomes with the expected ones.
    Outcomes are JSON values, so grading can compare them outside the student's process.

    Attributes:
        reference: A correct answer, with the name that the student's must have. Called with
            `mistake=key`, it makes the mistake that `mistakes[key]` describes.
        output_names: A name for each returned value.
        cases: The arguments of each test case.
        mistakes: The feedback for each known mistake.
        probe: `probe(function, *case)` returns the values to compare.
        tolerance: The absolute tolerance of the comparison.
        private_count: The number of cases, at the end of `cases`, that students never see.
    """

    reference: Callable[..., Any]
    output_names: tuple[str, ...]
    cases: list[Case]
    mistakes: dict[str, str] = field(default_factory=dict)
    probe: Callable[..., Any] = call
    tolerance: float = 1e-5
    private_count: int = 0

    @property
    def name(self) -> str:
        return self.reference.__name__

    @cached_property
    def expected(self) -> list[Outcome]:
        return self.run_cases(self.reference)

    @cached_property
    def _mistake_outcomes(self) -> list[list[Outcome]]:
        return [self.run_cases(partial(self.reference, mistake=key)) for key in self.mistakes]

    def remove_private_cases(self) -> Exercise:
        """Return the exercise as students see it."""
        if not self.private_count:
            return self  # with its cached outcomes
        return replace(self, cases=self.cases[: -self.private_count], private_count=0)

    def remove_solution(self) -> Exercise:
        """Return a copy that can run an answer, but holds no reference or expected outcomes."""

        def stub() -> None: ...

        stub.__name__ = self.name
        return replace(self, reference=stub, mistakes={})

    def run_cases(self, function: Callable[..., Any] | None) -> list[Outcome]:
        """Return the outcome of `function` for each case."""
        if not callable(function):
            return [f"there is no function called {self.name}"] * len(self.cases)
        return [self._run_case(function, case) for case in self.cases]

    def get_feedback(
        self, outcomes: list[Outcome], expected: list[Outcome] | None = None, show_case: bool = True
    ) -> str | None:
        """Describe the first wrong value, the likely mistake and the case, on a line each.

        Args:
            outcomes: The result of `run_cases`.
            expected: The correct outcomes; by default those of `reference`.
            show_case: Whether to include the arguments of the failing case.

        Returns:
            The feedback, or None if every outcome is correct.
        """
        rows = zip(self.cases, outcomes, expected or self.expected, strict=True)
        for index, (case, actual, correct) in enumerate(rows):
            if mismatch := self._describe_mismatch(actual, correct):
                if all(outcome == mismatch for outcome in outcomes):
                    return mismatch  # the error does not depend on the case
                hints = self._find_mistake(outcomes)
                if index >= len(self.cases) - self.private_count:
                    return "\n".join([PRIVATE_FAILURE, *hints])
                case_lines = [self._format_case(case)] if show_case else []
                return "\n".join([f"{mismatch}.", *hints, *case_lines])
        return None

    def _run_case(self, function: Callable[..., Any], case: Case) -> Outcome:
        try:
            with np.errstate(all="ignore"):
                result = self.probe(function, *deepcopy(case))
        except NotImplementedError as error:
            return _format_exception(error, function) if error.args else UNANSWERED
        except (Exception, SystemExit) as error:
            return _format_exception(error, function)
        return self._to_outcome(result)

    def _to_outcome(self, result: Any) -> Outcome:
        requirement = f"it should return {' and '.join(self.output_names)}"
        output_count = len(self.output_names)
        try:
            values = list(result) if output_count > 1 and result is not None else [result]
            if any(value is None for value in values):
                return f"{requirement}, but returned None, as when `return` is missing"
            arrays = [np.asarray(value, float) for value in values]
        except TypeError, ValueError, OverflowError:
            arrays = []
        if len(arrays) != output_count or sum(array.size for array in arrays) > MAX_VALUES:
            return f"{requirement}, but returned {result!r:.80}"
        return [array.tolist() for array in arrays]

    def _describe_mismatch(self, outcome: Outcome, correct: Outcome) -> str | None:
        if isinstance(outcome, str):
            return outcome or "it returned no result"  # "" would count as a match
        for name, *pair in zip(self.output_names, outcome, correct, strict=True):
            actual, expected = map(np.array, pair)
            if actual.shape != expected.shape:
                return f"{name} has shape {actual.shape}, but should have shape {expected.shape}"
            is_close = np.isclose(actual, expected, atol=self.tolerance, equal_nan=True)
            for index in np.argwhere(~is_close).tolist():
                element = f"{name}{index or ''}"
                return f"{element} is {actual[*index]:.6g}, but should be {expected[*index]:.6g}"
        return None

    def _find_mistake(self, outcomes: list[Outcome]) -> list[str]:
        """Return a line for the first known mistake that explains every case, if one does."""
        for text, wrong in zip(self.mistakes.values(), self._mistake_outcomes, strict=True):
            if not any(map(self._describe_mismatch, outcomes, wrong, strict=True)):
                return [f"Likely mistake: {text}."]
        return []

    def _format_case(self, case: Case) -> str:
        values = (value.tolist() if isinstance(value, np.ndarray) else value for value in case)
        arguments = zip(signature(self.reference).parameters, values, strict=False)
        return "Case: " + ", ".join(f"{name}={value}" for name, value in arguments)


@contextmanager
def patch_answers(namespace: dict[str, Any], references: dict[str, Any]) -> Iterator[None]:
    """Replace answers in `namespace` by `references`, so that one mistake fails one exercise."""
    originals = {name: namespace[name] for name in references if name in namespace}
    namespace.update(references)
    try:
        yield
    finally:
        for name in references:
            namespace.pop(name, None)
        namespace.update(originals)


def _format_exception(error: BaseException, function: Callable[..., Any]) -> str:
    """Describe `error`, with the last traceback line that is in the file of `function`."""
    filename = getattr(getattr(function, "__code__", None), "co_filename", None)
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.line for frame in frames if frame.filename == filename and frame.line]
    return f"it raised {error!r:.200}" + (f" at `{lines[-1]:.100}`" if lines else "")
