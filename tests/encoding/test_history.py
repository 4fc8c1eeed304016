"""The features of a history, and the selection of observation keys."""

import numpy as np
import pytest
from gymnasium import spaces

from somrl.common.labels import SpaceLabels
from somrl.encoding.history import make_layout

SPACE = spaces.Dict(door=spaces.Discrete(2), heat=spaces.Box(0, 99, ()))
ACTIONS = spaces.Discrete(3, start=-1)


def test_history_layout_differences_boxes_and_keeps_categories():
    layout = make_layout(SPACE, ACTIONS, 3)
    frames = layout.frame.flatten({"door": [0, 1, 1, 1], "heat": [10, 13, 20, 50]}, batch=True)
    features = layout.compute_episode_features(frames, [1, -1, 1, 1], np.array([1, 0, 0, 1]))
    assert features.tolist() == [
        [1, 0, 10, *[1, 0, 0, 0, 1, 0], *[1, 0, 0, 0, 1, 0]],
        [0, 1, 13, *[1, 0, 3, 0, 0, 1], *[1, 0, 0, 0, 1, 0]],
        [0, 1, 20, *[0, 1, 7, 1, 0, 0], *[1, 0, 3, 0, 0, 1]],
        [0, 1, 50, *[0, 1, 0, 0, 1, 0], *[0, 1, 0, 0, 1, 0]],
    ]


def test_history_layout_derives_labels():
    labels = SpaceLabels(SPACE, ACTIONS, {"heat": "heat (°C)"})
    assert list(map(str, make_layout(SPACE, ACTIONS, 3).extend_labels(labels).entries)) == [
        *["door", "heat (°C)"],
        *["previous door", "heat change (°C)", "previous action"],
        *["door 2 steps ago", "previous heat change (°C)", "action 2 steps ago"],
    ]


@pytest.mark.parametrize("keys", [["heat", "door"], "heat, door"])
def test_make_layout_keeps_key_order_of_space(keys):
    space = spaces.Dict({**SPACE, "mission": spaces.Text(5)})
    assert make_layout(space, ACTIONS, observation_keys=keys).observation_keys == ["door", "heat"]


@pytest.mark.parametrize(
    ("space", "settings", "message"),
    [
        (SPACE, {"history_length": 0}, "history_length=0"),
        (SPACE, {"history_length": 10**9}, "history_length=1000000000 gives"),
        (spaces.Dict({"t-1": ACTIONS}), {"history_length": 2}, "reserves .* 't-1'"),
        (SPACE, {"observation_keys": ["haet"]}, "observation_keys .* did you mean 'heat'"),
        (SPACE, {"observation_keys": []}, r"observation_keys=\[\]"),
        (ACTIONS, {"observation_keys": ["heat"]}, "requires a Dict"),
        (spaces.Dict(mission=spaces.Text(5)), {}, "'mission' is not supported.* observation_keys"),
    ],
)
def test_make_layout_rejects_invalid_settings(space, settings, message):
    with pytest.raises(ValueError, match=message):
        make_layout(space, ACTIONS, **settings)
