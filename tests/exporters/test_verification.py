"""An export agrees with `predict` on raw observations, and replaces only another export."""

import gymnasium as gym
import numpy as np
import onnx
import pytest
from export_runners import load_c_header, load_onnx_model, run_exports
from gymnasium import spaces
from gymnasium.wrappers import NormalizeObservation, RescaleAction, TransformObservation
from toy_envs import Sampled

import somrl
from somrl.exporters import native
from somrl.tabular.mask_classifier import MaskClassifier

SUFFIXES = "h", "onnx", "somrl"


class OffsetBandit(gym.Env):
    """Rewards the action that tells whether `clock` is past its middle. `uptime` is constant."""

    metadata = {"feature_names": ["noise", "clock", "uptime"]}  # noqa: RUF012

    def __init__(self, offset, action_space=None):
        self.offsets = np.array([0, offset, 3e12 + 0.5])
        self.observation_space = spaces.Box(-np.inf, np.inf, (3,), np.float64)
        self.action_space = action_space or spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.np_random.uniform(-30, 30, 3) * [1, 1, 0]
        return self.offsets + self.state, {}

    def step(self, action):
        reward = -abs(np.sum(action) - (self.state[1] > 0))
        return self.offsets + self.state, float(reward), True, False, {}


@pytest.fixture(scope="module")
def agent():
    return somrl.train("CartPole-v1", 600, seed=0, maps=2)


@pytest.mark.parametrize("action_space", [spaces.Discrete(2), spaces.Box(0, 1)])
def test_export_names_a_feature_beyond_float32_resolution(action_space, tmp_path):
    agent = somrl.train(OffsetBandit(1.7e9, action_space), 1_000, seed=0, maps=4)
    for suffix in "h", "onnx":
        with pytest.raises(ValueError, match=r"cannot resolve the feature clock\. "):
            somrl.export(agent, tmp_path / "new" / f"policy.{suffix}")
    assert not list(tmp_path.iterdir())
    somrl.export(agent, path := tmp_path / "policy.somrl")
    states = agent.task.indexer.reservoir.states
    expected = agent.predict(states, deterministic=True)[0]
    np.testing.assert_allclose(somrl.load(path).predict(states)[0], expected, atol=1e-5)


def test_export_supports_a_moderate_offset(tmp_path):
    agent = somrl.train(OffsetBandit(1e4), 1_000, seed=0, maps=4)
    states = agent.task.indexer.reservoir.states
    for actions in run_exports(agent, tmp_path, states).values():
        assert (actions == agent.predict(states, deterministic=True)[0]).mean() >= 0.999


def test_export_rejects_actions_beyond_float32_resolution(tmp_path):
    agent = somrl.train(OffsetBandit(0, spaces.Discrete(3, start=2**30 + 1)), 600, seed=0, maps=2)
    with pytest.raises(ValueError, match="float32 cannot represent the actions"):
        somrl.export(agent, tmp_path / "policy.h")
    somrl.export(agent, tmp_path / "policy.onnx")  # its output is int64


def test_export_accepts_near_ties(tmp_path):
    agent = somrl.train("CartPole-v1", 600, seed=0, maps=2, agent="q-learning")
    agent.q.array[...] = np.random.default_rng(0).normal(0, 1e-13, agent.q.array.shape) + 10
    agent.q.array[0, :, 0] += 1
    agent.q.array[1, :, 1] += 1
    somrl.export(agent, tmp_path / "policy.h")


def test_export_verifies_the_native_format(tmp_path, monkeypatch):
    agent = somrl.train("Pendulum-v1", 1_000, seed=0, maps=2, slopes=True)
    monkeypatch.setattr(native, "_pack_slopes", lambda slopes: {"steps": -100})
    with pytest.raises(ValueError, match="would disagree with predict"):
        somrl.export(agent, tmp_path / "policy.somrl")


@pytest.mark.parametrize("settings", [{"maps": 1}, {"maps": 3, "slopes": True}])
def test_export_folds_normalisation_into_every_format(settings, tmp_path):
    env = gym.make("Pendulum-v1")
    env = TransformObservation(env, lambda x: np.float32(x * [1, 50, 0.01] + [5, 0, -1]), None)
    agent = somrl.train(NormalizeObservation(env), 1_000, seed=0, **settings)
    mean, std = agent.task.normalisation
    raw = np.float32(agent.task.indexer.reservoir.states * std + mean)
    expected = agent.predict((raw - mean) / std, deterministic=True)[0].ravel()
    assert np.ptp(expected) > 0.1
    for actions in run_exports(agent, tmp_path, raw).values():
        assert np.isclose(actions, expected, atol=1e-4).mean() >= 0.999
    policy = somrl.load(tmp_path / "policy.somrl")
    np.testing.assert_allclose(
        somrl.evaluate(policy, NormalizeObservation(env), 1).returns,
        somrl.evaluate(policy, env, 1).returns,
    )
    for novelty in (
        policy.novelty(raw),
        load_c_header(tmp_path / "policy.h")(raw)[1],
        load_onnx_model(tmp_path / "policy.onnx")(raw)[1],
    ):
        assert np.isclose(novelty, agent.novelty((raw - mean) / std), atol=0.003).mean() >= 0.999


@pytest.mark.parametrize("is_curved", [False, True])
def test_export_folds_normalisation_into_the_masks_of_a_table_policy(is_curved, tmp_path):
    env = NormalizeObservation(Sampled(spaces.Box(np.float32([5, 0]), np.float32([6, 90]))))
    env = somrl.SOMObservation(env, maps=1, shape=(2, 2), seed=0)
    for seed in range(600):
        env.reset(seed=seed)
    policy = somrl.TablePolicy(env, np.tile([0, 1], (4, 1)))
    states = policy.task.indexer.reservoir.states
    mean, std = policy.task.normalisation
    is_allowed = states[:, 0] > (states[:, 1] ** 2 - 1 if is_curved else 0.3)
    masks = np.column_stack([np.ones(len(states), bool), is_allowed])
    policy.mask_classifier = MaskClassifier.fit(states, masks)
    assert policy.mask_classifier.projections.any() == is_curved
    for actions in run_exports(policy, tmp_path, np.float32(states * std + mean)).values():
        assert (actions == is_allowed).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_export_accepts_a_normalised_constant(dtype, tmp_path):
    space = spaces.Box(-9, 9, (6,), dtype)
    env = TransformObservation(gym.make("CartPole-v1"), lambda x: dtype([*x, 0, 1]), space)
    somrl.export(somrl.train(NormalizeObservation(env), 3_000, seed=0), tmp_path / "policy.h")


def test_export_rounds_integer_actions_in_every_format(tmp_path):
    space = spaces.Box(-2_000, 2_000, (1,), np.int32)
    env = gym.wrappers.TransformAction(gym.make("Pendulum-v1"), lambda action: action / 1e3, space)
    agent = somrl.train(env, 1_000, seed=0)
    states = np.float32(agent.task.indexer.reservoir.states[:200])
    expected = agent.predict(states, deterministic=True)[0].ravel()
    assert expected.min() < 0 < expected.max()
    for actions in run_exports(agent, tmp_path, states).values():
        assert (actions == expected).mean() >= 0.98


def test_export_names_the_wrappers_that_it_omits(tmp_path):
    env = RescaleAction(gym.make("Pendulum-v1"), np.float32(-1), np.float32(1))
    agent = somrl.train(env, 600, seed=0, maps=2)
    run_exports(agent, tmp_path, np.zeros((1, 3)))
    assert "RescaleAction" in (tmp_path / "policy.h").read_text().partition("*/")[0]
    assert "RescaleAction" in onnx.load(tmp_path / "policy.onnx").doc_string
    assert somrl.load(tmp_path / "policy.somrl").task.wrapper_names == ["RescaleAction"]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_export_replaces_only_exports(agent, suffix, tmp_path):
    path = tmp_path / f"robot.{suffix}"
    agent.save(checkpoint := tmp_path / "checkpoint")
    other_model = onnx.helper.make_model(onnx.GraphProto(), producer_name="pytorch")
    for content in (
        b"int x; /* somrl */\n",
        other_model.SerializeToString(),
        checkpoint.read_bytes(),
    ):
        path.write_bytes(content)
        with pytest.raises(FileExistsError, match="is not a somrl export"):
            somrl.export(agent, path)
        assert path.read_bytes() == content
    path.write_bytes(b"")  # as from tempfile.mkstemp
    somrl.export(agent, path)
    previous = path.read_bytes()
    somrl.export(somrl.train("CartPole-v1", 600, seed=1, maps=1), path)
    assert path.read_bytes() != previous


def test_export_replaces_a_header_of_an_earlier_release(agent, tmp_path):
    path = tmp_path / "robot.h"
    path.write_text("/* A greedy policy, written by somrl. C99; it allocates nothing\n */\n")
    somrl.export(agent, path)
    assert "robot_act" in path.read_text()
