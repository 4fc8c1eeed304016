import io
import json
import os
import zipfile

import gymnasium as gym
import numpy as np
import pytest
import toy_envs
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

import somrl
from somrl.agents import AGENTS
from somrl.quantisers import QUANTISERS

OBSERVATIONS = np.random.default_rng(0).uniform(-1, 1, (50, 3))


def make_small_agent(env, agent_class=somrl.ReplayQLearning, **settings):
    return agent_class(somrl.SOMObservation(env, maps=2, shape=(3, 3), seed=0), seed=0, **settings)


@pytest.fixture(scope="module")
def saved_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "agent.somrl"
    make_small_agent(gym.make("Pendulum-v1")).learn(700).save(path)
    return path


def rewrite_archive(path, target, edit=lambda index: None, replace=None):
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(target, "w") as new:
        index = json.loads(old.read("somrl.json"))
        edit(index)
        for name in old.namelist():
            content = json.dumps(index) if name == "somrl.json" else old.read(name)
            new.writestr(name, (replace or {}).get(name, content))
    return target


@pytest.mark.parametrize("num_envs", [1, 3])
@pytest.mark.parametrize("quantiser", QUANTISERS)
@pytest.mark.parametrize("name", AGENTS)
def test_load_restores_every_agent_and_quantiser(name, quantiser, num_envs, tmp_path):
    env = gym.make("Pendulum-v1") if num_envs == 1 else gym.make_vec("Pendulum-v1", num_envs)
    size = {"bins": 3} if quantiser in ("grid", "tiles") else {"maps": 2, "shape": (3, 3)}
    env = somrl.SOMObservation(env, quantiser=quantiser, seed=0, **size)
    if name in ("neighbourhood-q", "action-map-q") and quantiser != "som":
        with pytest.raises(ValueError, match="needs the lattice"):
            AGENTS[name](env)
        return
    agent = AGENTS[name](env, seed=0).learn(700)
    agent.save(tmp_path / "agent")
    loaded = somrl.load(tmp_path / "agent")
    assert type(loaded) is type(agent)
    assert loaded.settings == agent.settings
    assert agent.generation == 1
    assert name == "random" or agent.q_values(OBSERVATIONS).any()
    np.testing.assert_array_equal(loaded.q_values(OBSERVATIONS), agent.q_values(OBSERVATIONS))
    np.testing.assert_array_equal(
        *(policy.predict(OBSERVATIONS, deterministic=True)[0] for policy in (agent, loaded))
    )


@pytest.mark.parametrize("wrapped", [False, True])
@pytest.mark.parametrize(
    "name", ["replay-q", "sarsa-lambda", "double-q", "action-map-q", "actor-critic"]
)
def test_load_resumes_training_exactly(name, wrapped, tmp_path):
    settings = {"budget": 2000} | ({"capacity": 700} if name == "replay-q" else {})
    uninterrupted = make_small_agent(gym.make("Pendulum-v1"), AGENTS[name], **settings).learn(2000)
    make_small_agent(gym.make("Pendulum-v1"), AGENTS[name], **settings).learn(1000).save(
        tmp_path / "half"
    )
    env = gym.make("Pendulum-v1")
    resumed = somrl.load(
        tmp_path / "half", env=somrl.SOMObservation(env) if wrapped else env
    ).learn(1000)
    np.testing.assert_array_equal(
        resumed.q_values(OBSERVATIONS), uninterrupted.q_values(OBSERVATIONS)
    )


def test_load_accepts_different_num_envs(saved_path):
    agent = somrl.load(saved_path, env=gym.make_vec("Pendulum-v1", 4))
    assert agent.replay_buffer.lengths.sum() == 704  # the steps, and four first states
    assert agent.learn(100).steps == 800


def test_load_uses_saved_dict_order(tmp_path):
    subspaces = [("a", spaces.Box(0, 1, (1,))), ("b", spaces.Box(5, 9, (1,)))]
    make_small_agent(toy_envs.Sampled(spaces.Dict(subspaces))).learn(600).save(tmp_path / "agent")
    agent = somrl.load(tmp_path / "agent", env=toy_envs.Sampled(spaces.Dict(subspaces[::-1])))
    assert agent.env.reset()[1]["features"][1] >= 5


def test_load_rejects_mismatched_spaces(saved_path):
    with pytest.raises(somrl.SaveFileError, match="expected observations in Box"):
        somrl.load(saved_path, env=gym.make("CartPole-v1"))
    with pytest.raises(somrl.SaveFileError, match="expected actions"):
        somrl.load(saved_path, env=gym.wrappers.RescaleAction(gym.make("Pendulum-v1"), -1, 1))
    with pytest.raises(ValueError, match=r"load\(path, env=env\)"):
        somrl.load(saved_path).learn(1)


def test_load_rejects_newer_and_foreign_files(saved_path, tmp_path):
    newer = rewrite_archive(
        saved_path, tmp_path / "newer", lambda index: index.update(format_version=99)
    )
    with pytest.raises(somrl.SaveFileError, match="newer somrl"):
        somrl.load(newer)
    np.savez(tmp_path / "other.npz", x=[1])
    (tmp_path / "text").write_text("hello")
    for name in ("other.npz", "text"):
        with pytest.raises(somrl.SaveFileError, match=f"{name}.*not a somrl file"):
            somrl.load(tmp_path / name)


def test_load_never_imports_or_unpickles(saved_path, tmp_path, capsys):
    edited = rewrite_archive(
        saved_path, tmp_path / "a", lambda index: index["agent"].update({"class": "this:s"})
    )
    with pytest.raises(somrl.SaveFileError, match="import it before loading"):
        somrl.load(edited)
    assert capsys.readouterr().out == ""  # importing `this` would print
    pickled = io.BytesIO()
    np.save(pickled, np.array([{}]))
    with pytest.raises(somrl.SaveFileError, match="allow_pickle"):
        somrl.load(
            rewrite_archive(saved_path, tmp_path / "b", replace={"0.npy": pickled.getvalue()})
        )


def test_load_rejects_arrays_that_mismatch_settings(saved_path, tmp_path):
    edited = rewrite_archive(
        saved_path, tmp_path / "a", lambda index: index["indexer"]["settings"].update(shape=[4, 4])
    )
    with pytest.raises(somrl.SaveFileError, match="has shape"):
        somrl.load(edited)


@settings(max_examples=150)
@given(st.floats(0, 0.9999), st.integers(0, 255))
def test_load_rejects_or_ignores_truncation_and_corruption(saved_path, fraction, xor_mask):
    content = bytearray(saved_path.read_bytes())
    index = int(fraction * len(content))
    content[index] ^= xor_mask
    damaged = saved_path.with_name("damaged")
    damaged.write_bytes(content if xor_mask else content[:index])
    try:
        loaded = somrl.load(damaged)
    except somrl.SaveFileError as error:
        assert "damaged" in str(error)
    else:
        np.testing.assert_array_equal(
            loaded.q_values(OBSERVATIONS), somrl.load(saved_path).q_values(OBSERVATIONS)
        )


def test_save_keeps_existing_file_on_failure(saved_path, tmp_path, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError("No space left on device")

    (tmp_path / "agent").write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        somrl.load(saved_path).save(tmp_path / "agent")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]
