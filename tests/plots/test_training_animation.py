import gymnasium as gym
import numpy as np

import somrl
from somrl import plots


def test_growth_animates_generations_with_fixed_limits(ax, tmp_path):
    growth = plots.Growth()
    env = somrl.SOMObservation(gym.make("MountainCar-v0"), maps=1, shape=(3, 3), seed=0)
    somrl.QLearning(env, seed=0).learn(1600, callback=growth)
    generations = [snapshot.quantiser.generation for snapshot in growth.generations]
    assert generations == list(range(1, env.generation + 1))
    assert len(generations) > 1
    drawn = []

    def record_frame(frame, total):
        drawn.append((ax.collections[-1].get_offsets(), ax.get_xlim()))

    growth.animate(ax).save(
        tmp_path / "growth.gif", writer="pillow", progress_callback=record_frame
    )
    assert len(drawn) == len(generations)
    assert drawn[0][1] == drawn[-1][1]
    assert not np.allclose(drawn[0][0], drawn[-1][0])
    np.testing.assert_allclose(drawn[-1][0], env.prototypes[0])
