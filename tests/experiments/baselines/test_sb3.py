import numpy as np
import pytest
from stable_baselines3.common.monitor import load_results

import somrl
from somrl.experiments.baselines import zoo
from somrl.experiments.baselines.sb3 import SB3Learner, get_setting_names
from somrl.experiments.comparison.resolution import resolve_entries

SHORT_RUN = {"n_steps": 16, "n_epochs": 1, "batch_size": 128}


def make_learner(make_experiment, environment, contender, **settings):
    [entry] = resolve_entries(
        make_experiment(environments=[environment], contenders=[contender], **settings)
    )
    return SB3Learner(entry.config)


def test_sb3_learner_logs_actual_steps_and_is_reproducible(run_comparison):
    contenders = [
        {"agent": "ppo", "quantiser": ["raw", "som"], "settings": SHORT_RUN},
        "q-learning",
    ]
    first, second = (run_comparison(out, contenders=contenders, seeds=1) for out in "ab")
    assert [row["steps"] for row in first.runs] == [640, 300 + 384, 600]
    assert [scores.returns for scores in first.scores] == [
        scores.returns for scores in second.scores
    ]
    logs = [
        load_results(first.store.get_run_directory(**scores.labels, seed=0))
        for scores in first.scores
    ]
    assert [log["l"].sum() for log in logs] == [640, 360, 600]


def test_sb3_schedules_span_full_budget_when_stopped_early(make_experiment, tmp_path):
    class StopCallback(somrl.Callback):
        every = 256

        def on_step(self, agent):
            return False

    ppo = make_learner(make_experiment, "CartPole-v1", "ppo")
    assert (ppo.model.lr_schedule(0.5), ppo.model.clip_range(0.5)) == pytest.approx((5e-4, 0.1))
    dqn = make_learner(make_experiment, "CartPole-v1", "dqn")
    dqn.learn(3200, StopCallback(), tmp_path / "monitor.csv")
    assert dqn.steps == 256  # half of exploration_fraction
    assert dqn.model.exploration_rate == pytest.approx((1 + 0.04) / 2, abs=0.01)


def test_sb3_predict_normalises_without_updating_statistics(make_experiment, tmp_path, monkeypatch):
    ppo = make_learner(make_experiment, "MountainCar-v0", "ppo")
    ppo.learn(256, None, tmp_path / "monitor.csv")
    statistics, observations = ppo.normaliser.obs_rms, []
    count = statistics.count
    monkeypatch.setattr(
        ppo.model, "predict", lambda x, **_: (observations.append(x) or np.array(0), None)
    )
    ppo.predict(statistics.mean + statistics.var**0.5, deterministic=True)
    assert observations[0] == pytest.approx([1, 1], abs=0.01)
    assert statistics.count == count


def test_sb3_training_and_evaluation_share_frozen_maps(make_experiment, tmp_path, monkeypatch):
    ppo = make_learner(
        make_experiment, "CartPole-v1", {"agent": "ppo", "quantiser": "som", "settings": SHORT_RUN}
    )
    ppo.learn(200, None, tmp_path / "monitor.csv")
    monkeypatch.setattr(ppo.model, "predict", lambda indices, **_: (indices, None))
    envs = ppo.model.env.unwrapped.env
    assert envs.frozen
    assert envs.generation == 1
    assert envs.encoder is ppo.encoder
    first = envs.reset(seed=5)[0][0]
    assert (ppo.predict(envs.unwrapped.state[:, 0].astype("f"))[0] == first).all()


@pytest.mark.parametrize(
    ("agent", "environment", "settings"),
    [
        ("dqn", "somrl/Navigation-v0", {}),
        ("dqn", "FrozenLake-v1", {}),
        ("a2c", "Blackjack-v1", {}),
        ("sac", "Pendulum-v1", {}),
        ("td3", "Pendulum-v1", {}),
        ("trpo", "FrozenLake-v1", {"n_steps": 8}),
        ("ars", "somrl/Navigation-v0", {"n_delta": 1}),
        ("sb3_contrib:RecurrentPPO", "CartPole-v1", {"n_steps": 8, "n_epochs": 1}),
    ],
)
def test_sb3_learner_supports_algorithms_and_spaces(run_comparison, agent, environment, settings):
    limits = {"steps": 20, "episodes": 1, "seeds": 1}
    task = {"id": environment, "args": {"max_episode_steps": 10}}
    comparison = run_comparison(
        environments=[task], contenders=[{"agent": agent, "settings": settings}], **limits
    )
    assert comparison.failed == []
    assert 20 <= comparison.runs[0]["steps"] <= 40
    assert comparison.summary[0]["tuning"] == "untuned"


def test_sb3_learner_accepts_every_published_hyperparameter(make_experiment):
    for agent, tasks in zoo.PUBLISHED.items():
        used = {
            name for settings in [*tasks.values(), zoo.GENERAL.get(agent, {})] for name in settings
        }
        assert used - {"steps", "copies"} <= set(get_setting_names(agent))
    td3 = make_learner(make_experiment, "Pendulum-v1", "td3").model
    assert repr(td3.action_noise) == "NormalActionNoise(mu=[0.], sigma=[0.1])"
    relu = {"agent": "ppo", "settings": {"policy_kwargs": {"activation_fn": "ReLU"}}}
    assert (
        make_learner(make_experiment, "Pendulum-v1", relu).model.policy.activation_fn.__name__
        == "ReLU"
    )
    ars = make_learner(make_experiment, "MountainCar-v0", "ars")
    assert (ars.model.n_params, ars.normaliser.norm_reward) == (3 * 16 + 17 * 3, False)
    assert make_learner(make_experiment, "CartPole-v1", "ars").model.n_params == 4 * 2


def test_sb3_general_ppo_updates_often_and_normalises(make_experiment):
    ppo = make_learner(make_experiment, "custom_components:Corridor-v0", "ppo")
    assert 50_000 // (ppo.model.n_steps * ppo.model.n_envs) > 40
    assert ppo.normaliser.norm_obs
    assert ppo.normaliser.norm_reward


def test_sb3_learner_uses_native_vector_env_and_excludes_reset_steps(make_experiment, tmp_path):
    task = {"id": "somrl/Navigation-v0", "args": {"max_episode_steps": 3}}
    ppo = make_learner(make_experiment, task, {"agent": "ppo", "copies": 8, "settings": SHORT_RUN})
    assert type(ppo.model.env.unwrapped.env).__name__ == "NavigationVectorEnv"
    ppo.learn(90, None, tmp_path / "monitor.csv")
    assert ppo.steps == ppo.model.num_timesteps == load_results(tmp_path)["l"].sum() == 8 * 12


def test_sb3_maskable_algorithm_receives_masks_in_evaluation(run_comparison):
    task = {"id": "custom_components:Corridor-v0", "wrappers": ["custom_components:LeftOnlyMask"]}
    contender = {"agent": "sb3_contrib:MaskablePPO", "settings": SHORT_RUN | {"batch_size": 16}}
    assert not run_comparison(environments=[task], contenders=[contender], seeds=1, steps=16).failed


def test_sb3_configuration_errors_are_raised_before_training(make_experiment, monkeypatch):
    with pytest.raises(ValueError, match=r"'sac' on 'CartPole-v1'.*only supports"):
        make_learner(make_experiment, "CartPole-v1", "sac")
    with pytest.raises(ValueError, match="did you mean 'learning_rate'"):
        make_learner(
            make_experiment, "CartPole-v1", {"agent": "dqn", "settings": {"learning_rat": 1}}
        )
    monkeypatch.setattr("somrl.common.optional_dependencies.find_spec", lambda name: None)
    with pytest.raises(ModuleNotFoundError, match=r"pip install.*baselines"):
        make_learner(make_experiment, "CartPole-v1", "dqn")
