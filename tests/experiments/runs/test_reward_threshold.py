import json

import pytest

import somrl
from somrl.experiments.comparison.resolution import resolve_entries
from somrl.experiments.runs.reward_threshold import is_solved


def make_time_limit(steps):
    return {"id": "TimeLimit", "args": {"max_episode_steps": steps}}


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({}, 475),
        ({"args": {"max_episode_steps": 500, "sutton_barto_reward": False}}, 475),
        ({"args": {"render_mode": "rgb_array"}}, 475),
        ({"wrappers": ["FlattenObservation", "RecordEpisodeStatistics"]}, 475),
        ({"wrappers": [make_time_limit(600)]}, 475),
        ({"wrappers": ["custom_components:ScaledReward"], "eval_wrappers": []}, 475),
        ({"args": {"max_episode_steps": 50}, "eval_args": {"max_episode_steps": 500}}, 475),
        ({"args": {"max_episode_steps": 50}, "solved": 45}, 45),
        ({"args": {"max_episode_steps": 50}}, None),
        ({"args": {"max_episode_steps": 5000}}, None),
        ({"args": {"sutton_barto_reward": True}}, None),
        ({"eval_args": {"max_episode_steps": 50}}, None),
        ({"wrappers": [make_time_limit(50)]}, None),
        ({"wrappers": ["custom_components:ScaledReward", "FlattenObservation"]}, None),
        ({"eval_wrappers": ["custom_components:ScaledReward"]}, None),
    ],
)
def test_threshold_applies_only_to_registered_task(make_experiment, environment, expected):
    [entry] = resolve_entries(make_experiment(environments=[{"id": "CartPole-v1"} | environment]))
    assert entry.evaluation.solved == expected


@pytest.mark.parametrize(("mean_return", "expected"), [(-1, False), (11, False), (13, True)])
def test_is_solved_requires_margin_over_random_policy(mean_return, expected):
    random_result = {"mean_return": 10, "std_return": 2, "episodes": 8}
    assert is_solved({"mean_return": mean_return, "episodes": 8}, 0, random_result) is expected


@pytest.mark.parametrize("solved", ["spec", 0])
def test_random_agent_is_unsolved_when_random_policy_reaches_threshold(run_comparison, solved):
    comparison = run_comparison(
        environments=[{"id": "custom_components:Corridor-v0", "solved": solved}],
        contenders=["random", "q-learning+custom_components:SignQuantiser"],
        seeds=1,
        episodes=50,
        check_episodes=50,
        stop_when_solved=True,
    )
    for result in comparison, somrl.compare(comparison.folder, report=False):
        random_run, learner_run = result.runs
        assert random_run["mean_return"] >= result.summary[0]["mark"]
        assert [random_run[key] for key in ("solved", "at_mark", "steps")] == [False, False, 600]
        assert learner_run["solved"]
        assert learner_run["at_mark"]


def test_stored_threshold_of_modified_task_is_not_reported(run_comparison):
    task = {"id": "custom_components:Corridor-v0", "args": {"max_episode_steps": 50}}
    directory = run_comparison(environments=[task], seeds=1, steps=200).folder
    [path] = directory.rglob("result.json")
    result = json.loads(path.read_text())
    del result["random_result"]
    result["settings"]["solved"] = 1.0
    path.write_text(json.dumps(result))
    assert somrl.compare(directory, report=False).summary[0]["mark"] is None
