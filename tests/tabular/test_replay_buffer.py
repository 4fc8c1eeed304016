import numpy as np

from somrl.tabular.replay_buffer import ReplayBuffer
from somrl.tabular.transitions import RESET, STEPPED, StateBatch, TransitionBatch


def test_segments_are_uniform_and_do_not_cross_write_position():
    buffer = ReplayBuffer(capacity=100, num_envs=2, feature_count=1, map_count=1, action_count=1)
    for time in range(137):
        step_type, clock = np.full(2, STEPPED if time else RESET), np.full(2, float(time))
        states = StateBatch(clock[:, None].copy(), np.zeros((2, 1), int), np.ones((2, 1), bool))
        buffer.add(
            TransitionBatch(np.arange(2), states, np.zeros(2, int), clock, states, step_type)
        )
    replays = np.zeros(137)
    for rows in buffer.sample_segments(20_000, 8, np.random.default_rng(0)):
        times = buffer.rows.reward[rows[rows >= 0]].astype(int)
        assert (np.diff(times) == 1).all()
        replays[times[1:]] += 1
    assert not replays[:88].any()
    np.testing.assert_allclose(replays[88:], replays[88:].mean(), rtol=0.1)
