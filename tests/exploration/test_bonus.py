import numpy as np
from toy_envs import Scripted

import somrl


def test_bonus_decays_with_visits_and_is_not_logged(tmp_path):
    env = Scripted([(0, 0, False, False)] * 2 + [(0, 0, False, True)], actions=1)
    agent = somrl.QLearning(env, bonus=6, gamma=0, alpha=1).learn(3, log=tmp_path)
    assert agent.q[0] == 6 / np.sqrt(1 + 3)
    assert (tmp_path / "monitor.csv").read_text().splitlines()[2].startswith("0.0,3,")
