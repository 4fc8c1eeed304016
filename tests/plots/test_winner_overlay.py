import gymnasium as gym
import pytest

import somrl
from somrl.plots.winner_overlay import WinnerOverlay


def test_winner_overlay_highlights_both_levels_for_any_key_order():
    raw_env = gym.make("somrl/Navigation-v0", sensors=12)
    levels = {"hierarchy": ["proximity", "goal"], "shape": [(6, 6), 10]}
    env = somrl.SOMObservation(raw_env, maps=2, seed=0, **levels)
    agent = somrl.QLearning(env, seed=0).learn(700)
    observation, _ = raw_env.reset(seed=0)
    encoded, _ = agent.task.encode(observation)
    unit = encoded.state[0, 1]
    top_highlight, sub_highlight, arrows = WinnerOverlay(agent, raw_env, map_index=1).highlight(
        encoded
    )
    assert top_highlight.get_xy()[:-1].mean(axis=0).tolist() == [unit // 10 % 6, -(unit // 60)]
    assert sub_highlight.get_xy()[:-1].mean(axis=0).tolist() == [unit % 10, 0]
    ahead = env.prototypes[1, unit, env.encoder.layout.names.index("goal[0]")]
    assert arrows.V[unit % 10] == pytest.approx(ahead)
