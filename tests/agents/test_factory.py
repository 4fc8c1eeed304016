import gymnasium as gym
import pytest
import toy_envs
from gymnasium import spaces

import somrl
from somrl.agents.factory import wrap_env
from somrl.experiments.runs.config import RunConfig
from somrl.wrappers.base import find_wrapper


@pytest.mark.parametrize(
    ("env", "agent_class", "has_maps"),
    [
        ("Pendulum-v1", somrl.ActorCritic, True),
        ("CartPole-v1", somrl.ReplayQLearning, True),
        ("FrozenLake-v1", somrl.ReplayQLearning, False),
        (somrl.SOMObservation(gym.make("Pendulum-v1")), somrl.ActorCritic, True),
        (toy_envs.Sampled(spaces.Discrete(3), spaces.Box(0, 1, (2, 2))), somrl.ActorCritic, False),
        (
            toy_envs.Sampled(spaces.Box(0, 1), spaces.Box(0, 4, (1,), int)),
            somrl.ReplayQLearning,
            True,
        ),
    ],
)
def test_train_selects_agent_from_spaces(env, agent_class, has_maps):
    agent = somrl.train(env, 100, gamma=0.9)
    assert (type(agent), agent.steps, agent.gamma) == (agent_class, 100, 0.9)
    assert (agent.task.indexer is not None) == has_maps


@pytest.mark.parametrize(
    ("env", "settings", "cause"),
    [
        ("Pendulum-v1", {"action_levels": 7}, "replay-q"),
        ("Pendulum-v1", {"gama": 0.9}, "did you mean 'gamma'"),
        ("CartPole-v1", {"agent": "actor-critic"}, "continuous actions"),
    ],
)
def test_train_error_names_invalid_setting(env, settings, cause):
    with pytest.raises(ValueError, match=cause):
        somrl.train(env, 10, **settings)


@pytest.mark.parametrize(
    ("space", "steps", "expects_maps"),
    [
        (spaces.MultiBinary(70), 10**6, True),
        (spaces.MultiDiscrete([10] * 4), 50_000, True),
        (spaces.Dict(x=spaces.Discrete(60), y=spaces.Discrete(60)), 5_000, True),
        (spaces.MultiDiscrete([10] * 4), 10**6, False),
        (spaces.MultiBinary(6), 10, False),
        (spaces.Discrete(5_000), 10, False),
        (spaces.Discrete(10**6), 10, False),
        (spaces.Tuple([spaces.Discrete(3_000), spaces.Discrete(2)]), 10, False),
    ],
)
def test_maps_replace_sparse_table(space, steps, expects_maps):
    env = wrap_env(toy_envs.Sampled(space), 0, None, {}, steps=steps)
    assert bool(find_wrapper(env)) == expects_maps


@pytest.mark.parametrize("env_id", ["FrozenLake8x8-v1", "Taxi-v4", "Blackjack-v1"])
def test_toy_text_keeps_table(env_id):
    assert RunConfig(env=env_id, steps=10).make_agent().task.indexer is None


def test_map_indices_get_no_second_maps():
    envs = gym.vector.SyncVectorEnv([lambda: somrl.SOMObservation(toy_envs.Line())] * 2)
    with pytest.raises(ValueError, match="its own maps"):
        somrl.train(envs, 10)


def test_train_learns_one_relevant_feature_among_many():
    class Selector(toy_envs.Sampled):
        def reset(self, **options):
            self.observation, info = super().reset(**options)
            return self.observation, info

        def step(self, action):
            return self.observation, float(action == self.observation[2] % 2), True, False, {}

    env = Selector(spaces.MultiDiscrete([4] * 9))
    assert somrl.evaluate(somrl.train(env, 2_500, seed=0), env, 100).mean_return > 0.9


@pytest.mark.parametrize("error_class", [KeyboardInterrupt, SystemExit, OSError])
def test_exception_from_train_has_agent(error_class, tmp_path):
    class Failing(toy_envs.Line):
        def step(self, action):
            if self.total == 300:
                self.total += 1
                raise error_class
            return super().step(action)

    with pytest.raises(error_class) as raised:
        somrl.train(Failing(), 1_000, seed=0)
    assert "`agent`" in raised.value.__notes__[-1]
    agent = raised.value.agent
    agent.save(tmp_path / "agent.somrl")
    assert somrl.load(tmp_path / "agent.somrl").steps == 300
    assert agent.learn(10).steps == 310
