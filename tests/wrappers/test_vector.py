import gymnasium as gym
import numpy as np
import pytest
import toy_envs
from gymnasium.vector import AutoresetMode

import somrl
from somrl.tabular.transitions import STEPPED


def make_line_envs(mode, num_envs=4):
    return gym.make_vec("Line-v0", num_envs, vector_kwargs={"autoreset_mode": mode})


class RecordingAgent(somrl.QLearning):
    def setup(self):
        super().setup()
        self._transitions = []

    def learn_from_batch(self, batch):
        state, next_state = batch.state, batch.next_state
        encode = self.task.indexer.encode
        np.testing.assert_array_equal(state.indices, encode(state.features))
        np.testing.assert_array_equal(next_state.indices, encode(next_state.features))
        for index in np.flatnonzero(batch.step_type >= STEPPED):
            before, after = state.features[index, 0], next_state.features[index, 0]
            self._transitions.append((before, batch.action[index], after))


@pytest.mark.parametrize("mode", AutoresetMode)
def test_transitions_are_valid_and_use_current_indices(mode):
    agent = RecordingAgent(somrl.SOMObservation(make_line_envs(mode), seed=0), seed=0).learn(1500)
    before, action, after = np.transpose(agent._transitions)
    np.testing.assert_allclose(after, (before + 0.2 * action - 0.1).clip(-1, 1), atol=1e-12)
    assert len(before) == agent.steps
    assert agent.generation == 3
    assert (abs(after) < 0.1).sum() > 20  # final observations are included


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("maps", [1, 16])
def test_agent_learns_in_every_autoreset_mode(mode, maps):
    env = somrl.SOMObservation(make_line_envs(mode), maps=maps, shape=20, seed=0)
    assert isinstance(env, somrl.VectorSOMObservation)
    agent = somrl.ReplayQLearning(env, seed=0).learn(3000)
    assert somrl.evaluate(agent, gym.make("Line-v0")).mean_return > toy_envs.LINE_SOLVED
    assert env.reset()[0] in env.observation_space


def test_partial_reset_records_only_reset_envs():
    env = somrl.SOMObservation(make_line_envs(AutoresetMode.DISABLED))
    env.reset(seed=0)
    env.reset(options={"reset_mask": np.array([True, False, False, False])})
    assert env.encoder.reservoir.seen_count == 5


def test_agent_rejects_wrapper_per_sub_env():
    envs = gym.make_vec("Line-v0", 2, wrappers=[lambda env: somrl.SOMObservation(env, maps=1)])
    with pytest.raises(ValueError, match="wrap the whole vector"):
        somrl.QLearning(envs)
