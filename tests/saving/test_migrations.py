"""Files of formats 1 to 6 load, predict, export and continue training."""

import json
from pathlib import Path
from zipfile import ZipFile

import gymnasium as gym
import numpy as np
import pytest

import somrl
from somrl.common.serialisation import deserialise_space, get_class_name, read_archive
from somrl.common.serialisation.migrations import migrate
from somrl.encoding.novelty import NOVELTY_THRESHOLD

FIXTURES = Path(__file__).parent
FORMAT_4_EXPECTED = json.loads((FIXTURES / "version_4/expected.json").read_text())
OBSERVATIONS = np.random.default_rng(0).uniform(-1, 1, (5, 3))
AGENTS_BEFORE_FORMAT_4 = [
    f"{path.parent.name}/{path.name}"
    for path in sorted(FIXTURES.glob("version_[123]/*.somrl"))
    if not path.stem.endswith("som") and path.stem != "frozen-q-learning"
]


@pytest.mark.parametrize("name", ["agent", "policy", "packed-policy"])
def test_format_4_files_predict_as_saved(name):
    loaded, expected = (
        somrl.load(FIXTURES / f"version_4/{name}.somrl"),
        FORMAT_4_EXPECTED["pendulum"],
    )
    actions = loaded.predict(OBSERVATIONS, deterministic=True)[0]
    np.testing.assert_allclose(actions, expected["actions"], atol=1e-4)
    np.testing.assert_allclose(loaded.novelty(OBSERVATIONS), expected["novelty"], atol=0.003)
    assert loaded.task.names.features[2] == ("speed", "rad/s")


@pytest.mark.parametrize("name", ["actor-critic", "replay-q", "policy", "distilled"])
def test_format_5_files_predict_as_saved(name):
    expected = json.loads((FIXTURES / "version_5/expected.json").read_text())[name]
    env = None if name == "policy" else gym.make("Pendulum-v1")
    loaded = somrl.load(FIXTURES / f"version_5/{name}.somrl", env=env)
    actions = loaded.predict(OBSERVATIONS, deterministic=True)[0]
    np.testing.assert_allclose(actions, expected, atol=1e-4)
    assert name in ("policy", "distilled") or loaded.learn(50).steps == 700


@pytest.mark.parametrize(("budget", "model_steps"), [(50_000, 80), (50_001, 0)])
def test_format_5_actor_critic_keeps_its_model_setting(budget, model_steps):
    state = {"memory": {}, "replayed_at": 0, "horizon": budget}
    saved = {"format_version": 5, "agent": {"settings": {"model_steps": None}, "state": state}}
    assert migrate(saved)["agent"]["settings"] == {"model_steps": model_steps}


def test_format_6_agent_keeps_its_prior_and_trains_on():
    expected = json.loads((FIXTURES / "version_6/expected.json").read_text())
    agent = somrl.load(FIXTURES / "version_6/from-log.somrl", env=gym.make("Pendulum-v1"))
    assert agent.predict(OBSERVATIONS, deterministic=True)[0].tolist() == expected["actions"]
    assert agent.get_state()["prior"]["array"].sum() == pytest.approx(expected["prior_sum"])
    assert agent.learn(50).steps == 250


def test_format_4_continual_maps_keep_their_scale():
    agent = somrl.load(FIXTURES / "version_4/continual.somrl", env=gym.make("Pendulum-v1"))
    np.testing.assert_allclose(agent.q_values(OBSERVATIONS), FORMAT_4_EXPECTED["continual"])
    scaling = agent.env.quantiser.codebook.scaling.copy()
    np.testing.assert_array_equal(agent.learn(300).env.quantiser.codebook.scaling, scaling)


def test_format_4_agent_continues_training():
    agent = somrl.load(FIXTURES / "version_4/agent.somrl", env=gym.make("Pendulum-v1"))
    assert agent.learn(199).episodes == 3  # the saved episode is discarded, and a new one starts
    assert agent.learn(1).episodes == 4
    assert (agent.model_steps, agent.model_trust) == (0, 0)


def test_format_4_discrete_policy_predicts_as_saved():
    policy, expected = (
        somrl.load(FIXTURES / "version_4/taxi-policy.somrl"),
        FORMAT_4_EXPECTED["taxi"],
    )
    assert policy.predict(expected["states"])[0].tolist() == expected["actions"]
    np.testing.assert_allclose(policy.novelty(expected["states"]), expected["novelty"])


@pytest.mark.parametrize("name", AGENTS_BEFORE_FORMAT_4)
def test_migrated_agent_estimates_novelty(name):
    agent = somrl.load(FIXTURES / name)
    states = agent.task.indexer.reservoir.states
    assert len(states) > 600
    assert 0.002 < (agent.novelty(states) > NOVELTY_THRESHOLD).mean() < 0.02
    assert (agent.novelty(states + 200 * np.eye(states.shape[1])[-1]) > NOVELTY_THRESHOLD).all()


@pytest.mark.parametrize("name", ["1/hierarchy", "2/focused", "3/actor-critic"])
def test_migrated_agent_exports(name, tmp_path):
    agent = somrl.load(FIXTURES / f"version_{name}.somrl")
    somrl.export(agent, tmp_path / "policy.somrl")
    states, policy = agent.task.indexer.reservoir.states, somrl.load(tmp_path / "policy.somrl")
    np.testing.assert_allclose(
        policy.predict(states)[0], agent.predict(states, deterministic=True)[0], atol=1e-5
    )


def test_migrated_agent_without_states_has_no_novelty_until_trained():
    agent = somrl.load(FIXTURES / "version_3/frozen-q-learning.somrl", env=gym.make("Pendulum-v1"))
    with pytest.raises(ValueError, match="has no training states"):
        agent.novelty(OBSERVATIONS)
    assert somrl.evaluate(agent, gym.make("Pendulum-v1"), 1).novel_share is None
    assert agent.learn(200).novelty([1.0, 0, 200]) == 1


@pytest.mark.parametrize("name", ["agent", "policy"])
def test_format_4_files_gain_format_5_keys(name):
    with read_archive(FIXTURES / f"version_4/{name}.somrl") as saved:
        pass
    assert (saved["normalisation"], saved["wrapper_names"]) == (None, [])
    assert name == "policy" or "episode" not in saved["agent"]["state"]["stream"]


def test_format_4_export_is_overwritten(tmp_path):
    path = (FIXTURES / "version_4/taxi-policy.somrl").copy(tmp_path / "policy.somrl")
    somrl.export(somrl.load(FIXTURES / "version_4/agent.somrl"), path)
    assert somrl.load(path).task.observation_space.shape == (3,)


def test_format_1_files_predict_as_saved():
    expected = json.loads((FIXTURES / "version_1/expected.json").read_text())
    probe = np.array(expected.pop("probe"))
    for name, values in expected.items():
        env = None if "som" in name else gym.make("Pendulum-v1")
        loaded = somrl.load(FIXTURES / f"version_1/{name}.somrl", env=env)
        if env is None:
            np.testing.assert_allclose(loaded.prototypes, values)
        else:
            np.testing.assert_allclose(loaded.q_values(probe), values)
            assert loaded.learn(10).steps == 660
    assert len(expected) == 18


@pytest.mark.parametrize(("version", "shaping_scale"), [(1, 0), (2, 20)])
def test_formats_1_and_2_keep_learnt_metric_and_shaping(version, shaping_scale):
    directory = FIXTURES / f"version_{version}"
    expected = json.loads((directory / "focused.json").read_text())
    agent = somrl.load(directory / "focused.somrl", env=gym.make("Acrobot-v1"))
    np.testing.assert_allclose(agent.q_values(np.array(expected["probe"])), expected["values"])
    assert agent.env.quantiser.codebook.mixing is not None
    assert agent.shaping_scale == shaping_scale
    assert version == 1 or agent.heuristics.active["shaping"].has_shaped
    assert agent.learn(100).steps == 1200


@pytest.mark.parametrize("name", ["actor-critic", "replay-q"])
def test_format_3_files_predict_as_saved(name):
    directory = FIXTURES / "version_3"
    expected = json.loads((directory / "expected.json").read_text())[name]
    agent = somrl.load(directory / f"{name}.somrl", env=gym.make("Pendulum-v1"))
    np.testing.assert_allclose(agent.q_values(OBSERVATIONS), expected["values"], rtol=1e-5)
    actions = agent.predict(OBSERVATIONS, deterministic=True)[0]
    np.testing.assert_allclose(actions, expected["actions"], atol=1e-5)
    assert agent.learn(150).episodes == 4  # the saved episode is not continued
    assert agent.learn(50).episodes == 5


def test_format_5_step_renames_and_drops_actor_critic_settings():
    with read_archive(FIXTURES / "version_4/agent.somrl") as saved:
        pass
    settings, state = saved["agent"]["settings"], saved["agent"]["state"]
    assert settings["shaping_scale"] == 20
    assert "explorer" not in state
    removed = {"wanderlust", "epsilon", "temperature", "optimism", "action_levels", "action_map"}
    assert not removed & settings.keys()


class CustomActorCritic(somrl.ActorCritic):
    pass


class CustomQLearning(somrl.QLearning):
    wanderlust: float = 0.0


def load_edited(fixture, tmp_path, agent_class, **settings):
    """Load a fixture as if `agent_class` had saved it, with additional settings."""
    path = tmp_path / "agent.somrl"
    with ZipFile(FIXTURES / fixture) as source, ZipFile(path, "w") as target:
        index = json.loads(source.read("somrl.json"))
        index["agent"]["class"] = get_class_name(agent_class)
        index["agent"]["settings"] |= settings
        for name in source.namelist():
            target.writestr(name, json.dumps(index) if name == "somrl.json" else source.read(name))
    return somrl.load(path)


def test_format_5_step_migrates_actor_critic_subclass(tmp_path):
    agent = load_edited("version_4/agent.somrl", tmp_path, CustomActorCritic, wanderlust=7)
    assert type(agent) is CustomActorCritic
    assert agent.shaping_scale == 7


def test_format_5_step_keeps_unrelated_setting_named_wanderlust(tmp_path):
    agent = load_edited("version_1/q-learning.somrl", tmp_path, CustomQLearning, wanderlust=7)
    assert agent.wanderlust == 7


def test_format_3_step_adds_dtype_to_nested_discrete_spaces():
    space = {"dict": [["a", {"tuple": [{"discrete": [3, 1]}]}], ["b", {"multi_binary": 2}]]}
    saved = migrate({"format_version": 2, "spaces": [space, {"discrete": [2, 0]}]})
    observation_space, action_space = map(deserialise_space, saved["spaces"])
    assert observation_space["a"][0] == gym.spaces.Discrete(3, start=1)
    assert action_space == gym.spaces.Discrete(2)
