import numpy as np


def test_wrappers_apply_to_every_training_env_and_to_evaluation(run_comparison):
    contenders = ["custom_components:select_by_sign", {"agent": "q-learning", "copies": 2}]
    short = {"id": "timelimit", "args": {"max_episode_steps": 2}}
    tasks = [
        {"label": "plain", "wrappers": [short]},
        {"label": "doubled", "wrappers": [short, "custom_components:ScaledReward"]},
        {
            "label": "only in training",
            "wrappers": ["custom_components:ScaledReward"],
            "eval_wrappers": [short],
        },
    ]
    tasks = [
        task | {"id": "custom_components:Corridor-v0", "score_range": [0, 1]} for task in tasks
    ]
    comparison = run_comparison(environments=tasks, contenders=contenders, seeds=1, steps=200)
    plain, doubled, trained = (row["mean_return"] for row in comparison.runs[::2])
    assert doubled == 2 * plain == 2 * trained
    log = comparison.store.get_run_directory(**comparison.scores[3].labels, seed=0) / "monitor.csv"
    episodes = np.loadtxt(log, delimiter=",", skiprows=2)
    assert set(episodes[:, 1]) == {2}
    assert episodes[:, 0].max() > 2
