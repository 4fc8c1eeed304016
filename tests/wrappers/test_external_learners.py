"""The wrapper under learners other than somrl's agents."""

import gymnasium as gym
import numpy as np
import pytest
import toy_envs

import somrl


@pytest.mark.parametrize("transfers_table", [False, True])
def test_wrapper_supports_custom_training_loop(transfers_table, tmp_path):
    budget = 15_000 if transfers_table else None
    env = somrl.SOMObservation(gym.make("Line-v0"), maps=1, shape=12, budget=budget, seed=0)

    q, rng, generation = np.zeros((12, 2)), np.random.default_rng(0), 0
    for episode in range(2000):
        (state, _), done = env.reset(seed=episode), False
        if transfers_table and env.generation > generation:
            q, generation = env.carry(q), env.generation
        while not done:
            action = rng.integers(2) if rng.random() < 0.2 else q[state].argmax()
            next_state, reward, terminated, truncated, _ = env.step(action)
            q[state, action] += 0.05 * (
                reward + 0.9 * q[next_state].max() * (not terminated) - q[state, action]
            )
            state, done = next_state, terminated or truncated

    class ArgmaxPolicy:
        def predict(self, index, deterministic):
            return q[index].argmax(), None

    env.save(tmp_path / "maps.somrl")
    frozen_env = somrl.SOMObservation(gym.make("Line-v0"), maps=tmp_path / "maps.somrl")
    assert somrl.evaluate(ArgmaxPolicy(), frozen_env).mean_return > toy_envs.LINE_SOLVED


def test_wrapper_supports_sb3_ppo(tmp_path):
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    env = somrl.SOMObservation(gym.make("Line-v0"), maps=4, shape=12, seed=0)
    settings = {"n_steps": 512, "batch_size": 128, "learning_rate": 3e-3, "gamma": 0.8}
    model = PPO("MlpPolicy", env, seed=0, **settings).learn(7000)
    assert not env.frozen  # the network learnt on maps that kept moving
    env.save(tmp_path / "maps.somrl")
    wrapper_options = {
        "wrapper_class": somrl.SOMObservation,
        "wrapper_kwargs": {"maps": tmp_path / "maps.somrl"},
    }
    vec_env = make_vec_env(lambda: gym.make("Line-v0"), 2, seed=1, **wrapper_options)
    for sub_env in vec_env.envs:
        np.testing.assert_array_equal(sub_env.prototypes, env.prototypes)
    assert evaluate_policy(model, vec_env, 50)[0] > toy_envs.LINE_SOLVED


def test_sb3_evaluates_agent_and_reads_its_log(tmp_path):
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.monitor import load_results

    agent = somrl.ReplayQLearning(somrl.SOMObservation(gym.make("Line-v0"), seed=0), seed=0)
    agent.learn(2000, log=tmp_path).learn(1000, log=tmp_path)
    vec_env = make_vec_env(lambda: gym.make("Line-v0"), 1, seed=1)
    assert evaluate_policy(agent, vec_env, 50)[0] > toy_envs.LINE_SOLVED
    log = load_results(str(tmp_path))
    assert len(log) == agent.episodes
    assert (log.r == -log.l).all()
    assert 2920 < log.l.sum() <= 3000
