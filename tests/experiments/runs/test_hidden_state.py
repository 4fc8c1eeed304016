import gymnasium as gym
import numpy as np
import pytest

from somrl.agents.factory import wrap_env
from somrl.experiments.runs.hidden_state import TrajectoryRecorder, detect_hidden_state
from somrl.experiments.runs.reference_returns import evaluate_random_policy
from somrl.training.env_context import Task


def make_env(env_id, transform):
    env = gym.make(env_id)
    shape = transform(env.observation_space.low).shape
    return gym.wrappers.TransformObservation(env, transform, gym.spaces.Box(-np.inf, np.inf, shape))


def run_detection(env, episodes, **settings):
    recorder = TrajectoryRecorder(env, settings.get("observation_keys"))
    evaluate_random_policy(recorder, episodes)
    task = Task.from_env(wrap_env(env, 0, None, settings))
    return detect_hidden_state(task, recorder.trajectories)


def test_detect_hidden_state_finds_hidden_speed_until_history_supplies_it():
    env = make_env("Pendulum-v1", lambda values: 1e6 + values[:2].astype(float))
    assert run_detection(env, 4).history_length == 2
    assert run_detection(env, 4, history_length=2) is None


def test_detect_hidden_state_names_feature_and_length_of_delay():
    env = gym.wrappers.DelayObservation(gym.make("CartPole-v1"), 2)
    env.metadata = {"feature_names": ["x", "speed", "angle", "speed of angle"]}
    result = run_detection(env, 20)
    assert result.history_length == 3
    assert result.feature_name.startswith("speed")


@pytest.mark.parametrize("noise_std", [0, 0.3])
def test_detect_hidden_state_ignores_nonlinear_dynamics_and_sensor_noise(noise_std):
    rng = np.random.default_rng(0)
    env = make_env("Pendulum-v1", lambda values: values + noise_std * rng.normal(size=3))
    assert run_detection(env, 4) is None


def test_detect_hidden_state_uses_only_observation_keys():
    box = gym.spaces.Box(-np.inf, np.inf, (2,))
    env = gym.wrappers.TransformObservation(
        gym.make("CartPole-v1"),
        lambda values: {"position": values[::2], "speed": values[1::2]},
        gym.spaces.Dict(position=box, speed=box),
    )
    assert run_detection(env, 20) is None
    assert run_detection(env, 20, observation_keys=["position"]).feature_name.startswith("position")


def test_detect_hidden_state_needs_enough_steps():
    assert run_detection(make_env("CartPole-v1", lambda values: values[::2]), 1) is None


def test_trajectory_recorder_copies_reused_observation():
    buffer = np.zeros(4)
    env = make_env("CartPole-v1", lambda values: np.add(values, 0, out=buffer))
    evaluation = evaluate_random_policy(recorder := TrajectoryRecorder(env), 2)
    assert list(map(len, recorder.trajectories)) == evaluation.lengths.tolist()
    positions = {observation[0] for observation, _ in recorder.trajectories[0]}
    assert len(positions) == evaluation.lengths[0]
