"""Plausible wrong answers to every exercise, each one edit away from the solution."""

import pytest

from somrl.course.assignment_loader import load_assignments
from somrl.course.exercises import EXERCISES

ASSIGNMENTS = load_assignments()


def get_feedback(name, old="", new="", blank=False):
    """Return the feedback on an exercise's solution, with `old` replaced by `new`."""
    (assignment,) = [
        candidate for candidate in ASSIGNMENTS.values() if name in candidate.exercise_names
    ]
    notebook = assignment.handout if blank else assignment.source
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    code = "\n".join(cell.source for cell in cells if "tags" not in cell.metadata)
    assert old in code
    exec(code.replace(old, new), namespace := {})
    return EXERCISES[name].get_feedback(EXERCISES[name].run_cases(namespace[name]))


@pytest.mark.parametrize("name", EXERCISES)
def test_solution_passes_and_stub_is_unanswered(name):
    assert get_feedback(name) is None
    assert get_feedback(name, blank=True) == "not answered yet"


SQUARED_DIFFERENCES = "(prototypes - x) ** 2"
WINNERS = "np.sum((X[:, None] - prototypes) ** 2, axis=2)"
SQUARED = "np.sum((positions - positions[best]) ** 2, axis=1)"
TIE = "best[rng.integers(len(best))]"
TD_STEP = "alpha * (target - q[state, action])"
TERMINATION_MISTAKES = [
    ("reward if terminated else", f"reward if {condition} else", mistake)
    for condition, mistake in [
        ("False", "bootstraps past termination"),
        ("terminated or truncated", "does not bootstrap at a time limit"),
        ("terminated and not truncated", "has still terminated"),
    ]
]
# For each exercise: the text to replace, its replacement, and the mistake to be named, if any.
WRONG_ANSWERS = {
    "winner": [
        ("np.argmin", "np.argmax", "furthest unit"),
        ("np.argmin", "np.linalg.norm", None),
        (SQUARED_DIFFERENCES, "abs(prototypes - x)", "without being squared"),
        (SQUARED_DIFFERENCES, "-prototypes * x", None),
        (SQUARED_DIFFERENCES, "(prototypes - x)[:, :3] ** 2", None),
        (f"np.sum({SQUARED_DIFFERENCES}", f"np.max({SQUARED_DIFFERENCES}", None),
        (
            f"np.argmin(np.sum({SQUARED_DIFFERENCES}",
            f"len(prototypes) - 1 - np.argmin(np.sum({SQUARED_DIFFERENCES[:-5]}[::-1] ** 2",
            None,
        ),
    ],
    "neighbourhood": [
        ("2 * width**2", "width**2", "the 2 in"),
        ("(2 * width**2)", "2 * width**2", None),
        ("2 * width**2", "(2 * width) ** 2", None),
        ("-squared", "-np.sqrt(squared)", "distance is not squared"),
        ("positions[best]", "best", None),
        (SQUARED, "np.sum(abs(positions - positions[best]), axis=1) ** 2", None),
    ],
    "online_step": [
        ("neighbourhood(positions, win", "neighbourhood(prototypes, win", "input space"),
        ("(x - prototypes)", "(prototypes - x)", "away from x"),
        ("rate * h", "h", "rate is not used"),
        ("h[:, None]", "(h == 1)[:, None]", "only the winner"),
        ("h[:, None]", "(h / h.sum())[:, None]", None),
        ("return prototypes + rate", "return rate", None),
    ],
    "decayed": [
        ("min(step / steps, 1)", "(step / steps)", "keeps falling"),
        ("step / steps", "step / (steps - 1)", None),
        ("step / steps", "step // steps", None),
        ("min(step / steps, 1)", "(step / steps) if step <= steps + 1 else end", None),
        ("(end / start) **", "1 + (end - start) *", "straight line"),
    ],
    "all_winners": [
        ("argmin(axis=1)", "argmin(axis=0)", "each unit's nearest sample"),
        ("argmin(axis=1)", "argmax(axis=1)", "furthest"),
        ("(X[:, None] - prototypes) ** 2", "abs(X[:, None] - prototypes)", None),
        (WINNERS, "(-X @ prototypes.T)", None),
        (WINNERS, f"len(prototypes) - 1 - {WINNERS}[:, ::-1]", None),
    ],
    "unit_sums": [
        ("np.add.at(sums, best, X)", "sums[best] += X", "adds only once"),
        (", minlength=units", "", None),
        ("np.bincount(best, minlength=units)", "np.unique_counts(best).counts", None),
        ("minlength=units), sums", "minlength=units).clip(1), sums", None),
        ("np.zeros((units, X.shape[1]))", "np.zeros((units, X.shape[1]), int)", None),
    ],
    "batch_epoch": [
        ("positions[:, None] - positions", "prototypes[:, None] - prototypes", "input"),
        ("(h @ counts)", "counts", "the counts are not"),
        ("(h @ counts)[:, None]", "len(X)", "number of samples"),
        ("(h @ counts)", "h.sum(axis=1)", None),
        ("(h @ counts)", "(h @ counts).clip(1)", None),
        ("2 * width**2", "2 * width", "width is not squared"),
    ],
    "quantisation_error": [
        ("axis=1).mean()", "axis=1).sum()", "not their mean"),
        ("axis=1).mean()", "axis=1).__pow__(2).mean()", "are squared"),
        ("axis=1).mean()", "axis=0).mean()", None),
        ("axis=1).mean()", "ord=1, axis=1).mean()", None),
        ("axis=1).mean()", "axis=1).sum() / len(prototypes)", None),
    ],
    "epsilon_greedy": [
        (TIE, "values.argmax()", "ties always"),
        ("< epsilon", "> epsilon", "probability of the greedy"),
        (TIE, "rng.integers(len(best))", None),
        (TIE, "best[-int(rng.random() < 0.5)]", None),
        (TIE, "np.argmax(values + rng.normal(0, 0.1, len(values)))", None),
        (TIE, "np.argmax(values + 0.01 * rng.random(len(values)))", "adding noise"),
        (TIE, "np.argmax(values + rng.normal(0, 1e-5, len(values)))", "adding noise"),
        (TIE, "np.argmax(values + 2e-7 * rng.random(len(values)))", None),
        (TIE, "np.argmax(values * (1 + 1e-4 * rng.random(len(values))))", None),
        ("rng.integers(len(values))", "rng.integers(len(values) - 1)", None),
        ("rng.random()", "rng.normal()", None),
    ],
    "td_target": [
        *TERMINATION_MISTAKES,
        ("return reward if", "return 0 if", None),
        ("return reward if", "return 1 if", None),
        ("gamma * next_values.max()", "next_values.max()", "not discounted"),
        ("next_values.max()", "next_values.argmax()", "index in place of"),
        ("next_values.max()", "max(0, *next_values)", None),
        ("next_values.max()", "next_values.mean()", None),
    ],
    "q_update": [
        ("q[state, action] +=", "q = q.copy(); q[state, action] +=", "in place"),
        ("q[state, action] +=", "q[state, action] -=", "away from"),
        ("q[state, action] +=", "q[state, action] =", None),
        (TD_STEP, "alpha * target", "not subtracted"),
        (TD_STEP, "alpha * (target - q[state].max())", None),
        (TD_STEP, "(1 - alpha) * (target - q[state, action])", None),
    ],
    "run_episode": [
        *TERMINATION_MISTAKES,
        ("gamma, terminated, truncated)\n ", "gamma, truncated, terminated)\n ", "are swapped"),
        ("done = next_state,", "done = state,", "never moves on"),
        ("env.step(action)", "env.step(0)", "not given the action"),
        ("env.step(action)", "env.step(choose(q[state]))", "twice"),
        ("env.step(action)", "env.step(q[state].argmax())", None),
        ("choose(q[state])", "q[state].argmax()", "takes the greedy action"),
        ("choose(q[state])", "choose(q[0])", None),
        ("total + reward", "total + 1", "counts the steps"),
        ("total + reward", "reward", "last reward"),
        ("total + reward", "total + target", None),
        ("total + reward", "total + abs(reward)", None),
        ("total + reward", "gamma * total + reward", None),
        ("q[next_state]", "q[state]", None),
        (
            "q_update(q, state, action, target, alpha)\n ",
            "q_update(q, next_state, action, target, alpha)\n ",
            None,
        ),
        ("state, _ = env.reset()", "state, _ = 0, env.reset()", None),
        ("state, _ = env.reset()", "state, q = env.reset()[0], q.copy()", None),
    ],
    "descend": [
        ("subs[i]", "subs[0]", "sub-net 0"),
        ("(top - proximity) ** 2", "abs(top - proximity)", None),
        ("(subs[i] - goal) ** 2", "abs(subs[i] - goal)", None),
        ("(subs[i] - goal) ** 2", "-subs[i] * goal", None),
        ("return i, np", "return i, i * subs.shape[1] + np", None),
    ],
    "sub_net_step": [
        ("h_top[:, None]", "(h_top == 1)[:, None]", "only the winner's sub-net"),
        ("h_top[:, None] * h_sub", "h_top[:, None] + h_sub", "added"),
        ("h_top[:, None] * h_sub", "np.minimum.outer(h_top, h_sub)", None),
        ("(goal - subs)", "(subs - goal)", None),
        ("(goal - subs)", "goal", None),
    ],
    "imitate": [
        ("np.add.at(votes, (cells, actions), 1)", "votes[cells, actions] += 1", "once"),
        ("argmax(axis=1), default)", "argmax(axis=1), 0)", "never visited"),
        ("votes.any(axis=1)", "votes.argmax(axis=1) > 0", None),
        ("votes.argmax(axis=1)", "votes.max(axis=1)", None),
        ("votes.argmax(axis=1)", "actions.max() - votes[:, ::-1].argmax(axis=1)", None),
        ("(cell_count, actions", "(cells.max() + 1, actions", None),
    ],
    "mean_and_error": [
        (", ddof=1", "", "ddof=1"),
        (" / np.sqrt(len(scores))", "", "standard deviation"),
        ("np.sqrt(len(scores))", "len(scores)", "not by its root"),
        ("np.sqrt(len(scores))", "np.sqrt(len(scores) - 1)", None),
        ("np.std", "np.var", None),
        ("np.mean(scores)", "np.median(scores)", None),
    ],
}


@pytest.mark.parametrize("name", EXERCISES)
def test_wrong_answer_fails_with_only_its_own_mistake(name):
    assert len(WRONG_ANSWERS[name]) >= 5
    for old, new, mistake in WRONG_ANSWERS[name]:
        feedback = get_feedback(name, old, new)
        assert feedback, new
        assert "but should" in feedback, new
        hints = [line for line in feedback.splitlines() if line.startswith("Likely")]
        assert [bool(mistake) and mistake in line for line in hints] == [True] * bool(mistake), new


def test_episode_that_ignores_truncation_is_stopped():
    assert "episode is over" in get_feedback("run_episode", "terminated or truncated", "terminated")
