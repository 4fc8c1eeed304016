"""An agent takes exactly the requested steps, and resets an environment that others have used."""

import pickle
import threading
from copy import deepcopy
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import somrl
from somrl.training.env_usage import compute_fingerprint

EPISODE_LENGTH = 30


class LoggingEnv(gym.Env):
    """Deterministic, without a time limit or a seeded generator. Logs its calls."""

    observation_space = spaces.Box(0, EPISODE_LENGTH, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self):
        self.calls = []

    def reset(self, *, seed=None, options=None):
        self.calls.append("reset")
        self.position = 0
        return np.float32([0]), {}

    def step(self, action):
        assert self.position < EPISODE_LENGTH
        self.calls.append("step")
        self.position += 1
        return (
            np.float32([self.position]),
            float(action),
            self.position == EPISODE_LENGTH,
            False,
            {},
        )


def run_episode(env):
    env.reset()
    for _ in range(EPISODE_LENGTH):
        env.step(0)


def test_learn_continues_an_undisturbed_episode():
    env = LoggingEnv()
    somrl.train(env, 10, seed=0).learn(5)
    assert env.calls == ["reset"] + ["step"] * 15


def test_learn_after_load_starts_a_new_episode(tmp_path):
    somrl.train(LoggingEnv(), 20, seed=0).save(tmp_path / "agent.somrl")
    env = LoggingEnv()
    assert somrl.load(tmp_path / "agent.somrl", env=env).learn(5).steps == 25
    assert env.calls == ["reset"] + ["step"] * 5


@pytest.mark.parametrize(
    "use_env",
    [
        lambda agent, env: somrl.evaluate(agent, env, 1),
        lambda agent, env: somrl.evaluate(lambda _: 0, env, 1, max_steps=10),
        lambda agent, env: somrl.train(env, 10, seed=1),
        lambda agent, env: run_episode(env),
    ],
    ids=["evaluate", "evaluate_to_same_state", "other_agent", "user_loop"],
)
def test_learn_resets_an_environment_used_by_others(use_env):
    env = LoggingEnv()
    agent = somrl.train(env, 10, seed=0)
    use_env(agent, env)
    env.calls.clear()
    agent.learn(5)
    assert env.calls == ["reset"] + ["step"] * 5


@pytest.mark.parametrize("is_vector", [False, True])
def test_callback_can_evaluate_on_the_training_environment(is_vector):
    env = LoggingEnv()
    callback = somrl.Every(7, lambda agent: somrl.evaluate(agent, env, 1))
    training_env = gym.vector.SyncVectorEnv([lambda: env]) if is_vector else env
    somrl.train(training_env, 20, seed=0, callback=callback)
    assert env.calls.count("step") == 20 + 2 * EPISODE_LENGTH
    assert env.calls.count("reset") == 3 + 2


@pytest.mark.parametrize("copy_agent", [deepcopy, lambda agent: pickle.loads(pickle.dumps(agent))])
@pytest.mark.parametrize(
    ("env_id", "agent_name"),
    [("CartPole-v1", "q-lambda"), ("CartPole-v1", "replay-q"), ("Pendulum-v1", "actor-critic")],
)
def test_copy_is_independent_and_trains_like_a_loaded_agent(
    copy_agent, env_id, agent_name, tmp_path
):
    agent = somrl.train(env_id, 700, seed=0, agent=agent_name, budget=2_000)
    observations = agent.task.indexer.reservoir.states[:50]
    expected = agent.q_values(observations)
    agent.save(tmp_path / "agent.somrl")
    copied = copy_agent(agent).learn(1_300)
    loaded = somrl.load(tmp_path / "agent.somrl", env=gym.make(env_id)).learn(1_300)
    np.testing.assert_array_equal(agent.q_values(observations), expected)
    np.testing.assert_array_equal(copied.q_values(observations), loaded.q_values(observations))
    assert copied.env.unwrapped is not agent.env.unwrapped


def test_copy_in_a_callback_is_a_snapshot():
    snapshots = []
    callback = somrl.Every(600, lambda agent: snapshots.append(deepcopy(agent)))
    agent = somrl.train("CartPole-v1", 1_500, seed=0, callback=callback)
    assert [snapshot.steps for snapshot in snapshots] == [600, 1_200]
    expected = somrl.train("CartPole-v1", 1_500, seed=0)
    np.testing.assert_array_equal(agent.a.array, expected.a.array)


def test_copy_omits_an_environment_that_cannot_be_pickled():
    env = LoggingEnv()
    env.lock = threading.Lock()
    copied = deepcopy(somrl.train(env, 10, seed=0))
    with pytest.raises(ValueError, match="no environment"):
        copied.learn(1)
    copied.env = LoggingEnv()
    assert copied.learn(5).steps == 15


def test_learn_continues_an_episode_after_rendering():
    env = gym.make("somrl/Navigation-v0", render_mode="rgb_array")
    agent = somrl.train(env, 2, seed=0)
    env.render()
    agent.learn(2)
    assert env.get_wrapper_attr("_elapsed_steps") == 4


@pytest.mark.parametrize("container", [dict, SimpleNamespace, lambda position: [[position]]])
def test_fingerprint_includes_nested_state(container):
    env = LoggingEnv()
    env.simulator = container(position=0)
    fingerprint = compute_fingerprint(env)
    env.simulator = container(position=1)
    assert fingerprint - compute_fingerprint(env)
