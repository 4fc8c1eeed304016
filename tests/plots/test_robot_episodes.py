import gymnasium as gym
import numpy as np

import somrl
from somrl import plots
from somrl.envs.planner import PotentialField


def test_trajectories_share_scene_and_group_by_outcome(ax):
    env = gym.make("somrl/Navigation-v0", world="office", max_episode_steps=60)
    plots.trajectories(PotentialField(env), env, ax, episodes=12)
    lines = {collection.get_label(): collection for collection in ax.collections}
    counts = {
        name: len(lines[name].get_segments()) for name in ("arrived", "collided", "timed out")
    }
    assert sum(counts.values()) == 12
    assert counts["arrived"]
    assert counts["timed out"]
    assert [text.get_text() for text in ax.get_legend().texts] == [
        f"{name}: {count}" for name, count in counts.items()
    ]
    assert all(len(line) == 61 for line in lines["timed out"].get_segments())
    points = np.vstack([line for name in counts for line in lines[name].get_segments()])
    assert not any(wall.contains_points(points).any() for wall in ax.collections[0].get_paths())
    plotted_scene = env.unwrapped.simulator.episodes[0].scene
    env.reset()
    assert env.unwrapped.simulator.episodes[0].scene is not plotted_scene


def test_success_rate_matches_evaluation(ax):
    env = gym.make("somrl/Navigation-v0", world="office", max_episode_steps=60)
    evaluation = somrl.evaluate(PotentialField(env), env, 12, seed=3)
    arrived, collided, timed_out = (
        line.get_ydata()
        for line in plots.success_rate(PotentialField(env), env, ax, episodes=12, seed=3).lines
    )
    assert 0 < arrived[-1] == evaluation.success_rate < 1
    assert collided[-1] == evaluation.collision_rate
    assert np.flatnonzero(timed_out).tolist() == [60]
    assert np.flatnonzero(arrived + collided)[0] == evaluation.lengths.min()
    assert ax.get_title("left").startswith(f"Success rate {evaluation.success_rate:.0%}")
