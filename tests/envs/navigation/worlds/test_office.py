import math

import gymnasium as gym
import numpy as np

from somrl.envs import ENV_ID


def test_office_plans_vary_and_require_detours(has_free_path):
    env, plans, detours = gym.make(ENV_ID, world="office").unwrapped, set(), []
    for seed in range(20):
        env.reset(seed=seed)
        plans.add(env.simulator.episodes[0].scene.obstacles.tobytes())
        detours.append(
            (env.simulator.compute_shortest_path_length(0) + 0.4)
            / math.dist(env.pose[:2], env.goal)
        )
        assert has_free_path(env)
    assert len(plans) == 20
    assert np.mean(detours) > 1.15
    env.reset(seed=0, options={"start": (1, 1, 0), "goal": (11, 11)})
    assert env.pose == (1, 1, 0)
    assert has_free_path(env)
