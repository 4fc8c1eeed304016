"""Every export format gives the actions and the novelty of the agent."""

import json
import subprocess
from itertools import product

import gymnasium as gym
import numpy as np
import onnx
import pytest
import toy_envs
from export_runners import WARNING_FLAGS, load_c_header, load_onnx_model
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array
from toy_envs import RandomRewards

import somrl
from somrl.agents import AGENTS
from somrl.encoding.novelty import QUANTILE_COUNT
from somrl.exporters import native

SMALL_MAPS = {"maps": 3, "shape": (3, 3)}
QUANTISER_SETTINGS = {
    "maps": SMALL_MAPS,
    "one map": {"maps": 1, "shape": (4, 4)},
    "hierarchy": {"maps": 3, "hierarchy": [[2], [0], [1]], "shape": [(2, 2), 3, 2]},
    "k-means": SMALL_MAPS | {"quantiser": "k-means"},
    "random": SMALL_MAPS | {"quantiser": "random"},
}


def train_on_pendulum(agent="replay-q", **settings):
    return somrl.train("Pendulum-v1", 1_200, seed=0, agent=agent, **settings)


@pytest.fixture(scope="module")
def agent():
    return train_on_pendulum("actor-critic", **SMALL_MAPS)


def predict_in_all_formats(agent, directory, observations):
    """Return each format's (actions, novelty), with a row of actions for each observation."""
    space, count = agent.task.observation_space, len(observations)
    features = np.array([spaces.flatten(space, observation) for observation in observations])
    batch = concatenate(space, observations, create_empty_array(space, count))
    for suffix in "h", "onnx", "somrl":
        somrl.export(agent, directory / f"policy.{suffix}")
    policy = somrl.load(directory / "policy.somrl")
    expected = agent.predict(batch, deterministic=True)[0]
    results = {
        "agent": (expected, agent.novelty(batch)),
        "somrl": (policy.predict(batch)[0], policy.novelty(batch)),
        "onnx": load_onnx_model(directory / "policy.onnx")(features),
        "h": load_c_header(directory / "policy.h")(features, expected[0].size),
    }
    assert results["somrl"][0].dtype == expected.dtype
    assert results["somrl"][0].shape == results["onnx"][0].shape == expected.shape
    return {name: (rows.reshape(count, -1), novelty) for name, (rows, novelty) in results.items()}


def assert_exports_agree(agent, directory, observations=None):
    """Compare on `observations`, or else on the training states."""
    if observations is None:
        observations = np.float32(agent.task.indexer.reservoir.states)
    results = predict_in_all_formats(agent, directory, observations)
    actions, novelty = results.pop("agent")
    assert len(np.unique(actions, axis=0)) > 1
    assert np.ptp(novelty) > 0.3
    for name, (export_actions, export_novelty) in results.items():
        assert np.isclose(export_actions, actions, atol=1e-4).all(axis=1).mean() >= 0.999, name
        assert (abs(export_novelty - novelty) < 1.5 / QUANTILE_COUNT).mean() >= 0.999, name


def sample_space(space, count=1_000):
    space.seed(0)
    return [space.sample() for _ in range(count)]


@pytest.mark.parametrize("name", sorted(AGENTS.keys() - {"random", "replay-q", "actor-critic"}))
def test_export_supports_every_algorithm(name, tmp_path):
    assert_exports_agree(train_on_pendulum(name, **SMALL_MAPS), tmp_path)


@pytest.mark.parametrize(
    ("name", "quantiser", "slopes"),
    [
        *product(["replay-q", "actor-critic"], ["maps", "hierarchy"], [False, True]),
        *product(["replay-q", "actor-critic"], ["one map"], [False, True]),
        ("replay-q", "k-means", False),
        ("actor-critic", "random", True),
    ],
)
def test_export_supports_replay_agents_on_any_prototypes(name, quantiser, slopes, tmp_path):
    agent = train_on_pendulum(name, slopes=slopes, **QUANTISER_SETTINGS[quantiser])
    assert agent.get_replay_tables().average_policy.slopes.any() == slopes
    assert_exports_agree(agent, tmp_path)


def test_export_uses_the_latest_policy_without_averaging(tmp_path):
    assert_exports_agree(train_on_pendulum(average=False, advantage=False, **SMALL_MAPS), tmp_path)


MIXED_SPACE = spaces.Dict(
    {
        "z": spaces.Box(-9, 9, (2, 2)),
        "gear": spaces.Discrete(3, start=-1),
        "on": spaces.MultiBinary(2),
    }
)
DISCRETE_SPACE = spaces.Tuple(
    [
        spaces.Discrete(3, start=5),
        spaces.MultiBinary(2),
        spaces.MultiDiscrete([2, 4], start=[-1, 1]),
    ]
)


@pytest.mark.parametrize(
    ("observations", "actions", "masked"),
    [
        (MIXED_SPACE, spaces.MultiDiscrete([2, 3], start=[1, -1]), False),
        (MIXED_SPACE, spaces.Box(np.float32([[0], [-5]]), np.float32([[1], [9]])), False),
        (MIXED_SPACE, spaces.Discrete(4), True),
        (DISCRETE_SPACE, spaces.MultiBinary(2), False),
        (DISCRETE_SPACE, spaces.Box(-1, 1, (2,)), False),
        (spaces.Discrete(40), spaces.Discrete(4, start=-2), True),
    ],
)
def test_export_supports_any_spaces_and_training_masks(observations, actions, masked, tmp_path):
    settings = {"maps": 2, "shape": (3, 3)} if observations is MIXED_SPACE else {}
    agent = somrl.train(RandomRewards(observations, actions, masked), 700, seed=0, **settings)
    assert_exports_agree(agent, tmp_path, sample_space(observations, 300))


def test_export_does_not_round_a_small_margin_to_a_tie(tmp_path):
    agent = somrl.QLearning(toy_envs.Sampled(spaces.Discrete(2)), seed=0).learn(10)
    agent.q.array[0] = [[100, 100 + 1e-12], [0, 0]]
    for actions, _ in predict_in_all_formats(agent, tmp_path, [0, 1]).values():
        assert actions.tolist() == [[1], [0]]


def test_export_matches_the_agent_on_outliers(agent, tmp_path):
    rng = np.random.default_rng(0)
    outliers = rng.normal(size=(1_000, 3)) * 10.0 ** rng.choice([0, 0, 0, 1, 3, 37], (1_000, 3))
    assert_exports_agree(agent, tmp_path, np.float32(outliers))


@pytest.mark.filterwarnings("ignore:invalid value encountered in dot")  # in the ONNX evaluator
@pytest.mark.parametrize("map_count", [0, 1, 3])
def test_export_gives_a_valid_action_and_novelty_1_for_non_finite_input(agent, map_count, tmp_path):
    if map_count == 1:
        agent = train_on_pendulum("actor-critic", maps=1, shape=(2, 2), slopes=True)
    elif map_count == 0:
        agent = somrl.train(RandomRewards(spaces.Discrete(3), spaces.Box(-2, 2)), 100, seed=0)
    somrl.export(agent, tmp_path / "policy.h")
    somrl.export(agent, tmp_path / "policy.onnx")
    invalid = [row for row in product([0, np.nan, np.inf, -np.inf], repeat=3) if any(row)]
    for run in load_c_header(tmp_path / "policy.h"), load_onnx_model(tmp_path / "policy.onnx"):
        actions, novelty = run(invalid)
        assert (abs(actions) <= 2).all()
        assert (novelty == 1).all()


@pytest.mark.parametrize("actions", [spaces.Discrete(3), spaces.Box(-2, 2, (2,))])
@pytest.mark.parametrize("shape", [(1, 1), (2, 2)])
def test_export_folds_slopes_that_are_never_clipped(shape, actions, tmp_path):
    env = RandomRewards(spaces.Box(5, 9, (3,)), actions)
    agent = somrl.train(env, 700, seed=0, maps=1, shape=shape, slopes=True)
    table = agent.get_policy_tables()[0]
    table.cells.scaling[:2] = agent.task.indexer.quantiser.clip_bounds
    table.cells.shapes[:, :, 1] /= 100
    table.slopes[..., :3] = np.random.default_rng(0).normal(0, 50, (*table.array.shape, 3))
    assert_exports_agree(agent, tmp_path, 3 * np.array(sample_space(env.observation_space)) - 14)
    assert "rule_bounds" not in (tmp_path / "policy.h").read_text()
    somrl.export(agent, path := tmp_path / "policy.onnx", novelty=False)
    graph = onnx.load(path).graph
    assert [output.name for output in graph.output] == ["action"]
    assert len(graph.node) <= 9  # each costs onnxruntime about an eighth of PPO's network


def test_export_escapes_feature_and_action_names(agent, tmp_path):
    agent.save(tmp_path / "agent")
    agent, names = somrl.load(tmp_path / "agent"), ["*/ oops /*", "θ ??/", "{{ 7 * 7 }} (m)\\"]
    agent.task.rename(names, ["torque\n#error (N m)"])
    somrl.export(agent, header := tmp_path / "2nd try-é.h")
    assert load_c_header(header, "policy_2nd_try__")([[1, 0, 0]])[0] == pytest.approx(
        agent.predict([[1.0, 0, 0]], deterministic=True)[0], abs=1e-4
    )
    expected = "[0] * / oops / *\n *   [1] θ ? ?/\n *   [2] {{ 7 * 7 }} (m)\\\n"
    assert expected in header.read_text(encoding="utf-8")
    somrl.export(agent, tmp_path / "policy.onnx")
    metadata = {item.key: item.value for item in onnx.load(tmp_path / "policy.onnx").metadata_props}
    assert json.loads(metadata["features"]) == names
    somrl.export(agent, tmp_path / "policy.somrl")
    assert somrl.load(tmp_path / "policy.somrl").task.names.features == agent.task.names.features


def test_header_links_with_another_from_c_and_cpp(agent, tmp_path):
    for name in "left", "right":
        somrl.export(agent, tmp_path / f"{name}.h")
    includes = '#include "left.h"\n#include "right.h"\n#include "left.h"\n'
    (tmp_path / "other.cpp").write_text(includes)
    (tmp_path / "main.c").write_text(
        includes + "int main(void) { float x[LEFT_FEATURES] = {1}, a, b;\n"
        "left_act(x, &a); right_act(x, &b); return a != b; }\n"
    )
    command = ["gcc", *WARNING_FLAGS, "main.c", "other.cpp", "-o", "program"]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert subprocess.run([tmp_path / "program"], check=False).returncode == 0


def test_native_export_is_under_a_twentieth_of_a_checkpoint(tmp_path):
    agent = somrl.train("MountainCar-v0", 6_000, seed=0)  # an eighth of the default replay buffer
    agent.save(tmp_path / "checkpoint.somrl")
    somrl.export(agent, tmp_path / "policy.somrl")
    checkpoint_size = (tmp_path / "checkpoint.somrl").stat().st_size
    assert (tmp_path / "policy.somrl").stat().st_size < checkpoint_size / 20


def test_native_export_packs_many_slopes_in_16_bits(tmp_path, monkeypatch):
    agent = train_on_pendulum(slopes=True, maps=4, shape=(5, 5))
    somrl.export(agent, tmp_path / "full.somrl")
    monkeypatch.setattr(native, "MIN_PACKED_SLOPES", 1)
    assert_exports_agree(agent, tmp_path)
    assert (tmp_path / "policy.somrl").stat().st_size < (tmp_path / "full.somrl").stat().st_size


def test_native_export_evaluates_like_its_agent_but_cannot_learn(agent, tmp_path):
    somrl.export(agent, path := tmp_path / "policy.somrl")
    env = gym.make("Pendulum-v1", max_episode_steps=20)
    expected = somrl.evaluate(agent, env, 2).summary()
    assert somrl.evaluate(somrl.load(path), env, 2).summary() == pytest.approx(expected, rel=1e-4)
    with pytest.raises(ValueError, match="cannot be trained"):
        somrl.load(path).learn(1)
    with pytest.raises(somrl.SaveFileError, match="cannot be trained"):
        somrl.load(path, env=env)
    with pytest.raises(somrl.SaveFileError, match="exported policy"):
        somrl.SOMObservation(env, maps=path)


class CustomUpdate(somrl.QLearning):
    def update(self, step):
        self.q.add(step.state, step.action, step.reward)


class CustomValues(somrl.QLearning):
    def values(self, states):
        return -self.q[states]


def train_on_discrete_env(cls):
    return cls(RandomRewards(spaces.Discrete(20), spaces.Discrete(3)), seed=0).learn(100)


def make_diverged_agent():
    agent = train_on_discrete_env(somrl.QLearning)
    agent.q.array[0, 3, 1] = np.inf
    return agent


def test_export_supports_a_subclass_that_overrides_only_update(tmp_path):
    assert_exports_agree(train_on_discrete_env(CustomUpdate), tmp_path, list(range(20)))


@pytest.mark.parametrize(
    ("make_agent", "reason"),
    [
        (lambda: train_on_discrete_env(CustomValues), "CustomValues overrides `values`"),
        (lambda: train_on_discrete_env(somrl.RandomAgent), "no greedy policy"),
        (lambda: somrl.train("Line-v0", 1, quantiser="grid"), "not found by the nearest prototype"),
        (
            lambda: somrl.train("Line-v0", 1, quantiser="tiles"),
            "not found by the nearest prototype",
        ),
        (lambda: somrl.QLearning(gym.make("FrozenLake-v1")), "call learn first"),
        (make_diverged_agent, "learning diverged"),
        (lambda: somrl.SOM(2), "only somrl's agents"),
    ],
)
def test_export_rejects_other_objects_with_the_reason(make_agent, reason, tmp_path):
    with pytest.raises((ValueError, TypeError), match=reason):
        somrl.export(make_agent(), tmp_path / "policy.h")
    assert not list(tmp_path.iterdir())
