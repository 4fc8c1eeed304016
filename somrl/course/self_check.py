"""`check`, which tests an answer for a student and declares an exercise for a teacher."""

import sys
from collections.abc import Callable, Iterable
from copy import deepcopy
from dataclasses import replace
from operator import call
from typing import Any

from somrl.common.settings import format_unknown_name
from somrl.course.exercise import Case, Exercise, Outcome, patch_answers
from somrl.course.exercises import ASSIGNMENTS, EXERCISES


def check(
    function: Callable[..., Any],
    cases: Iterable[Any] | None = None,
    *,
    expected: list[Outcome] | None = None,
    **settings: Any,
) -> None:
    """Test an answer on the cases of its exercise, and print the result.

    Args:
        function: The answer. Without `cases`, its name selects a built-in exercise.
        cases: A tuple of arguments for each case of a custom exercise.
        expected: The correct outputs for `cases`, which `somrl course` writes into the handout.
            If it is omitted, the outputs of `function` are printed, for the teacher.
        **settings: `private` (more cases, used only in grading) and, with `cases`, `tolerance`
            and `probe`. docs/teaching.md describes them.

    Raises:
        ValueError: If `cases` is empty, or is omitted and no built-in exercise has that name.
    """
    namespace = sys._getframe(1).f_globals
    name = _get_exercise_name(function, namespace)
    if cases is None:
        exercise = _make_builtin_exercise(name, **settings)
        outcomes = exercise.run_cases(function)
        if exercise.get_feedback(outcomes):
            (siblings,) = (group for group in ASSIGNMENTS.values() if EXERCISES[name] in group)
            earlier = siblings[: siblings.index(EXERCISES[name])]
            with patch_answers(namespace, {other.name: other.reference for other in earlier}):
                if not exercise.get_feedback(exercise.run_cases(function)):
                    return print(f"{name}: correct itself, but it calls an incorrect answer")
    else:
        output_count = len(expected[0]) if expected else None
        exercise = _make_custom_exercise(function, cases, output_count, **settings)
        outcomes = exercise.run_cases(function)
        if expected is None:
            return print(f"{name} returns:", *outcomes, sep="\n  ")
    feedback = exercise.get_feedback(outcomes, expected)
    print(f"{name}: {feedback or f'correct in all {len(exercise.cases)} cases'}")


def make_exercise(
    function: Callable[..., Any], cases: Iterable[Any] | None = None, **settings: Any
) -> Exercise:
    """Return the exercise that a teacher's call of `check` with these arguments declares."""
    if cases is None:
        return _make_builtin_exercise(function.__name__, **settings)
    return _make_custom_exercise(function, cases, None, **settings)


def _make_builtin_exercise(name: str, private: Iterable[Any] = ()) -> Exercise:
    if name not in EXERCISES:
        raise ValueError(format_unknown_name("exercise", name, EXERCISES))
    exercise, private_cases = EXERCISES[name], _to_cases(private)
    return replace(exercise, cases=exercise.cases + private_cases, private_count=len(private_cases))


def _make_custom_exercise(
    function: Callable[..., Any],
    cases: Iterable[Any],
    output_count: int | None,
    private: Iterable[Any] = (),
    probe: Callable[..., Any] = call,
    tolerance: float = Exercise.tolerance,
) -> Exercise:
    cases, private = _to_cases(cases), _to_cases(private)
    if not cases:
        raise ValueError("`cases` is empty: expected at least one case for students to run")
    if output_count is None:
        result = probe(function, *deepcopy(cases[0]))
        output_count = len(result) if isinstance(result, tuple) else 1
    numbered_names = tuple(f"result {index + 1}" for index in range(output_count))
    output_names = ("the result",) if output_count == 1 else numbered_names
    return Exercise(function, output_names, cases + private, {}, probe, tolerance, len(private))


def _to_cases(cases: Iterable[Any]) -> list[Case]:
    return [case if isinstance(case, tuple) else (case,) for case in cases]


def _get_exercise_name(function: Callable[..., Any], namespace: dict[str, Any]) -> str:
    """Identify a lambda or an aliased function by the variable that holds it."""
    function_name = getattr(function, "__name__", "the answer")
    aliases = (name for name in EXERCISES if namespace.get(name) is function)
    return function_name if function_name in EXERCISES else next(aliases, function_name)
