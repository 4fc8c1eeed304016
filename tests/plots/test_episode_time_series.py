import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from matplotlib.figure import Figure

import somrl
from somrl import plots

OUTLIER_STEP = 7
STEP_COUNT = 20


class HeatingEnv(gym.Env):
    """Has Dict keys that Gymnasium reorders, and one outlier in "heat" per episode."""

    observation_space = spaces.Dict(
        {"heat": spaces.Box(-np.inf, np.inf, (), float), "door": spaces.Discrete(2, start=1)}
    )
    action_space = spaces.Box(0, 3, (2,))

    def __init__(self):
        self.metadata, self.actions = {"action_names": ["fan (W)", "pump (kW)"]}, []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observations, self.actions = [], []
        return self.make_observation(), {}

    def make_observation(self):
        heat = -9999.0 if len(self.observations) == OUTLIER_STEP else self.np_random.uniform(18, 22)
        self.observations.append({"heat": np.array(heat), "door": 1 + len(self.observations) % 2})
        return self.observations[-1]

    def step(self, action):
        self.actions.append(action.copy())
        return self.make_observation(), float(action[0]), False, len(self.actions) == STEP_COUNT, {}


@pytest.fixture(scope="module")
def agent():
    return somrl.train(HeatingEnv(), 1000, seed=0, maps=2, shape=(3, 3))


def get_panels(agent, env, **options):
    return {ax.get_ylabel(): ax for ax in plots.time_series(agent, env, Figure(), **options)}


def test_time_series_matches_episode_in_user_order(agent):
    panels = get_panels(agent, env := HeatingEnv())
    assert ",".join(panels) == "heat,door,fan (W),pump (kW),reward,value,novelty"
    lines = {name: ax.lines[0].get_ydata() for name, ax in panels.items()}
    np.testing.assert_array_equal(
        lines["door"], [observation["door"] for observation in env.observations]
    )
    np.testing.assert_allclose(lines["pump (kW)"][:STEP_COUNT], np.array(env.actions)[:, 1])
    np.testing.assert_allclose(lines["reward"][:STEP_COUNT], np.array(env.actions)[:, 0])
    values = [agent.q_values(observation)[0] for observation in env.observations[:STEP_COUNT]]
    np.testing.assert_allclose(lines["value"][:STEP_COUNT], values)
    np.testing.assert_allclose(lines["novelty"], list(map(agent.novelty, env.observations)))


def test_outlier_is_marked_and_excluded_from_axis_limits(agent):
    heat = get_panels(agent, HeatingEnv())["heat"]
    assert heat.lines[0].get_xdata().tolist() == [OUTLIER_STEP]
    plane = plots.policy_over(agent, Figure().add_subplot())
    lattice = plots.lattice(agent, Figure().add_subplot(), features=["heat", "door=1"])
    for low, high in heat.get_ylim(), plane.get_ylim(), lattice.get_xlim():
        assert 10 < low < high < 30


def test_time_series_accepts_features_and_names(agent):
    panels = get_panels(
        agent, HeatingEnv(), features=["air", "door[1]"], names={"heat": "air (°C)"}
    )
    assert list(panels)[:3] == ["air (°C)", "door", "fan (W)"]
    with pytest.raises(ValueError, match="did you mean 'heat'"):
        get_panels(agent, HeatingEnv(), features=["heet"])


def test_time_series_selects_most_important_features():
    env = gym.make("somrl/Navigation-v0", max_episode_steps=5)
    panels = list(get_panels(somrl.train(env, 1500, seed=0), env))
    assert panels[6:] == ["goal[0]", "goal[1]", "action", "reward", "value", "novelty"]
