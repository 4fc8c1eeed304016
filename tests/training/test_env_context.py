"""A task's feature and action names, from spaces, metadata and `rename`."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from toy_envs import Sampled

import somrl
from somrl.training.env_context import Task

PAIR_SPACE = spaces.Box(-1, 1, (2,))
HOUSE_SPACE = spaces.Dict(
    {"wind": PAIR_SPACE, "door": spaces.Discrete(2, start=1), "heat": spaces.Box(0, 1)}
)


def make_agent(observations=HOUSE_SPACE, actions=None, **metadata):
    env = Sampled(observations, actions)
    env.metadata = metadata
    return somrl.QLearning(somrl.SOMObservation(env, maps=1, shape=2), seed=0)


def to_strings(labels):
    return list(map(str, labels))


def test_names_default_to_dict_keys_in_flattened_order():
    names = make_agent().task.names
    assert to_strings(names.features) == ["door=1", "door=2", "heat", "wind[0]", "wind[1]"]
    observation = {"wind": np.float32([0.3, 0.4]), "heat": np.float32([0.5]), "door": 2}
    np.testing.assert_allclose(spaces.flatten(HOUSE_SPACE, observation), [0, 1, 0.5, 0.3, 0.4])
    assert names.get_display_order() == [0, 1, 2, 3]
    assert names.get_display_order(observation) == [2, 3, 1, 0]
    assert to_strings(names.actions) == ["action"]
    assert names.action_names == []


@pytest.mark.parametrize(
    ("feature_names", "features", "order"),
    [
        ({"wind": "gust (m/s)"}, "door=1,door=2,heat,gust[0] (m/s),gust[1] (m/s)", [2, 3, 0, 1]),
        ({"wind": ("u", "v"), "door": "lid"}, "lid=1,lid=2,heat,u,v", [2, 3, 0, 1]),
        (["heat (°C)", "wind", "door"], "door=1,door=2,heat (°C),wind[0],wind[1]", [1, 2, 3, 0]),
        (["lid", " T  (K)\r\n", "u", "v"], "lid=1,lid=2,T (K),u,v", [0, 1, 2, 3]),
        (np.array(["shut", "open", "T", "u", "v"]), "shut,open,T,u,v", [0, 1, 2, 3]),
    ],
)
def test_names_accept_each_form_of_metadata(feature_names, features, order):
    names = make_agent(feature_names=feature_names).task.names
    assert ",".join(to_strings(names.features)) == features
    assert names.get_display_order() == order


def test_names_take_the_unit_from_the_last_brackets():
    names = make_agent(PAIR_SPACE, feature_names=["cos(angle)", "k (W/(m K))"]).task.names
    assert names.features == [("cos(angle)", ""), ("k", "W/(m K)")]


@pytest.mark.parametrize(
    ("space", "action_names", "actions", "choices"),
    [
        (spaces.Discrete(2), ["off", "on"], ["action"], ["off", "on"]),
        (PAIR_SPACE, ["battery (kW)", "pump"], ["battery (kW)", "pump"], []),
        (spaces.MultiBinary(2), ["fan", "lamp"], ["fan", "lamp"], []),
        (spaces.MultiBinary(2), list("abcd"), ["action[0]", "action[1]"], list("abcd")),
        (spaces.Box(0, 1), list("abcde"), ["action"], list("abcde")),
    ],
)
def test_names_label_action_dimensions_or_single_actions(space, action_names, actions, choices):
    names = make_agent(actions=space, action_names=action_names).task.names
    assert (to_strings(names.actions), names.action_names) == (actions, choices)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"features": ["a", "b"]}, "4 features, but 2 names"),
        ({"features": "abcd"}, "valid list"),
        ({"features": {"heet": "T"}}, "did you mean 'heat'"),
        ({"features": {"wind": ["u"]}}, "wind has 2 entries, but 1"),
        ({"features": ["heat", "lid", "u", "v"]}, "'heat' would name the feature 'door'"),
        ({"features": {"heat": "T"}, "actions": ["on"]}, "expected 2 action_names for .*, got 1"),
    ],
)
def test_rename_rejects_invalid_names_and_changes_nothing(arguments, message):
    task = make_agent().task
    with pytest.raises(ValueError, match=message):
        task.rename(**arguments)
    assert task.names.features[2].name == "heat"


def test_names_ignore_mismatched_metadata_with_a_warning():
    with pytest.warns(UserWarning, match="feature_names.*2 features, but 3"):
        agent = make_agent(PAIR_SPACE, feature_names=["a", "b", "c"], action_names=["off", "on"])
    assert agent.task.names.features[0].name == "observation[0]"
    assert agent.task.names.action_names == ["off", "on"]


def test_rename_overrides_metadata_after_loading(tmp_path):
    agent = make_agent(feature_names={"door": "lid", "heat": "T"}, action_names=["off", "on"])
    agent.task.rename({"heat": "oven (°C)"})
    agent.save(tmp_path / "a.somrl")
    for env in None, Sampled(HOUSE_SPACE), agent.task.env:
        names = somrl.load(tmp_path / "a.somrl", env).task.names
        assert to_strings(names.entries[:2]) == ["lid", "oven (°C)"]
        assert names.get_display_order() == [1, 0, 2, 3]
        assert names.action_names == ["off", "on"]


def test_rename_keeps_the_names_of_other_features():
    task = make_agent().task
    task.rename({"door": "lid", "heat": "T"})
    task.rename({"heat": "oven"})
    assert to_strings(task.names.entries[:2]) == ["lid", "oven"]
    assert task.names.get_display_order()[0] == 1


def test_from_saved_uses_default_names_if_the_file_has_none():
    saved = somrl.QLearning(gym.make("Blackjack-v1")).task.to_saved()
    del saved["names"]
    assert to_strings(Task.from_saved(saved).names.entries) == [
        f"observation[{i}]" for i in range(3)
    ]
