"""Exports of a policy with `history_length` act as `predict` does, step by step."""

import ctypes

import gymnasium as gym
import numpy as np
import onnx
import pytest
from export_runners import compile_c_header
from gymnasium import spaces
from history_fixtures import SMALL_MAPS, HiddenDrift, run_episodes, train_drift_agent
from microcontrollers import (
    UNO,
    compile_source,
    measure_program_flash,
    requires_avr,
    run_in_simavr,
)
from onnx.reference import ReferenceEvaluator
from toy_envs import RandomRewards

import somrl

BOX = spaces.Box(-1, 1, (2,))
MIXED = spaces.Dict(door=spaces.Discrete(2), heat=BOX)
DRIFT_SOURCE = """#include "policy.h"
static void run(void)
{
    float observation[POLICY_FEATURES] = {0}, action[POLICY_ACTION_SIZE];
    policy_history history;
    policy_reset(&history);
    for (int step = 0; step < 5; step++) {
        observation[0] += step % 2 ? 0.01f : -0.01f;
        policy_act(&history, observation, action);
        print_float(action[0]);
    }
}
"""
CALLER_SOURCE = """#include "policy.h"
float observation[POLICY_FEATURES], action[POLICY_ACTION_SIZE];
policy_history history;
int main(void) { policy_reset(&history); policy_act(&history, observation, action); return 0; }
"""


def run_header(path, frames, starts, action_size):
    functions, history = compile_c_header(path), ctypes.create_string_buffer(b"\x7f" * 1_000)
    functions.policy_novelty.restype = ctypes.c_float
    for frame, is_start in zip(frames, starts, strict=True):
        if is_start:
            functions.policy_reset(history)
        functions.policy_act(history, frame.ctypes, (action := np.zeros(action_size, "f")).ctypes)
        yield [*action, functions.policy_novelty(history)]


def run_model(path, frames, starts, action_size):
    onnx.checker.check_model(model := onnx.load(path), full_check=True)
    width = model.graph.input[1].type.tensor_type.shape.dim[1].dim_value
    evaluator = ReferenceEvaluator(model)
    for frame, is_start in zip(frames, starts, strict=True):
        if is_start:
            history = np.zeros((1, width), np.float32)
        inputs = {"observation": frame[None], "history": history}
        action, novelty, history = evaluator.run(["action", "novelty", "next_history"], inputs)
        yield [*action.reshape(action_size), *novelty]


@pytest.mark.parametrize(
    ("observations", "actions", "settings"),
    [
        (MIXED, spaces.MultiDiscrete([2, 3], start=[1, -1]), {"history_length": 4}),
        (BOX, spaces.Box(1, 3, (2,)), {"history_length": 3}),
        (BOX, spaces.Discrete(4), {"history_length": 2, "maps": 1}),
    ],
    ids=["mixed", "normalised", "masked"],
)
def test_exports_match_predict(tmp_path, observations, actions, settings):
    env = RandomRewards(observations, actions, masked=isinstance(actions, spaces.Discrete))
    is_normalised = isinstance(actions, spaces.Box)
    training_env = gym.wrappers.NormalizeObservation(env) if is_normalised else env
    agent = somrl.train(training_env, 800, **SMALL_MAPS | settings)
    for suffix in "h", "onnx", "somrl":
        somrl.export(agent, tmp_path / f"policy.{suffix}")
    if is_normalised:
        training_env.update_running_mean = False
    expected = [
        [*np.ravel(action), agent.novelty(observation, state)]
        for observation, _, action, state in run_episodes(agent, training_env)
    ]
    assert len(np.unique(np.array(expected)[:, :-1], axis=0)) > 2
    policy = somrl.load(tmp_path / "policy.somrl")
    steps, size = run_episodes(policy, env), len(expected[0]) - 1
    results = [[[*np.ravel(step[2]), policy.novelty(step[0], step[3])] for step in steps]]
    frames = np.float32([spaces.flatten(observations, step[0]) for step in steps])
    for run, name in (run_header, "policy.h"), (run_model, "policy.onnx"):
        results.append(list(run(tmp_path / name, frames, [step[1] for step in steps], size)))
    for result in results:
        np.testing.assert_allclose(result, expected, atol=0.01)


def test_export_rejects_change_that_float32_observations_cannot_resolve(tmp_path):
    agent = train_drift_agent(HiddenDrift(offset=1e6))
    with pytest.raises(ValueError, match="cannot resolve the feature observation change"):
        somrl.export(agent, tmp_path / "policy.h")


@requires_avr
def test_header_runs_on_avr_within_footprint(tmp_path):
    footprint = somrl.export(train_drift_agent(history_length=3), tmp_path / "policy.h")
    actions, ram_bytes = run_in_simavr(tmp_path, DRIFT_SOURCE, language="c++")
    assert actions[1:].tolist() == [1, 0, 1, 0]
    assert ram_bytes <= footprint.ram_bytes
    flash_bytes = measure_program_flash(compile_source(tmp_path, CALLER_SOURCE, UNO), UNO)
    assert flash_bytes <= footprint.flash_bytes
