import gymnasium as gym
import pytest
from stable_baselines3 import PPO

import somrl
from somrl.experiments.runs.directory import Run

SHORT_RUN = {"n_steps": 16, "n_epochs": 1, "batch_size": 128}


def test_kept_agents_reproduce_final_returns(run_comparison):
    contenders = ["q-learning", {"agent": "ppo", "settings": SHORT_RUN | {"normalize": False}}]
    settings = {"contenders": contenders, "seeds": 1, "steps": 100}
    assert not list(run_comparison(**settings).folder.rglob("agent.*"))
    with pytest.raises(ValueError, match="keep_agents=False"):
        run_comparison(keep_agents=True, **settings)
    kept = run_comparison(keep_agents=True, redo_changed=True, **settings)
    agent_directory, ppo_directory = (
        kept.store.get_run_directory(**scores.labels, seed=0) for scores in kept.scores
    )
    agents = Run.open(agent_directory).load_agent(), PPO.load(ppo_directory / "agent.zip")
    evaluations = [
        somrl.evaluate(agent, gym.make("custom_components:Corridor-v0"), 5, 1) for agent in agents
    ]
    assert [evaluation.mean_return for evaluation in evaluations] == [
        run["mean_return"] for run in kept.runs
    ]


def test_planner_takes_no_training_steps_and_reports_rates(run_comparison):
    robot = {"environments": ["somrl/Navigation-v0"], "contenders": ["potential-field"]}
    [row] = run_comparison(seeds=2, episodes=3, **robot).summary
    assert (row["steps"], row["steps_per_second"], row["solved"]) == (0, None, None)
    assert row["success_rate"] > 0
    assert row["success_rate"] + row["collision_rate"] <= 1
