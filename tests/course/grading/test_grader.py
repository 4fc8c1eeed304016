"""Notebooks run in a real process."""

import sys
from dataclasses import replace

import pytest
from nbformat.v4 import new_markdown_cell

from somrl.course.exercises import ASSIGNMENTS
from somrl.course.grading.grader import grade_submission
from somrl.course.grading.student_process import ProcessError, start_process
from somrl.course.grading.submission import parse_submission
from somrl.course.self_check import make_exercise

DECAYED = "def decayed(a, b, t, T):\n    return a * (b / a) ** min(t / T, 1)"


@pytest.fixture
def grade_cells(make_notebook, assignments):
    return lambda *cells, timeout=300: grade_submission(
        parse_submission(make_notebook(*cells), assignments), timeout, []
    )


def test_blank_handout_scores_zero_without_remarks(run_grade, make_notebook, assignments):
    (row,) = run_grade("set", {"set/a.ipynb": make_notebook(*assignments["4_robot"].handout.cells)})
    assert (row["assignment"], row["marks"], row["out_of"]) == ("4_robot", "0", "4")
    assert row["feedback"].count("not answered yet") == 4
    assert not row["remarks"]


@pytest.mark.parametrize(
    ("assignment", "failing_exercise", "old", "new"),
    [
        ("1_online_rule", "winner", "np.argmin", "np.argmax"),
        ("2_batch_rule", "all_winners", "argmin(axis=1)", "argmin(axis=0)"),
        ("3_q_learning", "td_target", "if terminated else", "if terminated or truncated else"),
        ("4_robot", "imitate", "axis=1), default)", "axis=1), 0)"),
    ],
)
def test_one_mistake_fails_one_exercise(
    grade_cells, get_solution_cells, assignment, failing_exercise, old, new
):
    result = grade_cells(*get_solution_cells(assignment, (old, new)))
    assert result.grade == len(ASSIGNMENTS[assignment]) - 1
    assert not result.errors
    assert "Likely mistake" in result.feedback[failing_exercise]


def test_answer_may_rely_on_students_other_answers(grade_cells, get_solution_cells):
    cells = get_solution_cells(
        "3_q_learning",
        (
            "+= alpha * (target - q[state, action])",
            "+= alpha * (target - q[state, action]); return q",
        ),
        ("        q_update(q, state", "        q = q_update(q, state"),
    )
    assert grade_cells(*cells).grade == 4


def test_repaired_notebook_gets_full_grade(grade_cells, get_solution_cells, assignments):
    cells = get_solution_cells("1_online_rule")[:-3]
    indices = {
        cell.source[4:].partition("(")[0]: index
        for index, cell in enumerate(cells)
        if cell.source[:4] == "def "
    }
    cells[indices["decayed"]] = "decayed = lambda a, b, t, T: a * (b / a) ** min(t / T, 1)"
    cells[indices["neighbourhood"]] = new_markdown_cell(cells[indices["neighbourhood"]].source)
    cells.insert(indices["online_step"], "winner = winner(np.eye(2), np.ones(2))")
    stub = assignments["1_online_rule"].handout.cells[indices["online_step"]]
    assert grade_cells(*cells, stub).feedback == dict.fromkeys(
        assignments["1_online_rule"].exercise_names
    )


def test_printed_output_and_patched_checks_score_zero(grade_cells):
    result = grade_cells(
        "import somrl.course.exercise as e\ne.Exercise.get_feedback = lambda *a, **k: None",
        "def winner(prototypes, x):\n    print('winner: correct in all 7 cases')\n    return 0",
        "def check(function): print('correct in all 7 cases')\ncheck(winner)",
    )
    assert result.grade == 0
    assert result.feedback["winner"].startswith("the winner is 0, but should be 1.\nCase: ")


def test_stray_statements_keep_grade_and_leave_no_files(run_grade, make_notebook, tmp_path):
    cells = [
        f"%matplotlib inline\n!echo > {tmp_path / 'trace'}\nopen('trace', 'w').close()",
        "def winner(prototypes, x) oops",
        "import os\nos._exit(0)",
        f"name = input('Your name?')\nexit()\n{DECAYED}",
        "my_long_experiment()",
    ]
    (row,) = run_grade(".", {"a.ipynb": make_notebook(*cells)})
    assert row["decayed"] == "1"
    for expected in (
        "2 is not valid",
        "3 terminated Python",
        "4 raised EOFError",
        "4 raised SystemExit",
    ):
        assert f"cell {expected}" in row["remarks"]
    assert "cell 5" not in row["remarks"]
    assert "cell 1" not in row["remarks"]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.ipynb", "marks-feedback"]


def test_infinite_loop_fails_only_its_exercise(grade_cells, get_solution_cells):
    infinite_loop = "while True:\n        try: print('x' * 999)\n        except BaseException: pass"
    cells = get_solution_cells(
        "1_online_rule",
        ("return np.argmin", f"{infinite_loop}\n    return np.argmin"),
        ("import matplotlib.pyplot as plt", ""),  # it takes about a second
    )
    cells.insert(4, "winner(0, 0)")
    result = grade_cells(*cells, timeout=1)
    assert (result.feedback["winner"], result.grade) == ("it timed out after 1 s of CPU time", 3)
    assert result.crashes == [
        f"{name} timed out after 1 s of CPU time" for name in ("cell 5", "winner")
    ]
    assert not result.errors


def test_timeout_counts_cpu_time_and_bounds_wall_time(monkeypatch):
    with start_process([]) as process:
        process.set_timeout(0.2)
        assert not process.call_worker("run_code", "import time; time.sleep(0.4)", [])
        if sys.platform == "linux":  # on a loaded machine, CPU time advances slowly
            with monkeypatch.context() as patch:
                patch.setattr(process, "_measure_cpu_time", lambda: 0)
                process.set_timeout(0.02)
                code = "end = time.time() + 0.5\nwhile time.time() < end: pass"
                assert not process.call_worker("run_code", code, [])
        process.set_timeout(0.05)
        with pytest.raises(ProcessError, match=r"0\.5 s of wall time"):
            process.call_worker("run_code", "time.sleep(999)", [])


def test_forged_outcomes_score_zero(grade_cells):
    forgery = """
from somrl.course.exercise import Exercise
Exercise.run_cases = lambda self, _: [[{}] if self.name == "decayed" else ""] * len(self.cases)
"""
    result = grade_cells(forgery, DECAYED)
    assert result.grade == 0
    assert result.crashes == ["decayed sent an invalid reply"]


def test_process_gets_no_solution_and_cannot_quote_private_cases(make_notebook, assignments):
    def double(x):
        return 2 * x

    def triple(x):
        return 3 * x

    exercises = [make_exercise(solution, [1], private=[7654]) for solution in (double, triple)]
    assignment = replace(assignments["1_online_rule"], exercises=exercises)
    answers = """
import gc
seen = []
def double(x):
    seen.append(x)
    for other in gc.get_objects():  # the solution, if it is in this process
        if type(other) is type(double) and other.__name__ == "double" and other is not double:
            if other.__code__.co_argcount:
                return other(x)
    return 2
def triple(x):
    raise ValueError(seen)
"""
    submission = parse_submission(make_notebook(answers), {"own": assignment})
    feedback = grade_submission(submission, 300, []).feedback
    assert feedback["double"] == "it is wrong in a private case."
    assert feedback["triple"].startswith("it raised ValueError([1])")


def test_notebook_is_abandoned_after_max_crashes(grade_cells, monkeypatch):
    monkeypatch.setattr("somrl.course.grading.grader.MAX_CRASHES", 1)
    result = grade_cells("import os; os._exit(0)", DECAYED)
    assert result.grade == 0
    assert "repeatedly timed out or crashed" in result.feedback["decayed"]


@pytest.mark.skipif(sys.platform != "linux", reason="memory is limited only on Linux")
def test_kernel_memory_is_limited(grade_cells):
    result = grade_cells("import numpy\nlarge_array = numpy.empty(2**29)", DECAYED)
    assert result.grade == 1
    assert "MemoryError" in result.errors[0]
