import pytest
import toy_envs

import somrl
from somrl.exploration import HEURISTICS, Heuristic


def test_registered_heuristic_is_applied_and_saved(monkeypatch, tmp_path):
    class RewardPenalty(Heuristic):
        def __init__(self, state):
            self.step_count = 0

        def process_transitions(self, state, batch):
            self.step_count += len(batch.to_steps())
            return batch._replace(reward=batch.reward - 1)

    monkeypatch.setitem(HEURISTICS, "tax", RewardPenalty)
    for without, value in ([], 2), (["tax"], 3):
        env = toy_envs.Scripted([(0, 3, True, False)], actions=1)
        agent = somrl.QLearning(env, alpha=1, without=without).learn(1)
        assert agent.q[0] == value
        agent.save(tmp_path / str(value))
    assert somrl.load(tmp_path / "2").heuristics.active["tax"].step_count == 1
    with pytest.raises(ValueError, match="did you mean 'opening'"):
        somrl.QLearning(env, without=["openin"])
