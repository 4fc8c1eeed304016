from copy import deepcopy

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from toy_envs import Sampled

import somrl
from somrl.explainability.explanation import explain
from somrl.explainability.permutation_importance import compute_importance
from somrl.explainability.state_decoder import StateDecoder

OBSERVATION = np.array([-0.5, 0.001], np.float32)


def test_explain_reports_prototype_visits_and_votes_of_each_winner(car_agent):
    explanation = explain(car_agent, OBSERVATION)
    winners = range(3), car_agent.task.encode(OBSERVATION)[0].state[0]
    rows = car_agent.q.array[winners]
    np.testing.assert_allclose(explanation.prototypes, car_agent.task.env.prototypes[winners])
    np.testing.assert_allclose(explanation.visits, car_agent.visits.array[winners].sum(axis=1))
    np.testing.assert_allclose(explanation.votes, rows - rows.max(axis=1, keepdims=True))
    heading, _, *lines = explanation.table().splitlines()
    assert explanation.action == rows.mean(axis=0).argmax()
    assert heading.split()[-1] == "observation[1]"
    assert [int(line.split()[3]) for line in lines] == rows.argmax(axis=1).tolist()


@pytest.mark.parametrize("agent_class", [somrl.ReplayQLearning, somrl.DoubleQLearning])
def test_explain_mean_vote_equals_preference(agent_class):
    env = somrl.SOMObservation(gym.make("MountainCar-v0"), maps=3, seed=0)
    agent = agent_class(env, seed=0).learn(900)
    explanation = explain(agent, OBSERVATION)
    mean = explanation.votes.mean(axis=0)
    np.testing.assert_allclose(
        mean - mean.max(), explanation.values - explanation.values.max(), atol=1e-9
    )
    assert explanation.action == agent.predict(OBSERVATION, deterministic=True)[0]


def test_explain_without_maps_has_one_vote_and_no_prototype():
    explanation = explain(somrl.QLearning(gym.make("FrozenLake-v1")), 6)
    assert explanation.units.tolist() == [6]
    assert explanation.prototypes.size == 0
    assert explanation.table().splitlines()[-1].split() == ["0", "6", "0", "none", "0"]


def test_explanation_str_has_four_lines(switch_agent):
    assert str(switch_agent.explain([0, 1, 1])).splitlines() == [
        "Action:            heat, with value 2",
        "Margin:            2 over rest",
        "Decided by:        cold = 1 (100%)",
        "Nearest prototype: none: the state has row 3 (visits 3)",
    ]


def test_importance_equals_preference_lost_by_permutation(switch_agent):
    decoder = StateDecoder(switch_agent)
    # Half of the other states differ in the deciding entry, and the wrong action costs 2.
    np.testing.assert_allclose(compute_importance(decoder), [[0, 0, 1]], atol=0.1)
    # With day=1, "air" is now best by 0.01. Flipping day costs 3 from 0, and 0.01 from 1.
    switch_agent.q.array[0, 4:, 2] = 2.01
    scores = compute_importance(decoder, np.array([0, 0, 1]))[0]
    np.testing.assert_allclose(scores, [1.5, 0, 1], atol=0.15)
    scores = compute_importance(decoder, np.array([1, 0, 1]))[0]
    np.testing.assert_allclose(scores, [0.005, 0, 0], atol=0.001)


def test_explain_excludes_masked_action_from_runner_up():
    agent = somrl.QLearning(gym.make("Taxi-v4"), seed=0).learn(50)
    state = int(agent.visits.array[0].sum(axis=1).argmax())
    valid_actions = np.flatnonzero(agent.env.unwrapped.action_mask(state))
    agent.q.array[0, state] = 100
    agent.q.array[0, state, valid_actions] = -3 * np.arange(len(valid_actions))
    explanation = agent.explain(state)
    assert (explanation.action, explanation.runner_up, explanation.margin) == (
        valid_actions[0],
        valid_actions[1],
        3,
    )


class ThresholdQuantiser(somrl.Quantiser):
    def setup(self):
        return 1, 2

    def fit(self, states):
        pass

    def encode(self, features):
        return (features[:, [137]] > 0).astype(int)


def test_explain_finds_deciding_feature_among_many():
    raw_env = Sampled(spaces.Box(-1, 1, (300,)))
    env = somrl.SOMObservation(raw_env, quantiser=f"{__name__}:ThresholdQuantiser")
    agent = somrl.QLearning(env, seed=0).learn(100)
    agent.q.array[0] = np.eye(2)
    explanation = agent.explain(np.full(300, 0.5))
    assert np.flatnonzero(explanation.influence).tolist() == [137]
    assert "observation[137] = 0.5 (100%)" in str(explanation)
    assert ", ... (map 0, unit 1," in str(explanation)


def test_explanation_shows_nearest_prototype_in_user_units_and_order(car_agent):
    agent = deepcopy(car_agent)
    agent.task.rename({"observation[1]": "speed (m/s)", "observation[0]": "position (m)"})
    prototype = agent.task.env.prototypes[2, 7]
    explanation = agent.explain(prototype)
    assert explanation.nearest == 2
    expected = f"speed = {prototype[1]:.3g} m/s, position = {prototype[0]:.3g} m (map 2, unit 7,"
    assert expected in str(explanation).splitlines()[-1]


def test_explain_rejects_batch(car_agent):
    with pytest.raises(ValueError, match="one observation"):
        explain(car_agent, np.stack([OBSERVATION, OBSERVATION]))
