"""Correct answers to every exercise, in styles other than the solutions'."""

import math
import random
import statistics
from collections import Counter
from itertools import count

import numpy as np
import pytest
from scipy import stats
from scipy.spatial.distance import cdist

from somrl.course.exercises import EXERCISES


def find_nearest(prototypes, x):
    return min(range(len(prototypes)), key=lambda j: math.dist(prototypes[j], x))


def compute_gaussian(positions, best, width):
    return [math.exp(-0.5 * (math.dist(p, positions[best]) / width) ** 2) for p in positions]


def find_winner_by_loop(prototypes, x):
    best, min_distance = None, math.inf
    for j, w in enumerate(prototypes):
        if (distance := np.linalg.norm(x - w)) < min_distance:
            best, min_distance = j, distance
    return best


def step_in_place(prototypes, positions, x, rate, width):
    for w, h in zip(
        prototypes, compute_gaussian(positions, find_nearest(prototypes, x), width), strict=True
    ):
        w += rate * h * (x - w)
    return prototypes


def step_as_blend(prototypes, positions, x, rate, width):
    weights = rate * np.c_[compute_gaussian(positions, find_nearest(prototypes, x), width)]
    return (1 - weights) * prototypes + weights * x


def sum_by_loop(X, best, units):
    counts, sums = [0] * units, [np.zeros(X.shape[1]) for _ in range(units)]
    for x, c in zip(X, best, strict=True):
        counts[c] += 1
        sums[c] += x
    return [counts, sums]


def run_epoch_by_samples(prototypes, positions, X, width):
    h = np.array([compute_gaussian(positions, find_nearest(prototypes, x), width) for x in X])
    return [np.average(X, axis=0, weights=column) for column in h.T]


def run_epoch_with_guard(prototypes, positions, X, width):
    h = np.exp(-cdist(positions, positions, "sqeuclidean") / 2 / width**2)
    h = h[:, cdist(X, prototypes).argmin(axis=1)]
    prototypes[:] = h @ X / (h.sum(axis=1, keepdims=True) + 1e-12)
    return prototypes


def select_by_probabilities(values, epsilon, rng):
    best = values == max(values)
    return rng.choice(len(values), p=epsilon / len(values) + (1 - epsilon) * best / best.sum())


def select_without_rng(values, epsilon, rng, stdlib_rng=random.Random(0)):  # noqa: B008
    candidates = [a for a, value in enumerate(values) if value == max(values)]
    return stdlib_rng.choice(range(len(values)) if stdlib_rng.random() < epsilon else candidates)


def update_as_blend(q, state, action, target, alpha):
    q[state][action] = (1 - alpha) * q[state][action] + alpha * target
    return q


def update_by_row(q, state, action, target, alpha):
    row = q[state]
    row[action] -= alpha * (error := row[action] - target)
    return error


def run_episode_with_break(env, q, alpha, gamma, choose):
    s, rewards = env.reset(seed=None)[0], []
    for _ in range(1000):
        a = int(choose(list(q[s])))
        s2, r, terminated, truncated, _ = env.step(a)
        rewards.append(r)
        update_as_blend(q, s, a, r + (0 if terminated else gamma * max(q[s2])), alpha)
        if terminated or truncated:
            break
        s = s2
    return np.sum(rewards)


def run_episode_choosing_ahead(env, q, alpha, gamma, choose):
    s, _ = env.reset()
    a, total = choose(q[s]), 0
    for _ in count():
        s2, r, *end_flags, _ = env.step(a)
        update_by_row(q, s, a, r + gamma * (1 - end_flags[0]) * q[s2].max(), alpha)
        s, a, total = s2, choose(q[s2]), total + r
        if any(end_flags):
            return total


def run_episode_recursively(env, q, alpha, gamma, choose):
    def run_from(s):
        s2, r, terminated, truncated, _ = env.step(a := choose(q[s]))
        q[s, a] += alpha * (r + gamma * q[s2].max() * (not terminated) - q[s, a])
        return r if terminated or truncated else r + run_from(s2)

    return run_from(env.reset()[0])


def step_sub_nets_by_loop(subs, goal, h_top, h_sub, rate):
    for a, b in np.ndindex(subs.shape[:2]):
        subs[a, b] += rate * h_top[a] * h_sub[b] * (goal - subs[a, b])
    return subs


def imitate_by_counter(cells, actions, cell_count, default):
    policy = np.full(cell_count, float(default))
    for cell in set(cells):
        votes = Counter(actions[cells == cell])
        policy[cell] = min(votes, key=lambda action: (-votes[action], action))
    return policy


CORRECT_ANSWERS = {
    "winner": [
        find_nearest,
        find_winner_by_loop,
        lambda w, x: np.argmin(np.einsum("ij,ij->i", w, w) - 2 * w @ x),
        lambda w, x: cdist([x], w).argmin(),
    ],
    "neighbourhood": [
        compute_gaussian,
        lambda p, c, s: np.e ** (-(np.hypot(*(p - p[c]).T) ** 2) / 2 / s / s),
        lambda p, c, s: np.exp(-((p - p[c]) ** 2) / (2 * s**2)).prod(axis=1).astype("f4"),
    ],
    "online_step": [
        step_in_place,
        step_as_blend,
        lambda w, p, x, r, s: w + r * np.diag(compute_gaussian(p, find_nearest(w, x), s)) @ (x - w),
    ],
    "decayed": [
        lambda a, b, t, n: b if t >= n else a * math.exp(t / n * math.log(b / a)),
        lambda a, b, t, n: np.geomspace(a, b, n + 1)[min(t, n)],
        lambda a, b, t, n: max(b, a * (b / a) ** (t / n)),
    ],
    "all_winners": [
        lambda w, X: [find_nearest(w, x) for x in X],
        lambda w, X: cdist(w, X).argmin(axis=0),
        lambda w, X: np.argmax(2 * X @ w.T - (w * w).sum(axis=1), axis=1),
    ],
    "unit_sums": [
        sum_by_loop,
        lambda X, c, n: (np.eye(n)[c].sum(axis=0), np.eye(n)[c].T @ X),
        lambda X, c, n: zip(*[(sum(c == j), X[c == j].sum(axis=0)) for j in range(n)], strict=True),
    ],
    "batch_epoch": [
        run_epoch_by_samples,
        run_epoch_with_guard,
        lambda *case: np.float32(run_epoch_by_samples(*case)),
    ],
    "quantisation_error": [
        lambda w, X: cdist(X, w).min(axis=1).mean(),
        lambda w, X: statistics.fmean(math.dist(x, w[find_nearest(w, x)]) for x in X),
        lambda w, X: np.sqrt(((X[:, None] - w) ** 2).sum(axis=-1).min(axis=1)).sum() / len(X),
    ],
    "epsilon_greedy": [
        select_by_probabilities,
        select_without_rng,
        lambda v, e, rng: rng.choice(np.flatnonzero(np.isclose(v, v.max()) | (rng.random() < e))),
        lambda v, e, rng: np.argmax(v * (rng.uniform() >= e) + 1e-9 * rng.random(len(v))),
    ],
    "td_target": [
        lambda r, v, g, terminated, _: r + g * max(v) * (1 - terminated),
        lambda r, v, g, terminated, _: np.where(terminated, r, r + g * v[v.argmax()]),
        lambda r, v, g, terminated, _: np.max(r + g * v * (not terminated)),
    ],
    "q_update": [
        update_as_blend,
        update_by_row,
        lambda q, s, a, y, alpha: np.add.at(q, (s, a), alpha * (y - q[s, a])),
    ],
    "run_episode": [run_episode_with_break, run_episode_choosing_ahead, run_episode_recursively],
    "descend": [
        lambda top, subs, p, g: [i := find_nearest(top, p), find_nearest(subs[i], g)],
        lambda top, subs, p, g: np.array(
            [i := find_winner_by_loop(top, p), find_winner_by_loop(subs[i], g)]
        ),
        lambda top, subs, p, g: (
            i := cdist([p], top).argmin(),
            np.linalg.norm(subs - g, axis=2).argmin(axis=1)[i],
        ),
    ],
    "sub_net_step": [
        step_sub_nets_by_loop,
        lambda w, g, a, b, r: w + r * np.einsum("a,b,abk->abk", a, b, g - w),
        lambda w, g, a, b, r: w - (w - g) * np.outer(r * a, b)[..., np.newaxis],
    ],
    "imitate": [
        imitate_by_counter,
        lambda c, a, n, d: [min(statistics.multimode(a[c == k]), default=d) for k in range(n)],
        lambda c, a, n, d: [stats.mode(a[c == k]).mode if k in c else d for k in range(n)],
    ],
    "mean_and_error": [
        lambda x: [x.mean(), stats.sem(x)],
        lambda x: (statistics.mean(x), statistics.stdev(x) / len(x) ** 0.5),
        lambda x: np.array([sum(x) / x.size, np.sqrt(x.var() / (x.size - 1))]),
    ],
}


@pytest.mark.parametrize("name", EXERCISES)
def test_correct_answers_in_other_styles_pass(name):
    exercise = EXERCISES[name]
    assert len(CORRECT_ANSWERS[name]) >= 3
    assert {
        exercise.get_feedback(exercise.run_cases(answer)) for answer in CORRECT_ANSWERS[name]
    } == {None}
