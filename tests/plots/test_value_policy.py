import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers import TransformObservation
from toy_envs import Sampled

import somrl
from somrl import plots
from somrl.explainability.state_decoder import StateDecoder
from somrl.plots.summary import make_policy_figure


def get_cell_values(ax):
    return np.ma.filled(ax.collections[0].get_array(), np.nan)


def test_policy_and_value_match_agent_at_each_prototype(ax, car_agent):
    prototypes, value_ax = car_agent.task.env.prototypes[1], ax.figure.add_subplot()
    plots.policy(car_agent, ax, which=1, actions=["left", "coast", "right"])
    plots.value(car_agent, value_ax, which=1)
    np.testing.assert_array_equal(
        get_cell_values(ax), car_agent.predict(prototypes, deterministic=True)[0]
    )
    np.testing.assert_allclose(
        get_cell_values(value_ax), car_agent.q_values(prototypes).max(axis=1)
    )
    legend = ax.get_legend()
    assert legend.get_texts()[2].get_text() == "right"
    assert legend.get_patches()[2].get_facecolor() == ax.collections[0].to_rgba(2)


def test_value_over_slices_through_given_state(ax):
    agent = somrl.QLearning(somrl.SOMObservation(gym.make("CartPole-v1"), maps=2), seed=0)
    at = np.array([0.01, 0, -0.02, 0])
    mesh = plots.value_over(agent.learn(800), ax, features=(3, 1), at=at).collections[0]
    corners = mesh.get_coordinates()
    centres = ((corners[1:, 1:] + corners[:-1, :-1]) / 2).reshape(-1, 2)
    states = np.tile(at, (len(centres), 1))
    states[:, [3, 1]] = centres
    np.testing.assert_allclose(get_cell_values(ax).ravel(), agent.q_values(states).max(axis=1))


def test_policy_over_selects_pole_angle_and_angular_velocity(ax):
    agent = somrl.train("CartPole-v1", 10_000, seed=0)
    plots.policy_over(agent, ax, names=["x", "v", "angle (rad)", "spin (rad/s)"])
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("angle (rad)", "spin (rad/s)")
    actions = get_cell_values(ax)
    assert actions[25:35, 25:35].mean() < 0.2
    assert actions[-35:-25, -35:-25].mean() > 0.8


def test_policy_over_has_one_cell_per_discrete_value(ax, switch_agent):
    plots.policy_over(switch_agent, ax, features=["cold", "door"], at=[1, 0, 0])
    assert get_cell_values(ax).tolist() == [[0, 1], [0, 1]]
    assert ax.get_xlabel() == "cold"


def test_policy_figure_selects_features_per_action_dimension():
    env = Sampled(gym.spaces.MultiDiscrete([2] * 4), gym.spaces.Box(-1, 1, (2,)))
    env.metadata = {"feature_names": list("abcd"), "action_names": ["fan (W)", "pump (W)"]}
    agent = somrl.ActorCritic(env, average=0, seed=0)
    a, b, c, d = np.unravel_index(range(16), [2] * 4)
    agent.visits.array[...], agent.mu.array[0] = 1, np.transpose([a - c, b - d])
    fan, _, pump = make_policy_figure(agent).axes
    assert [ax.get_xlabel() + ax.get_ylabel() for ax in (fan, pump)] == ["ac", "bd"]
    assert get_cell_values(pump).tolist() == [[0, 1], [-1, 0]]
    assert pump.child_axes[0].get_ylabel() == "pump (W)"


def test_policy_figure_shows_one_map_of_stack_only_on_request(car_agent):
    assert not any("map" in ax.get_title("left") for ax in make_policy_figure(car_agent).axes)
    assert make_policy_figure(car_agent, 0).axes[0].get_title("left").endswith("map 0 of 3")


@pytest.mark.parametrize("is_continuous", [False, True])
def test_policy_over_colours_visited_states_if_slice_is_uniform(ax, is_continuous):
    action_space = gym.spaces.Box(-1, 1, (1,)) if is_continuous else gym.spaces.Discrete(2)
    agent_class = somrl.ActorCritic if is_continuous else somrl.QLearning
    settings = {"average": 0} if is_continuous else {}
    agent = agent_class(Sampled(gym.spaces.MultiDiscrete([2, 2, 4]), action_space), **settings)
    is_rare = np.arange(16) % 4 == 3  # never at the median of the last entry
    agent.visits.array[...] = 1
    (agent.mu if is_continuous else agent.q).array[0, :, -1] = is_rare
    plots.policy_over(agent, ax, features=[0, 2])
    assert ax.get_title("left") == "Greedy action in visited states"
    states = StateDecoder(agent).visited_states
    np.testing.assert_array_equal(ax.collections[0].get_offsets().round(), states[:, :2])
    np.testing.assert_array_equal(get_cell_values(ax), states[:, 2] == 3)
    fixed_ax = plots.policy_over(agent, ax.figure.add_subplot(), features=[0, 2], at=[0, 0, 3])
    assert get_cell_values(fixed_ax).tolist() == [[1, 1], [1, 1]]


def test_policy_figure_widens_for_long_legend(switch_agent):
    switch_agent.task.rename(actions=["rest", "heat", "open every window in the whole house"])
    figure = make_policy_figure(switch_agent)
    policy, value = figure.axes
    assert policy.get_tightbbox().x1 < value.get_tightbbox().x0
    assert value.get_tightbbox().x1 < figure.bbox.x1


def test_policy_without_maps_masks_unvisited_states(ax):
    agent = somrl.QLearning(gym.make("FrozenLake-v1"), seed=0).learn(1000)
    actions = get_cell_values(plots.policy(agent, ax))
    assert np.isnan(actions[[5, 7, 11, 12, 15]]).all()
    assert actions[4] == agent.predict(4, deterministic=True)[0]
    assert [text.get_text() for text in ax.get_yticklabels()] == ["0", "4", "8", "12"]


def test_value_of_large_table_shows_most_visited_states(ax):
    lake = gym.make("FrozenLake-v1")
    env = TransformObservation(lake, lambda state: state * 1000, gym.spaces.Discrete(16_000))
    agent = somrl.QLearning(env, seed=0).learn(300)
    values = get_cell_values(plots.value(agent, ax))
    assert len(values) == 2500
    assert np.isfinite(values).sum() == agent.visits.array[0].any(axis=1).sum()


class SignQuantiser(somrl.Quantiser):
    def setup(self):
        return 1, 2

    def fit(self, states):
        pass

    def encode(self, features):
        return (features[:, :1] > 0).astype(int)


def make_position_env():
    space = gym.spaces.Box(-2, 2, (1,))
    return TransformObservation(gym.make("MountainCar-v0"), lambda state: state[:1], space)


@pytest.mark.parametrize("steps", [0, 700])
@pytest.mark.parametrize(
    ("make_env", "map_settings", "agent_settings", "panel_count"),
    [
        (make_position_env, {"maps": 1, "shape": 30}, {}, 4),
        (make_position_env, {"quantiser": f"{__name__}:SignQuantiser"}, {}, 2),
        (lambda: gym.make("somrl/Navigation-v0"), {"hierarchy": ["proximity", "goal"]}, {}, 2),
        (lambda: gym.make("Pendulum-v1"), {"quantiser": "tiles"}, {"action_levels": 50}, 2),
        (lambda: gym.make("Pendulum-v1"), {"quantiser": "random"}, {"action_map": True}, 2),
        (lambda: gym.make("Blackjack-v1"), {"quantiser": "random", "maps": 2}, {}, 2),
    ],
)
def test_policy_figure_supports_every_quantiser(
    make_env, map_settings, agent_settings, panel_count, steps
):
    env = somrl.SOMObservation(make_env(), **map_settings)
    agent = somrl.QLearning(env, seed=0, **agent_settings)
    figure = make_policy_figure(agent.learn(steps) if steps else agent)
    assert len(figure.axes) == panel_count
    assert set(get_cell_values(figure.axes[-2]).ravel()) <= set(range(agent.actions.count))
    assert np.isfinite(get_cell_values(figure.axes[-1])).all()
