from functools import partial

import numpy as np
import pytest

from somrl.course import check
from somrl.course.exercises import EXERCISES


@pytest.mark.parametrize("name", EXERCISES)
def test_cases_distinguish_every_known_mistake(name):
    exercise = EXERCISES[name]
    for mistake, text in exercise.mistakes.items():
        assert text in exercise.get_feedback(
            exercise.run_cases(partial(exercise.reference, mistake=mistake))
        )


def test_run_cases_copies_arguments():
    def find_winner_in_place(prototypes, x):
        prototypes -= x
        return (prototypes**2).sum(axis=1).argmin()

    exercise = EXERCISES["winner"]
    assert [exercise.get_feedback(exercise.run_cases(find_winner_in_place)) for _ in range(2)] == [
        None,
        None,
    ]


def test_check_prints_wrong_value_mistake_and_case(capsys):
    def td_target(reward, next_values, gamma, terminated, truncated):
        return reward + gamma * max(next_values)

    check(td_target)
    assert capsys.readouterr().out.splitlines() == [
        "td_target: the target is 10, but should be 1.",
        "Likely mistake: it bootstraps past termination, though nothing follows a terminal state.",
        "Case: reward=1.0, next_values=[4.0, 10.0, -2.0], gamma=0.9, terminated=True, "
        "truncated=False",
    ]


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        (lambda *_: None, "`return` is missing"),
        (lambda *_: "left", "should return h, but returned 'left'"),
        (lambda *_: np.ones(10**6), "should return h, but returned array"),
        (lambda *_: np.ones((3, 1)), "h has shape (3, 1), but should have shape (3,)"),
        (lambda *_: np.full(3, np.nan), "h[0] is nan, but should be 1"),
        (lambda *_: {}["h"], "it raised KeyError('h') at `(lambda"),
        (None, "no function called neighbourhood"),
    ],
)
def test_feedback_describes_invalid_result(answer, expected):
    exercise = EXERCISES["neighbourhood"]
    assert expected in exercise.get_feedback(exercise.run_cases(answer))


def test_check_suggests_name_for_misspelt_function():
    def winer():
        pass

    with pytest.raises(ValueError, match="did you mean 'winner'"):
        check(winer)


def run_and_capture(code, capsys):
    exec(code, {"np": np, "check": check})
    return capsys.readouterr().out


def test_check_identifies_lambda_by_variable(capsys):
    code = "decayed = lambda a, b, t, T: a * (b / a) ** min(t / T, 1)\ncheck(decayed)"
    assert run_and_capture(code, capsys).startswith("decayed: correct in all")


def test_check_blames_faulty_dependency_and_restores_namespace(capsys):
    code = """
def all_winners(prototypes, X):
    return np.zeros(len(X), int)
def quantisation_error(prototypes, X):
    return np.linalg.norm(X - prototypes[all_winners(prototypes, X)], axis=1).mean()
check(quantisation_error)
check(all_winners)
assert "unit_sums" not in globals()
"""
    first, second, *_ = run_and_capture(code, capsys).splitlines()
    assert first == "quantisation_error: correct itself, but it calls an incorrect answer"
    assert second == "all_winners: winners[1] is 0, but should be 1."


def test_check_reports_two_combined_mistakes(capsys):
    def run_episode(env, q, alpha, gamma, choose):
        (state, _), total, done = env.reset(), 0.0, False
        while not done:
            action = choose(q[state])
            next_state, reward, terminated, truncated, _ = env.step(0)
            target = reward + gamma * q[next_state].max() * (not terminated)
            q[state, action] += alpha * (target - q[state, action])
            state, total, done = next_state, total + 1, terminated or truncated
        return total

    check(run_episode)
    assert "not given the chosen action, and it counts the steps" in capsys.readouterr().out
