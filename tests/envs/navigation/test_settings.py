import math

import gymnasium as gym
import numpy as np
import pytest

from somrl.envs import ENV_ID


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"start": (2.5, 0.5, 0)}, "drawing.txt: the start .* not in free space"),
        ({"start": (1.9, 0.5, 0)}, "touch a wall"),
        ({"goal": (30, 1)}, "goal .* outside the map"),
        ({"start": (1, 1, 0), "goal": (4, 1)}, "not connected"),
        ({"start": (1, 1)}, r"\(x, y, heading\)"),
        ({"goal": (1, math.nan)}, "finite"),
        ({"cell_size": 0.1}, "drawing.txt: no free space is wide enough"),
        ({"guidance": "Path"}, "guidance"),
        ({"drive": "diff"}, "drive='diff' .* 'omni' or 'differential'"),
        ({"field_of_view": 270}, "radians"),
        ({"unmapped": -1}, "unmapped"),
        ({"pedestrians": 1.5}, "expected an integer"),
        ({"sensors": 0}, "sensors"),
        ({"sensors": 2.5}, "expected an integer"),
        ({"goal_radius": "1"}, "goal_radius"),
        ({"continuous": "no"}, "expected a boolean"),
    ],
)
def test_invalid_setting_error_names_cause(make_text_env, settings, cause):
    with pytest.raises(ValueError, match=cause):
        make_text_env("..#.. ..#..", **settings)


@pytest.mark.parametrize(
    ("settings", "options", "cause"),
    [
        ({"world": "cluter"}, None, "unknown world"),
        ({"world": []}, None, "world=.* a name, a path or a list"),
        ({"body_length": 3}, None, "no space"),
        ({"body_length": 3, "world": "office"}, None, "too small"),
        ({}, {"goal": (11, 5)}, "outside"),
        ({}, {"gaol": (1, 5)}, "unknown reset options"),
    ],
)
def test_invalid_world_or_option_error_names_cause(settings, options, cause):
    with pytest.raises(ValueError, match=cause):
        gym.make(ENV_ID, **settings).reset(seed=0, options=options)


def test_guidance_defaults_to_path_on_map_files(make_text_env):
    def observe_goal_x(**settings):
        return make_text_env("G.... ####. .....", start=(1, 0.5, 0), **settings).reset()[0]["goal"][
            0
        ]

    assert observe_goal_x() > 0.99
    assert observe_goal_x(guidance="straight") < 0
    assert not gym.make(ENV_ID).unwrapped.simulator.settings.follows_path


@pytest.mark.parametrize(
    "settings",
    [
        {"sensors": np.int32(8), "sensor_range": np.float32(2), "goal_radius": 1},
        {"continuous": 1, "dead_ends": np.True_, "sense_change": 0, "sensor_noise": False},
        {"start": np.array([5, 5, 0]), "goal": [np.float32(1), 1]},
        {"world": ("clutter", np.str_("office")), "start": None},
    ],
)
def test_settings_accept_numpy_and_equivalent_values(settings):
    env = gym.make(ENV_ID, **settings)
    assert env.reset(seed=0)[0] in env.observation_space
