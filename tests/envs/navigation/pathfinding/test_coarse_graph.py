import numpy as np
import pytest

from somrl.envs.planner import Planner


@pytest.fixture
def maze(make_text_env, monkeypatch):
    """Return a grid of rooms with some doors closed, which is planned as a large map."""
    monkeypatch.setattr("somrl.envs.navigation.worlds.scene.LARGE_NODE_COUNT", 0)
    monkeypatch.setattr("somrl.envs.navigation.pathfinding.coarse_graph.BLOCK_SIZE", 7)
    wall = np.zeros((60, 60), bool)
    wall[::6], wall[:, ::6] = True, True
    rng = np.random.default_rng(0)
    for doors in wall[::6, 3::6], wall[3::6, ::6]:
        doors[...] = rng.random(doors.shape) < 0.3
    return make_text_env(" ".join(map("".join, np.where(wall, "#", "."))))


def test_band_contains_near_optimal_path(maze):
    ratios, fractions = [], []
    for seed in range(20):
        maze.reset(seed=seed)
        scene, start, goal, _ = maze.simulator.episodes[0]
        band, full = (
            scene.compute_cost_field(start[:2], goal),
            scene._solve_field(scene.clearance, None, goal, 2.0),
        )
        node = scene.find_free_node(start[:2])
        ratios.append(band[node] / full[node])
        fractions.append(np.isfinite(band).sum() / np.isfinite(full).sum())
    assert np.mean(ratios) < 1.03
    assert max(ratios) < 1.15
    assert np.mean(fractions) < 0.2


def test_path_is_replanned_outside_band(maze):
    maze.reset(seed=0)
    scene, start, goal, _ = maze.simulator.episodes[0]
    region = maze.simulator.worlds[0].regions
    outside = np.isinf(scene.compute_cost_field(start[:2], goal)) & (scene.clearance > 0.29)
    node = np.flatnonzero(outside & (region == region[scene.find_free_node(goal)]))[0]
    maze.simulator.robots["x"], maze.simulator.robots["y"] = scene.lattice.get_position(node)
    observation, reward, *_ = maze.step(5)
    assert abs(reward) < 0.2
    planner = Planner(maze)
    for _ in range(2000):
        observation, _, terminated, _, info = maze.step(planner.predict(observation)[0])
        if terminated:
            break
    assert info["is_success"]
