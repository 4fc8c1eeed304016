"""Assignment 3: Q-learning, with terminated and truncated episodes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from somrl.course.exercise import Exercise

SAMPLE_COUNT = 4_000
VALUES = np.array([4.0, 10, -2])
TABLE = np.array([[1.0, 2], [5, 3], [-4, 10]])
RING_TABLE = np.array([[3.0, 1, 2], [5, 7, -3], [-4, -1, -6], [8, 0, 10]])
REWARDS = np.array([[0.5, -2, 3], [4, 0, -1.5], [-3, 2.5, 6], [7, -5, 1.25]])

TARGET_MISTAKES = {
    "always": "it bootstraps past termination, though nothing follows a terminal state",
    "limit": "it does not bootstrap at a time limit, though the next state still has its value",
    "both": "an episode that terminates on its last allowed step has still terminated",
    "swapped": "terminated and truncated are swapped",
    "no gamma": "the next state's value is not discounted",
    "argmax": "it uses the greedy action's index in place of its value",
}


@dataclass
class RingEnv:
    """One episode on a ring of states. Action a advances a + 1 states, for `REWARDS[s, a]`."""

    start: int
    steps: int
    terminated: bool
    truncated: bool

    def reset(self, **_: Any) -> tuple[int, dict]:
        self._state = self.start
        self._steps_left = self.steps
        return self._state, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict]:
        if not self._steps_left:
            raise RuntimeError("the episode is over: stop when it is terminated or truncated")
        reward = float(REWARDS[self._state, action])
        self._state = int(self._state + action + 1) % len(REWARDS)
        self._steps_left -= 1
        done = not self._steps_left
        return self._state, reward, done and self.terminated, done and self.truncated, {}


@dataclass
class RankPolicy:
    """Cycles through the actions in order of value, from the lowest.

    This distinguishes Q-learning from SARSA, and shows whether an answer calls `choose` once for
    each step, passes it the correct row, and takes the action that it returns.
    """

    call_count: int = 0

    def __call__(self, values: np.ndarray) -> int:
        self.call_count += 1
        return int(np.argsort(values)[(self.call_count - 1) % len(values)])


def epsilon_greedy(
    values: np.ndarray, epsilon: float, rng: np.random.Generator, mistake: str = ""
) -> int:
    candidates = np.flatnonzero(values == values.max())
    if (rng.random() < epsilon) != (mistake == "inverted"):
        mask = values < values.max() if mistake == "others" else np.isfinite(values)
        candidates = np.flatnonzero(mask)
    elif mistake == "noise":
        candidates = np.argmax(values + 0.01 * rng.random(len(values)), keepdims=True)
    elif mistake == "first":
        candidates = candidates[:1]
    return candidates[int(rng.random() * len(candidates))]


def _probe_frequencies(function: Callable, values: np.ndarray, epsilon: float) -> np.ndarray | None:
    rng = np.random.default_rng(0)
    actions = [function(values.copy(), epsilon, rng) for _ in range(SAMPLE_COUNT)]
    if any(action is None for action in actions):
        return None
    return np.mean(np.reshape(actions, (SAMPLE_COUNT, 1)) == np.arange(len(values)), axis=0)


def td_target(
    reward: float,
    next_values: np.ndarray,
    gamma: float,
    terminated: bool,
    truncated: bool,
    mistake: str = "",
) -> float:
    is_terminal = {
        "always": False,
        "limit": terminated or truncated,
        "both": terminated and not truncated,
        "swapped": truncated,
    }.get(mistake, terminated)
    next_value = next_values.argmax() if mistake == "argmax" else next_values.max()
    return reward + (0 if is_terminal else 1 if mistake == "no gamma" else gamma) * next_value


def q_update(
    q: np.ndarray, state: int, action: int, target: float, alpha: float, mistake: str = ""
) -> None:
    entry = state if mistake == "row" else (state, action)
    step = alpha * (target if mistake == "no error" else target - q[entry])
    q[entry] += {"copy": 0, "away": -step, "no alpha": step / alpha}.get(mistake, step)


def _probe_update(function: Callable[..., None], q: np.ndarray, *args: Any) -> np.ndarray:
    function(q, *args)
    return q


def run_episode(
    env: RingEnv,
    q: np.ndarray,
    alpha: float,
    gamma: float,
    choose: Callable[[np.ndarray], int],
    mistake: str = "",
) -> float:
    state, rewards, done = env.reset()[0], [], False
    while not done:
        action = int(q[state].argmax()) if mistake == "greedy" else choose(q[state])
        executed = choose(q[state]) if mistake == "twice" else 0 if "ignored" in mistake else action
        next_state, reward, terminated, truncated, _ = env.step(executed)
        rewards.append(reward)
        done = terminated or truncated
        if not (done and mistake == "last"):
            target = td_target(reward, q[next_state], gamma, terminated, truncated, mistake)
            q_update(q, state, action, target, alpha)
        state = state if mistake == "stuck" else next_state
    discounted = sum(gamma**step * reward for step, reward in enumerate(rewards))
    wrong = {"count": len(rewards), "final": rewards[-1], "discounted": discounted}
    return wrong.get(mistake.removeprefix("ignored, "), sum(rewards))


def _probe_episode(function: Callable[..., float], env: RingEnv, q: np.ndarray, *args: Any) -> Any:
    return function(env, q, *args), q


END_FLAGS = [(False, False), (True, False), (False, True), (True, True)]

EXERCISES = [
    Exercise(
        epsilon_greedy,
        ("frequency of each action",),
        [
            (VALUES, 0.0),
            (VALUES, 0.6),
            (np.array([1.0, 1, 0]), 0.0),
            (np.array([-3.0, -1]), 1.0),
            (np.array([-1.0, -1.01, -1, -5, -1]), 0.0),
            (np.array([0.0, 2, 2, 1]), 0.3),
            (np.zeros(3), 0.0),
            # Near ties, just beyond the absolute and the relative tolerance of np.isclose.
            (np.array([0.0, 5e-8, -1]), 0.0),
            (np.array([1000.0, 1000.02]), 0.0),
        ],
        {
            "first": "ties always go to the first action, as with np.argmax",
            "noise": "ties are broken by adding noise, which also reorders close action values",
            "inverted": "epsilon is used as the probability of the greedy action",
            "others": "exploration leaves out the greedy action, and should sample from all",
        },
        probe=_probe_frequencies,
        tolerance=0.05,  # over 4 standard deviations of the difference of two correct answers
    ),
    Exercise(
        td_target,
        ("the target",),
        [(1.0, VALUES, 0.9, *flags) for flags in END_FLAGS]
        + [(-2.5, -TABLE[1], 0.5, *flags) for flags in END_FLAGS],
        TARGET_MISTAKES,
    ),
    Exercise(
        q_update,
        ("q",),
        [(TABLE, 1, 0, 9.0, 0.5), (TABLE, 2, 1, -1.0, 0.1), (RING_TABLE, 1, 2, 0.0, 0.3)],
        {
            "copy": "q is unchanged, and should be changed in place",
            "row": "the state's whole row moves, and not only the action taken",
            "no error": "the old estimate is not subtracted from the target",
            "away": "the estimate moves away from the target",
            "no alpha": "the step size alpha is not used",
        },
        probe=_probe_update,
    ),
    Exercise(
        run_episode,
        ("the undiscounted return", "q"),
        [
            (RingEnv(start, steps, *flags), RING_TABLE, alpha, gamma, RankPolicy())
            for start, steps, alpha, gamma in [(0, 1, 0.5, 0.9), (2, 14, 0.25, 0.8)]
            for flags in END_FLAGS[1:]
        ],
        TARGET_MISTAKES
        | {
            "last": "the loop ends before it learns from the last step",
            "stuck": "`state` never moves on to `next_state`",
            "ignored": "env.step is not given the action that was chosen",
            "greedy": "it takes the greedy action, and not the one that `choose` returns",
            "twice": "`choose` is called twice a step, so one action is taken and another updated",
            "count": "it counts the steps, and should add up the rewards",
            "ignored, count": "env.step is not given the chosen action, and it counts the steps",
            "final": "it returns the last reward, and not the sum of them all",
            "discounted": "the rewards are discounted, and this return should not be",
        },
        probe=_probe_episode,
    ),
]
