"""Each algorithm against a hand-computed trajectory."""

import numpy as np
import pytest
from gymnasium import spaces
from toy_envs import Sampled, Scripted

import somrl
from somrl import Step

SETTINGS = {"alpha": 0.5, "gamma": 0.9, "epsilon": 0, "seed": 0}


# With these values, greedy takes action 1 in state 0, then 0 in state 1, then 1 in state 2.
INITIAL_Q = [[0, 1], [4, 2], [6, 10]]


TRAJECTORY = [(1, 1, False, False), (2, 2, False, False), (0, 3, True, False)]


def train_on_script(agent_class, script=TRAJECTORY, **settings):
    agent = agent_class(Scripted(script), **SETTINGS | settings)
    agent.q.array[0] = INITIAL_Q
    return agent.learn(len(script)).q.array[0]


def make_step(state, action, reward, next_state, terminated=False, next_allowed=(True, True)):
    state, next_state = np.atleast_1d(state), np.atleast_1d(next_state)
    allowed = np.ones(2, bool)
    return Step(state, allowed, action, reward, next_state, np.array(next_allowed), terminated, 0)


@pytest.mark.parametrize("agent_class", [somrl.QLearning, somrl.SARSA, somrl.ExpectedSARSA])
def test_one_step_algorithms_agree_on_greedy_trajectory(agent_class):
    # Errors: 1 + 0.9 * 4 - 1 = 3.6;  2 + 0.9 * 10 - 4 = 7;  3 - 10 = -7.
    np.testing.assert_allclose(train_on_script(agent_class), [[0, 2.8], [7.5, 2], [6, 6.5]])


@pytest.mark.parametrize("agent_class", [somrl.QLambda, somrl.SARSALambda])
def test_traces_propagate_td_errors(agent_class):
    first = 1 + 0.5 * (3.6 + 0.45 * 7 - 0.45**2 * 7)
    second = 4 + 0.5 * (7 - 0.45 * 7)
    np.testing.assert_allclose(
        train_on_script(agent_class, lam=0.5), [[0, first], [second, 2], [6, 6.5]]
    )


@pytest.mark.parametrize(
    ("terminated", "truncated", "target"), [(False, True, 10), (True, False, 1), (True, True, 1)]
)
@pytest.mark.parametrize(
    "agent_class",
    [somrl.QLearning, somrl.SARSA, somrl.ExpectedSARSA, somrl.QLambda, somrl.SARSALambda],
)
def test_only_termination_stops_bootstrapping(agent_class, terminated, truncated, target):
    assert train_on_script(agent_class, [(2, 1, terminated, truncated)], alpha=1)[
        0, 1
    ] == pytest.approx(target)


def test_sarsa_bootstraps_from_next_action_taken():
    second_actions = set()
    for seed in range(8):
        env = Scripted(TRAJECTORY)
        agent = somrl.SARSA(env, **SETTINGS | {"epsilon": 1, "alpha": 1, "seed": seed})
        agent.q.array[0] = INITIAL_Q
        agent.learn(2)
        assert agent.q[0][env.taken[0]] == pytest.approx(1 + 0.9 * INITIAL_Q[1][env.taken[1]])
        second_actions.add(env.taken[1])
    assert second_actions == {0, 1}


def test_expected_sarsa_averages_over_exploration():
    agent = somrl.ExpectedSARSA(Scripted([]), **SETTINGS | {"epsilon": 0.5, "alpha": 1})
    agent.q.array[0] = INITIAL_Q
    agent.update(make_step(0, 0, 1, 2))
    assert agent.q[0][0] == pytest.approx(1 + 0.9 * (0.25 * 6 + 0.75 * 10))


def test_double_q_evaluates_with_other_table():
    outcomes = set()
    for seed in range(8):
        agent = somrl.DoubleQLearning(Scripted([]), **SETTINGS | {"alpha": 1, "seed": seed})
        agent.q1.array[0, 1], agent.q2.array[0, 1] = [30, 20], [10, 40]
        agent.update(make_step(0, 0, 1, 1))
        outcomes.add((agent.q1[0][0], agent.q2[0][0]))
    assert outcomes == {(10, 0), (0, 19)}


def test_q_lambda_cuts_and_replaces_traces():
    agent = somrl.QLambda(Scripted([]), **SETTINGS, lam=1)
    agent.q.array[0] = INITIAL_Q
    agent.update(make_step(0, 1, 1, 1))
    agent.update(make_step(1, 1, 2, 2))
    assert agent.q[0][1] == pytest.approx(2.8)
    agent = somrl.QLambda(Scripted([]), **SETTINGS, lam=1)
    agent.update(make_step(0, 0, 0, 0))
    agent.update(make_step(0, 0, 2, 1))
    assert agent.q[0][0] == 1  # an accumulating trace would give 1.9


def test_q_learning_maximum_excludes_masked_action():
    agent = somrl.QLearning(Scripted([]), **SETTINGS | {"alpha": 1})
    agent.q.array[0] = INITIAL_Q
    agent.update(make_step(0, 0, 0, 2, next_allowed=(True, False)))
    assert agent.q[0][0] == pytest.approx(0.9 * 6)


def make_wrapped_env(actions=None, **settings):
    return somrl.SOMObservation(Sampled(spaces.Box(0, 1, (2,)), actions), **settings)


def test_q_value_is_mean_over_maps():
    agent = somrl.QLearning(make_wrapped_env(maps=2, shape=2), **SETTINGS)
    agent.q.array[:, :, 0] = [[1, 10], [3, 30]]
    agent.update(make_step([0, 0], 0, 0, [1, 1]))  # error 0.9 * 20 - 2 = 16
    assert agent.q.array[:, :, 0].tolist() == [[9, 10], [11, 30]]


def test_neighbourhood_update_uses_each_unit_error():
    agent = somrl.NeighbourhoodQLearning(make_wrapped_env(maps=1, shape=3), **SETTINGS, width=1)
    agent.q.array[0, :, 0] = [2, 4, 20]
    agent.update(make_step(0, 0, 10, 1, terminated=True))
    expected = [2 + 0.5 * 8, 4 + 0.5 * np.exp(-0.5) * 6, 20 - 0.5 * np.exp(-2) * 10]
    np.testing.assert_allclose(agent.q.array[0], np.column_stack([expected, np.zeros(3)]))


def test_hierarchical_neighbourhood_is_product_of_levels():
    env = make_wrapped_env(maps=1, shape=[2, 3], hierarchy=[[0], [1]])
    agent = somrl.NeighbourhoodQLearning(env, **SETTINGS, width=1)
    agent.update(make_step(3, 0, 2, 1, terminated=True))
    np.testing.assert_allclose(agent.q.array[0, :, 0], np.exp(-np.array([1, 2, 5, 0, 1, 4]) / 2))


def test_action_map_update_spreads_over_both_lattices():
    env = make_wrapped_env(spaces.Box(-1, 1, (1,)), maps=1, shape=2)
    agent = somrl.ActionMapQLearning(env, **SETTINGS, width=2, action_levels=2)
    agent.update(make_step(0, 1, 2, 1, terminated=True))
    np.testing.assert_allclose(agent.q.array[0], np.outer(np.exp([0, -1 / 8]), np.exp([-1 / 2, 0])))


def replay_script(script, v, a, **settings):
    """The tables after one backward pass over the reference script."""
    agent = somrl.ReplayQLearning(Scripted(script), **SETTINGS | {"lam": 0.5} | settings)
    agent.v.array[0, :, 0], agent.a.array[0] = v, a
    agent.learn(len(script))
    agent.replay_buffer.sample_segments = lambda *_: np.arange(len(script) + 1)[None]
    agent.updates.array[...] = np.inf  # no extra step size
    agent.replay(1)
    return agent.v.array[0, :, 0], agent.a.array[0]


def test_replay_matches_hand_computation():
    v, a = replay_script(TRAJECTORY, [1, 2, 4], [[-1, 0], [1, 0], [-1, 0]], alpha_advantage=0.1)
    # Backwards:  delta = 3 - 4 = -1, G = 3.5;  delta = 2 + 3.15 - 2 = 3.15, G = 3.575;
    # delta = 1 + 3.2175 - 1 = 3.2175.
    np.testing.assert_allclose(v, [1 + 3.2175 / 2, 2 + 3.15 / 2, 3.5])
    np.testing.assert_allclose(a, [[-1, 0.32175], [1 + 0.215, 0], [-1, -0.1]])


def test_replay_without_advantage_uses_lambda_return():
    _, q = replay_script(TRAJECTORY, 0, INITIAL_Q, advantage=False)
    # delta = -7, G = 6.5;  delta = 2 + 5.85 - 4 = 3.85, G = 5.925;  delta = 1 + 5.3325 - 1.
    np.testing.assert_allclose(q, [[0, 1 + 5.3325 / 2], [4 + 3.85 / 2, 2], [6, 6.5]])


@pytest.mark.parametrize(("terminated", "target"), [(False, 10), (True, 1)])
def test_replay_bootstraps_at_time_limit(terminated, target):
    v, _ = replay_script([(2, 1, terminated, True)], [0, 0, 10], 0, alpha=1)
    assert v[0] == pytest.approx(target)


def test_predict_uses_policy_average():
    script = [(0, 0, False, False)] * 64
    agent = somrl.ReplayQLearning(Scripted(script), replays=0, seed=0)
    agent.a.array[0, 0] = [32, 0]
    agent.learn(32).a.array[0, 0] = [0, 1]
    agent.learn(32)  # the first half of the steps weighs 1 / 2^5
    np.testing.assert_allclose(agent.preferences(np.array([0])), [1, 31 / 32])
    assert agent.predict(0, deterministic=True)[0] == 0
    agent.average = False
    assert agent.predict(0, deterministic=True)[0] == 1
