import gymnasium as gym
import numpy as np
import pytest

import somrl
from somrl import plots
from somrl.envs.planner import demonstrations

AHEAD, LEFT, BEHIND, RIGHT = 0, 6, 12, 18


@pytest.fixture(scope="module")
def som():
    env = gym.make("somrl/Navigation-v0", world="workspace")
    observations = demonstrations(env, pairs=500, seed=0).observations
    samples = np.hstack([observations["proximity"], observations["goal"]])
    return somrl.HierarchicalSOM([(4, 6), 10], parts=[24, 2], seed=0).fit(samples)


def test_super_net_shows_free_space_walls_and_corridor(ax, som):
    full_range, readings = (
        np.array([path.vertices[:24] for path in collection.get_paths()])
        for collection in plots.super_net(som, ax).collections[:2]
    )
    centres = full_range.mean(axis=1, keepdims=True)
    rays = readings - centres
    assert (rays[:, AHEAD, 1] > 0).all()
    assert (rays[:, RIGHT, 0] > 0).all()
    relative_lengths = np.linalg.norm(rays, axis=2) / np.linalg.norm(full_range - centres, axis=2)
    blocked = {tuple(row) for row in relative_lengths[:, [AHEAD, LEFT, BEHIND, RIGHT]] < 0.75}
    assert {(0, 0, 0, 0), (0, 0, 0, 1), (0, 0, 1, 0), (0, 1, 0, 1)} <= blocked


def test_sub_net_arrows_point_up_for_ahead(ax, som):
    arrows, (ahead, left) = plots.sub_net(som, 7, ax).collections[1], som.level_prototypes(1)[7].T
    np.testing.assert_allclose([arrows.U, arrows.V], [-left, ahead], atol=1e-9)


@pytest.mark.parametrize(
    "settings", [{"shape": (2, 3)}, {"hierarchy": ["proximity", "goal"], "shape": [(2, 3), 4]}]
)
def test_perceptions_show_goal_and_action_of_each_unit(ax, settings):
    env = somrl.SOMObservation(gym.make("somrl/Navigation-v0"), maps=1, seed=0, **settings)
    agent = somrl.QLearning(env, seed=0).learn(700)
    agent.q.array[...] = np.random.default_rng(0).normal(size=agent.q.array.shape)
    agent.visits.array[...] = 1
    *_, bodies, _, dots = plots.perceptions(agent, ax).collections
    prototypes = env.prototypes[0]
    observations = {"proximity": prototypes[:, :24], "goal": prototypes[:, 24:]}
    expected_actions = agent.predict(observations, deterministic=True)[0]
    np.testing.assert_array_equal(dots.get_array(), expected_actions)
    centres = np.array([path.vertices[:4].mean(axis=0) for path in bodies.get_paths()])
    x, y = (dots.get_offsets() - centres.repeat(len(prototypes) // 6, axis=0)).T
    np.testing.assert_allclose(np.arctan2(-x, y), np.arctan2(*observations["goal"].T[::-1]))


def test_perceptions_reject_other_tasks(ax, car_agent):
    with pytest.raises(ValueError, match='24 "proximity" readings'):
        plots.perceptions(car_agent, ax)
