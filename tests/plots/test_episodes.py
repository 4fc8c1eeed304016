"""Episodes for plots, in environments that reuse, mask or normalise what they return."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import NormalizeObservation, TransformReward
from matplotlib.figure import Figure
from PIL import Image

import somrl
from somrl import plots
from somrl.plots.episodes import iter_steps
from somrl.plots.summary import save_figure
from somrl.plots.training_animation import AtomicAnimation
from somrl.plots.video import save_gif


class BufferEnv(gym.Env):
    """Returns the same arrays at every step, and masks action 0."""

    observation_space, action_space = spaces.Box(0, 9, (1,), float), spaces.Discrete(2)

    def __init__(self):
        self.observation, self.reward, self.calls = np.zeros(1), np.zeros(1), []

    def action_masks(self):
        return [False, True]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.calls.append("reset")
        self.observation[:] = 0
        return self.observation, {}

    def step(self, action):
        self.calls.append(int(action))
        self.observation += 1
        self.reward[:] = 10 * self.observation
        return self.observation, self.reward, self.observation.item() == 3, False, {}


def make_agent(env):
    return somrl.QLearning(somrl.SOMObservation(env, maps=1, shape=(2, 2), seed=0), seed=0)


def get_series(agent, env, name):
    axes = {ax.get_ylabel(): ax for ax in plots.time_series(agent, env, Figure())}
    return axes[name].lines[0].get_ydata()[:3].tolist()


def test_iter_steps_copies_reused_arrays():
    steps = [step for _, step in iter_steps(make_agent(BufferEnv()), BufferEnv(), 1, 0)]
    assert [step.observation.item() for step in steps] == [0, 1, 2, 3]
    assert [step.episode_return for step in steps] == [0, 10, 30, 60]


@pytest.mark.parametrize("reward", [np.ones(2), np.nan])
def test_episode_rejects_invalid_reward(reward):
    with pytest.raises(ValueError, match="reward"):
        plots.episode(make_agent(BufferEnv()), TransformReward(BufferEnv(), lambda _: reward))


def test_time_series_shows_value_of_unmasked_action():
    agent = make_agent(BufferEnv())
    agent.q.array[...] = 5, 2
    assert get_series(agent, BufferEnv(), "action") == [1, 1, 1]
    assert get_series(agent, BufferEnv(), "value") == [2, 2, 2]
    assert get_series(agent, BufferEnv(), "reward") == [10, 20, 30]


def test_episode_uses_training_statistics():
    agent = make_agent(NormalizeObservation(BufferEnv())).learn(30)
    mean, std = agent.task.normalisation
    expected = (np.arange(4)[:, None] - mean) / std
    for env in BufferEnv(), NormalizeObservation(BufferEnv()):
        np.testing.assert_allclose(plots.episode(agent, env), expected, rtol=1e-5)


def test_episode_makes_next_learn_reset_env():
    agent = make_agent(env := BufferEnv()).learn(1)
    plots.episode(agent, env)
    env.calls.clear()
    agent.learn(1)
    assert env.calls == ["reset", 1]


def raise_interrupt(*args, **kwargs):
    raise KeyboardInterrupt


def test_save_gif_keeps_existing_file_on_interrupt(tmp_path):
    (path := tmp_path / "video.gif").write_bytes(b"earlier")
    frames = (Image.new("RGB", (8, 8)) if index < 2 else raise_interrupt() for index in range(3))
    with pytest.raises(KeyboardInterrupt):
        save_gif(frames, path, 10)
    assert path.read_bytes() == b"earlier"
    assert list(tmp_path.iterdir()) == [path]


def test_save_figure_keeps_existing_file_on_interrupt(tmp_path):
    (path := tmp_path / "figure.svg").write_bytes(b"earlier")
    figure = Figure()
    figure.add_subplot().draw = raise_interrupt
    with pytest.raises(KeyboardInterrupt):
        save_figure(figure, path)
    assert path.read_bytes() == b"earlier"


def test_atomic_animation_keeps_existing_file_on_interrupt(tmp_path):
    figure, path = Figure((1, 1)), tmp_path / "growth.gif"
    animation = AtomicAnimation(figure, lambda index: figure.suptitle(index), 3)
    animation.save(path, writer="pillow")
    with pytest.raises(KeyboardInterrupt):
        animation.save(
            path, writer="pillow", progress_callback=lambda index, _: index and raise_interrupt()
        )
    with Image.open(path) as gif:
        assert gif.n_frames == 3
