import json
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import toy_envs
from gymnasium import spaces

import somrl
from somrl.experiments.runs import reference_returns
from somrl.experiments.runs.diagnostics import RunDiagnostics
from somrl.experiments.runs.hidden_state import HiddenState
from somrl.training.evaluation import Evaluation
from somrl.training.progress import ProgressBar

NOISE = np.array([-3.0, -1, 1, 3])


def make_evaluation(returns, lengths=10):
    return Evaluation(np.array(returns, float), np.broadcast_to(lengths, len(returns)))


def make_diagnostics(
    final, snapshot, random=NOISE, threshold=None, training=((0, 10),), lengths=10
):
    earlier_returns = {} if snapshot is None else {2000: np.array(snapshot, float)}
    final_evaluation = make_evaluation(final, lengths)
    return RunDiagnostics(
        final_evaluation,
        make_evaluation(random),
        threshold,
        earlier_returns,
        steps=4000,
        default_steps=4000,
        training_episodes=np.array(training),
        has_constant_reward=True,
    )


@pytest.mark.parametrize(
    ("diagnostics", "trend", "text"),
    [
        (
            make_diagnostics(50 + NOISE, 45 + NOISE),
            "improving",
            "Still improving: the return rose by 5 ",
        ),
        (
            make_diagnostics(50 + NOISE, 49.5 + NOISE),
            "stalled",
            "Stalled: no clear gain since step 2,0",
        ),
        (make_diagnostics(50 + NOISE, 45 - 3 * NOISE), "stalled", "Stalled: no clear gain"),
        (make_diagnostics(50 + NOISE, 70 + NOISE), "stalled", "Stalled: the return fell by 20.0"),
        (make_diagnostics(50 + NOISE, 50 + NOISE, threshold=50), "stalled", "Solved. Level"),
        (make_diagnostics(1 + NOISE, 1 + NOISE), "stalled", "no better than a random policy"),
        (
            make_diagnostics(1 + NOISE, 1 + NOISE, threshold=-5),
            "stalled",
            "no better than a random policy",
        ),
        (make_diagnostics(50 + NOISE, None, threshold=0), "unknown", "Solved."),
        (make_diagnostics(50 + NOISE, None), "unknown", "too few new steps"),
        (
            make_diagnostics([0, 0], [0, 0], [0, 0], lengths=[3, 4]),
            "no-signal",
            "every episode returned 0",
        ),
        (make_diagnostics([0, 0], [0, 0], [0, 0], training=[(1, 10)]), "stalled", "Stalled"),
        (
            make_diagnostics([1, 1], [1, 1], [1, 1], training=[(1, 10)], lengths=3),
            "stalled",
            "Stalled",
        ),
    ],
)
def test_diagnostics_classify_trend(diagnostics, trend, text):
    assert diagnostics.trend == trend
    assert text in diagnostics.describe()


FLAT, RISING = make_diagnostics(50 + NOISE, 50 + NOISE), make_diagnostics(50 + NOISE, 30 + NOISE)
HIDDEN_STATE = HiddenState(2, "angle", 0.999)


def add_success_rate(diagnostics, rate, episodes=20, random_rate=0.1):
    final = replace(make_evaluation(np.resize(50 + NOISE, episodes)), success_rate=rate)
    random = replace(diagnostics.random, success_rate=random_rate)
    return replace(diagnostics, final=final, random=random)


@pytest.mark.parametrize(
    ("diagnostics", "diagnosis", "text"),
    [
        (replace(RISING, default_steps=50_000), "too-short", "4,000 steps, where the default"),
        (replace(RISING, default_steps=20_000), "improving", "rose by 20.0 since step 2,000"),
        (replace(FLAT, default_steps=20_000), "stalled", "no clear gain"),
        (  # flat only in the second half
            replace(
                FLAT, default_steps=20_000, earlier_returns={1000: 30 + NOISE, 2000: 50 + NOISE}
            ),
            "too-short",
            "no clear trend in 4,000 steps",
        ),
        (
            replace(make_diagnostics(1 + NOISE, 1 + NOISE), default_steps=20_000),
            "too-short",
            "no clear trend",
        ),
        (  # recovered from a dip
            replace(FLAT, earlier_returns={1000: 50 + NOISE, 2000: 30 + NOISE}),
            "stalled",
            "no clear gain since step 1,000",
        ),
        (replace(FLAT, earlier_returns={100: NOISE, 3900: NOISE}), "too-short", "too few new"),
        (add_success_rate(FLAT, 0.96), "successful", "Good: 96% of the episodes succeeded. Level"),
        (add_success_rate(FLAT, 0.85), "stalled", "Stalled"),
        (add_success_rate(FLAT, 1.0, episodes=4), "stalled", "Stalled"),
        (add_success_rate(FLAT, 1.0, random_rate=0.95), "stalled", "Stalled"),
        (add_success_rate(replace(FLAT, reward_threshold=60), 1.0), "stalled", "Stalled"),
        (replace(RISING, hidden_state=HIDDEN_STATE), "hidden-state", "angle with 99% less"),
        (replace(FLAT, hidden_state=HIDDEN_STATE, reward_threshold=50), "solved", "Solved"),
    ],
)
def test_diagnostics_select_diagnosis(diagnostics, diagnosis, text):
    assert diagnostics.diagnosis == diagnosis
    assert text in diagnostics.describe()


def test_short_run_suggests_default_steps(cli):
    result = json.loads(cli("train CartPole-v1 --steps 800 --episodes 2 --out a --json")[1])
    assert (result["diagnosis"], result["trend"]) == ("too-short", "unknown")
    assert result["next"] == "somrl train --out a --resume --steps 50000"


def test_hidden_state_suggests_history_length(cli):
    arguments = "CartPole-v1 --wrapper 'DelayObservation(delay=1)' --episodes 20 --json"
    result = json.loads(cli(f"train {arguments} --steps 300")[1])
    assert result["diagnosis"] == "hidden-state"
    assert "--steps 50000 --set history_length=2 --wrapper" in result["next"]
    command = result["next"].removeprefix("somrl ") + " --steps 300 --episodes 20 --json"
    assert json.loads(cli(command)[1])["diagnosis"] == "too-short"


def test_solved_run_shows_threshold_and_suggests_export(cli, monkeypatch):
    monkeypatch.setitem(gym.spec("FrozenLake-v1").kwargs, "is_slippery", False)
    output = cli("train FrozenLake-v1 --steps 3000 --episodes 4 --out a")[1]
    assert "reward threshold 0.7" in output
    assert "Solved." in output
    assert "somrl export a --out" in output
    assert not list(Path("a").glob(".earlier*"))


def test_run_without_reward_signal_suggests_more_steps(cli):
    name_options = "--names 'x (m),v' --action-names west,idle,east --format SVG"
    result = json.loads(
        cli(f"train MountainCar-v0 --steps 400 --episodes 2 {name_options} --json")[1]
    )
    assert "x (m)" in Path(result["run"], "policy.svg").read_text(encoding="utf-8")
    assert (result["trend"], result["random_return"], result["mark"]) == ("no-signal", -200, -110)
    assert result["next"].endswith("--resume --steps 800")


def test_stalled_run_suggests_tune_without_tunable_settings(cli, monkeypatch):
    monkeypatch.setattr("somrl.agents.factory.SMALL_TASK_STEPS", 900)
    settings = "--set gamma=0.5 --set shape=2,2 --set maps=2 -e scale=2"
    result = json.loads(
        cli(f"train toy_envs:Line-v0 --agent random --steps 900 {settings} --json")[1]
    )
    line = "somrl tune toy_envs:Line-v0 --agent random --steps 900 -e scale=2 --set maps=2"
    assert result["trend"] == "stalled"
    assert result["next"].endswith(line)


def test_missing_time_limit_warns_with_option(cli, monkeypatch):
    for module in "training.rollout", "experiments.runs.reference_returns":
        monkeypatch.setattr(f"somrl.{module}.DEFAULT_MAX_EPISODE_STEPS", 50)
    env = toy_envs.Sampled(spaces.Discrete(3), endless=True)
    spec = gym.envs.registration.EnvSpec("Endless-v0", lambda: env)
    monkeypatch.setitem(gym.registry, spec.id, spec)
    code, output, errors = cli("train Endless-v0 --steps 100")
    assert code == 0
    assert "over 3 greedy episodes" in output
    assert len(env.taken) < 100 + 12 * 50
    assert "-e max_episode_steps=N" in errors
    assert len(errors.splitlines()) == 1


def test_progress_bar_advances_without_finished_episode():
    agent, bar = somrl.QLearning(toy_envs.Sampled(spaces.Discrete(3), endless=True)), ProgressBar()
    (task,) = agent.learn(1000, callback=bar) and bar._bar.tasks
    assert task.completed == 1000
    assert "no episode has ended" in task.description


def test_random_policy_respects_action_mask():
    # Taxi charges 10 for a pick-up or a drop-off that is masked, and otherwise 1 a step.
    (taxi,) = (name for name in gym.registry if name.startswith("Taxi-"))
    assert reference_returns.evaluate_random_policy(gym.make(taxi), 2).returns.min() >= -200
