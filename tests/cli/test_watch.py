import sys

import gymnasium as gym
import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image, ImageSequence
from typer.testing import CliRunner

from somrl.cli import app
from somrl.experiments.runs.config import RunConfig
from somrl.experiments.runs.directory import Run


class CounterEnv(gym.Env):
    """Counts to 3, and renders a square that gets redder."""

    observation_space = gym.spaces.Discrete(4)
    action_space = gym.spaces.Discrete(2)

    def __init__(self, render_mode=None, renders=True):
        self.render_mode = render_mode
        self.metadata = {"render_modes": ["rgb_array"] * renders, "render_fps": 50}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count = 0
        return 0, {}

    def step(self, action):
        self.step_count += 1
        return self.step_count, 1.0, self.step_count == 3, False, {}

    def render(self):
        return np.full((8, 8, 3), (85 * self.step_count, 0, 0), np.uint8)


@pytest.fixture
def run_watch(tmp_path, monkeypatch):
    spec = gym.envs.registration.EnvSpec("Counter-v0", lambda **arguments: CounterEnv(**arguments))
    monkeypatch.setitem(gym.registry, spec.id, spec)
    monkeypatch.chdir(tmp_path)
    pyplot.switch_backend("agg")

    def train_and_watch(*options, **settings):
        config = RunConfig(**{"env": spec.id} | settings)
        Run.create(config, tmp_path / "run").train_agent(config.make_agent(), 20)
        return CliRunner().invoke(app, ["watch", "run", *options])

    return train_and_watch


def read_frames():
    with Image.open("episode.gif") as gif:
        return np.array([frame.convert("RGB") for frame in ImageSequence.Iterator(gif)], int)


def test_watch_highlights_winner_beside_scene(run_watch):
    assert run_watch("--gif", "episode.gif", "--episodes", "1").output == "episode.gif\n"
    frames = read_frames()
    assert frames[:, 256, 256, 0].tolist() == [0, 85, 170, 255]
    panels = frames[:, :480, 512:]
    highlighted = np.abs(panels - np.median(panels, axis=0)).sum(axis=3) > 200
    positions = np.array([np.argwhere(mask).mean(axis=0) for mask in highlighted])
    assert (positions > positions.mean(axis=0)).tolist() == [[0, 0], [0, 1], [1, 0], [1, 1]]


@pytest.mark.parametrize("quantiser", ["som", "tiles"])
def test_watch_limits_frames_of_robot(run_watch, quantiser):
    run_watch(
        "--gif", "episode.gif", "--frames", "3", env="somrl/Navigation-v0", quantiser=quantiser
    )
    assert len(read_frames()) == 3


def test_watch_stops_when_window_closes(run_watch, monkeypatch):
    red_values = []

    def record_frame(canvas, seconds):
        red_values.append(canvas.figure.axes[0].images[0].get_array()[0, 0, 0])
        if len(red_values) == 2:
            pyplot.close(canvas.figure)

    monkeypatch.setattr(FigureCanvasAgg, "required_interactive_framework", "a toolkit")
    monkeypatch.setattr(FigureCanvasAgg, "start_event_loop", record_frame)
    monkeypatch.setattr(Figure, "show", lambda figure: None)
    assert run_watch().exit_code == 0
    assert red_values == [0, 85]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ([], "no display"),
        (["-e", "renders=false"], "does not render"),
        (["--gif", "episode.mp4"], "ends in .gif"),
        (["--gif", "episode.gif", "--map", "1"], "from 0 to 0"),
    ],
)
def test_watch_error_names_cause(run_watch, options, cause):
    error = run_watch(*options).exception
    assert isinstance(error, ValueError | OSError)
    assert cause in str(error)


def test_watch_without_pygame_names_extra(run_watch, monkeypatch):
    monkeypatch.setitem(sys.modules, "pygame", None)
    error = run_watch("--gif", "episode.gif", env="CartPole-v1").exception
    assert 'pip install "gymnasium[classic-control]"' in str(error)
