import gymnasium as gym
import numpy as np
import pytest
import toy_envs

import somrl


def make_wrapped_env(env=None, **settings):
    return somrl.SOMObservation(env or gym.make("Line-v0"), seed=0, **settings)


def test_table_rejects_float_indices():
    table = somrl.QLearning(toy_envs.Scripted([])).q
    with pytest.raises(IndexError, match="integer index"):
        table[0.7]
    with pytest.raises(IndexError, match="integer index"):
        table.add([1.0], 0, 1)
    with pytest.raises(TypeError):
        table.add([1], 0.5, 1)


class NestedTables(somrl.QLearning):
    def setup(self):
        super().setup()
        self.tables, self.named, self.later = [self.new_q_table()], {1: (self.new_q_table(),)}, []

    def update(self, step):
        if not self.later:
            self.later.append(self.new_q_table())
        before = self.q[step.state][step.action]
        super().update(step)
        for table in self.tables[0], self.named[1][0], self.later[0]:
            table.add(step.state, step.action, self.q[step.state][step.action] - before)


def test_nested_tables_are_transferred_and_saved(tmp_path):
    NestedTables(make_wrapped_env(), seed=0).learn(900).save(tmp_path / "agent")
    agent = somrl.load(tmp_path / "agent", env=gym.make("Line-v0")).learn(400)
    assert agent.generation == 3
    for table in agent.tables[0], agent.named[1][0], agent.later[0]:
        np.testing.assert_allclose(table.array, agent.q.array, atol=1e-9)
