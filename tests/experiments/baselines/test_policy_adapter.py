from importlib import import_module

import gymnasium as gym

import somrl


def test_policy_adapter_accepts_functions_classes_and_objects(run_comparison):
    named = [
        "custom_components:select_by_sign",
        "custom_components:SignPolicy",
        "custom_components:policy_instance",
    ]
    objects = [
        lambda observation: int(observation[0] > 0),
        import_module("custom_components").SignPolicy(gym.make("CartPole-v1")),
    ]
    inverted = [
        {
            "agent": ["custom_components:select_by_sign", "custom_components:SignPolicy"],
            "sweep": {"inverted": [True]},
        }
    ]
    comparison = run_comparison(
        contenders=[*named, *objects, *inverted, "custom_components:FirstStepPolicy"], seeds=1
    )
    best, *returns, first_only = (row["mean_return"] for row in comparison.runs)
    assert returns == [best] * 4 + [0, 0]
    assert best > 2
    assert all(0 < value < 1 for value in comparison.scores[-1].results[0]["returns"])
    assert first_only
    assert [row["contender"] for row in comparison.runs[3:5]] == ["lambda", "SignPolicy"]
    assert somrl.compare(comparison.folder, report=False).runs == comparison.runs
    repeated = run_comparison(
        contenders=[*named, lambda observation: int(observation[0] < 0)], seeds=1
    )
    assert repeated.ran == 1
    assert repeated.runs[-1]["mean_return"] == 0
