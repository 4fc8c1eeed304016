import gymnasium as gym
import numpy as np
import pytest
import toy_envs
from gymnasium import spaces

import somrl


def make_line_agent(maps=None, agent_class=somrl.ReplayQLearning, env_args=None, **settings):
    env = somrl.SOMObservation(gym.make("Line-v0", **env_args or {}), seed=0, **maps or {})
    return agent_class(env, seed=0, **settings)


def test_constructor_error_suggests_wrapper():
    with pytest.raises(ValueError, match=r"env = somrl\.SOMObservation\(env\)"):
        somrl.QLearning(gym.make("CartPole-v1"))


def test_predict_accepts_single_observation_or_batch():
    agent = make_line_agent().learn(2000)
    batch = np.array([[-0.8, 0.1], [0.8, 0.1]])
    actions, state = agent.predict(batch, deterministic=True)
    assert actions.tolist() == [1, 0]
    assert state is None
    assert agent.predict([0.8, 0.1], deterministic=True)[0].shape == ()


@pytest.mark.parametrize("maps", [1, 2, 16])
def test_predict_rejects_map_indices_of_any_shape(maps):
    agent = make_line_agent({"maps": maps})
    indices, _ = agent.env.reset(seed=0)
    for observation in (indices, np.array([indices, indices])):
        with pytest.raises(ValueError, match="map indices"):
            agent.predict(observation)


def test_evaluate_and_predict_do_not_affect_training():
    def use_agent(agent):
        somrl.evaluate(agent, gym.make("Line-v0"), 3)
        agent.predict([0.5, 0.1])
        np.random.seed(agent.steps)  # noqa: NPY002

    evaluated = make_line_agent().learn(1500, callback=somrl.Every(100, use_agent))
    np.testing.assert_array_equal(evaluated.a.array, make_line_agent().learn(1500).a.array)
    seen = evaluated.env.encoder.reservoir.seen_count
    wrapped, bare = (
        somrl.evaluate(evaluated, env, 200) for env in (evaluated.env, evaluated.env.env)
    )
    np.testing.assert_array_equal(wrapped.returns, bare.returns)
    assert evaluated.env.encoder.reservoir.seen_count == seen


def test_agents_sharing_wrapper_are_independent():
    first = make_line_agent().learn(1000)
    before = first.q_values([0.5, 0.1])
    second = somrl.QLearning(first.env, seed=0).learn(2000)
    np.testing.assert_array_equal(first.q_values([0.5, 0.1]), before)
    assert second.generation > first.generation


def test_schedules_follow_budget_and_its_extension():
    agent = make_line_agent(epsilon=(0.5, 0.1), budget=4000).learn(1000)
    assert agent.now(agent.epsilon) == pytest.approx(0.3)
    assert agent.learn(3000).now(agent.epsilon) == pytest.approx(0.1)
    assert agent.learn(500).now(agent.epsilon) == pytest.approx(0.5 - 0.4 * (4500 / 50_000) ** 0.5)


def test_learn_accepts_none_as_callback():
    assert make_line_agent().learn(10, callback=None).steps == 10


def test_learn_runs_callbacks_and_periodic_evaluation():
    evaluation = somrl.PeriodicEvaluation(gym.make("Line-v0"), every=400, episodes=5)
    agent = make_line_agent().learn(5000, callback=[evaluation, lambda agent: agent.steps < 1300])
    assert agent.steps == 1300
    assert [steps for steps, _, _ in evaluation.history] == [400, 800, 1200]
    with pytest.raises(ValueError, match="its own env"):
        agent.learn(10, callback=somrl.PeriodicEvaluation(agent.env))


def test_progress_bar_is_hidden_unless_requested(capsys, monkeypatch):
    make_line_agent().learn(100)
    assert capsys.readouterr().err == ""
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    make_line_agent().learn(100, progress=True)
    assert "Training" in capsys.readouterr().err


def test_learn_does_not_overwrite_log(tmp_path):
    make_line_agent().learn(100, log=tmp_path)
    with pytest.raises(FileExistsError):
        make_line_agent().learn(100, log=tmp_path)


@pytest.mark.parametrize(("failure", "error"), [("nan_at", ValueError), ("fail_at", RuntimeError)])
def test_learn_keeps_progress_after_env_error(failure, error):
    agent = make_line_agent(env_args={failure: 2000})
    with pytest.raises(error):
        agent.learn(3000)
    assert agent.steps == 1999
    assert somrl.evaluate(agent, gym.make("Line-v0")).mean_return > toy_envs.LINE_SOLVED


def test_learn_supports_spaces_with_nonzero_start():
    observations = spaces.Tuple(
        [spaces.Discrete(2, start=7), spaces.MultiDiscrete([2, 3], start=[-1, 4])]
    )
    env = toy_envs.Sampled(observations, spaces.Discrete(3, start=-1))
    agent = somrl.QLearning(env, seed=0).learn(500)
    assert set(env.taken) == {-1, 0, 1}
    assert agent.visits.array.shape == (1, 12, 3)
    assert agent.visits.array.all()
    with pytest.raises(ValueError, match="is not in"):
        agent.predict((0, [0, 4]))


@pytest.mark.parametrize(
    ("maps", "settings"),
    [
        ({"maps": 1}, {}),
        ({"learning": "continual"}, {}),
        ({}, {"hand_over": False}),
        ({}, {"advantage": False}),
        ({}, {"hold": 1}),
    ],
)
def test_ablation_setting_changes_values(maps, settings):
    reference, ablated = (
        make_line_agent().learn(1200),
        make_line_agent(maps, **settings).learn(1200),
    )
    assert not np.allclose(reference.q_values([0.5, 0.1]), ablated.q_values([0.5, 0.1]))


def test_evaluate_truncates_episode_without_time_limit():
    env = gym.make("CliffWalking-v1")
    with pytest.warns(UserWarning, match="truncated at 10,000"):
        assert somrl.evaluate(somrl.QLearning(env), env, 1).lengths.tolist() == [10_000]


@pytest.mark.parametrize(
    ("agent_class", "settings"),
    [(somrl.DoubleQLearning, {}), (somrl.ReplayQLearning, {"slopes": True})],
)
def test_preferences_of_single_maps_average_to_those_of_all_maps(agent_class, settings):
    agent = make_line_agent({"maps": 3}, agent_class, **settings).learn(1500)
    encoded = agent.task.encode(np.array([[-0.8, 0.1], [0.5, 0.1]]))[0]
    votes = [agent.compute_preferences(encoded, map_index) for map_index in range(3)]
    assert not np.allclose(votes[0], votes[1])
    np.testing.assert_allclose(
        np.mean(votes, axis=0), agent.compute_preferences(encoded), atol=1e-5
    )
