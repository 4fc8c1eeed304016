"""Headers build for microcontrollers without warnings, and act there as `predict` does."""

from functools import cache

import numpy as np
import pytest
from export_runners import load_c_header, run_exports
from gymnasium import spaces
from microcontrollers import (
    CORTEX_M4,
    MEGA,
    UNO,
    measure_flash,
    requires_arm,
    requires_avr,
    run_policy_in_simavr,
)
from toy_envs import RandomRewards

import somrl
from somrl.encoding.encoder import EncodedObservations
from somrl.encoding.novelty import QUANTILE_COUNT
from somrl.exporters.folding import iter_foldings
from somrl.exporters.footprint import estimate_footprint
from somrl.exporters.policy_spec import build_policy_spec

BOX, CONTINUOUS, DISCRETE = spaces.Box(-1, 1, (3,)), spaces.Box(-2, 3, (2,)), spaces.Discrete(3)
ONE_MAP, STACK = {"maps": 1, "shape": (3, 3)}, {"maps": 3, "shape": (3, 3)}
HIERARCHY = {"maps": 2, "hierarchy": [[2], [0, 1]], "shape": [(2, 2), 3]}


class ObliqueMasks(RandomRewards):
    """Its masks need a projection, and its first feature has a sentinel value."""

    def step(self, action):
        observation, *rest, _ = super().step(action)
        observation[0] = -999 if self.np_random.random() < 0.05 else observation[0]
        mask = np.int8([1, observation.sum() > 0, observation[1] > 0])
        return observation, *rest, {"action_mask": mask}


KINDS = {
    "one map": (RandomRewards(BOX, spaces.Discrete(3, start=-1)), ONE_MAP | {"slopes": False}),
    "one map with slopes": (RandomRewards(BOX, DISCRETE), ONE_MAP | {"slopes": True}),
    "stack with slopes": (RandomRewards(BOX, CONTINUOUS), STACK | {"slopes": True}),
    "hierarchy": (RandomRewards(BOX, spaces.MultiDiscrete([2, 2])), HIERARCHY),
    "masks": (ObliqueMasks(BOX, DISCRETE), STACK),
    "integer actions": (RandomRewards(BOX, spaces.Box(-2_000, 2_000, (1,), np.int32)), ONE_MAP),
    "discrete observations": (RandomRewards(spaces.MultiDiscrete([3, 2, 150]), DISCRETE, True), {}),
    "offset": (RandomRewards(spaces.Box(1e6, 1e6 + 9, (2,)), DISCRETE), STACK),
    "small range": (RandomRewards(spaces.Box(0, 1e-8, (2,)), CONTINUOUS), ONE_MAP),
}


@cache
def train_agent(kind):
    env, settings = KINDS[kind]
    return somrl.train(env, 700, seed=0, **settings)


def sample_observations(agent, count):
    """Return observations, and the same flattened."""
    (space := agent.task.observation_space).seed(0)
    observations = np.array([space.sample() for _ in range(count)])
    return observations, np.float32([spaces.flatten(space, row) for row in observations])


@requires_avr
@pytest.mark.parametrize("kind", KINDS)
def test_header_agrees_with_predict_on_an_uno_within_its_footprint(kind, tmp_path):
    agent = train_agent(kind)
    footprint = somrl.export(agent, tmp_path / "policy.h")
    assert footprint == estimate_footprint(agent)
    observations, features = sample_observations(agent, 20)
    features[-1, 0] = np.nan
    run = run_policy_in_simavr(tmp_path, features, language="c++")
    expected = agent.predict(observations, deterministic=True)[0].reshape(run.actions.shape)
    assert len(np.unique(expected, axis=0)) > 1
    np.testing.assert_allclose(run.actions[:-1], expected[:-1], atol=1e-5)
    expected_novelty = [*agent.novelty(observations[:-1]), 1]
    np.testing.assert_allclose(run.novelty, expected_novelty, atol=1.5 / QUANTILE_COUNT)
    assert 0 <= footprint.ram_bytes - run.ram_bytes < 150
    assert 0 <= footprint.flash_bytes - measure_flash(tmp_path, UNO) < 1_000
    total_bytes = footprint.flash_bytes + footprint.novelty_flash_bytes
    assert 0 <= total_bytes - measure_flash(tmp_path, UNO, has_novelty=True) < 2_000


@requires_arm
@pytest.mark.parametrize("kind", KINDS)
def test_header_builds_for_cortex_m4_within_its_footprint(kind, tmp_path):
    footprint = somrl.export(train_agent(kind), tmp_path / "policy.h")
    assert "double" not in (tmp_path / "policy.h").read_text()
    assert measure_flash(tmp_path, CORTEX_M4) <= footprint.flash_bytes
    total_bytes = footprint.flash_bytes + footprint.novelty_flash_bytes
    assert measure_flash(tmp_path, CORTEX_M4, has_novelty=True, language="c++") <= total_bytes


@pytest.mark.parametrize("kind", ["stack with slopes", "small range"])
def test_self_check_rounds_exactly_as_the_header(kind, tmp_path):
    somrl.export(agent := train_agent(kind), tmp_path / "policy.h")
    features = sample_observations(agent, 200)[1]
    folded = next(iter_foldings(build_policy_spec(agent)))
    modelled = folded.run(EncodedObservations(features, np.empty((200, 0), int)))
    assert (load_c_header(tmp_path / "policy.h")(features, 2)[0] == modelled).all()


def test_header_flags_the_same_states_as_novel(tmp_path):
    somrl.export(agent := train_agent("one map"), tmp_path / "policy.h")
    features = np.float32(1.1) * sample_observations(agent, 5_000)[1]
    is_novel = agent.novelty(features) > 0.99
    assert 0.02 < is_novel.mean() < 0.5
    assert ((load_c_header(tmp_path / "policy.h")(features)[1] > 0.99) == is_novel).all()


@pytest.fixture(scope="module")
def subnormal_agent():
    """The gains of its features overflow float32."""
    env = RandomRewards(spaces.Box(0, 1e-39, (2,)), CONTINUOUS)
    return somrl.train(env, 700, seed=0, slopes=True, **STACK)


def test_header_uses_double_if_float_changes_the_actions(subnormal_agent, tmp_path):
    assert somrl.export(subnormal_agent, tmp_path / "policy.h").needs_double
    features = sample_observations(subnormal_agent, 200)[1]
    expected = subnormal_agent.predict(features, deterministic=True)[0]
    assert np.ptp(expected) > 0.1
    for actions in run_exports(subnormal_agent, tmp_path, features, action_size=2).values():
        np.testing.assert_allclose(actions, expected.ravel(), atol=1e-5)


@requires_arm
def test_header_in_double_precision_builds_for_cortex_m4(subnormal_agent, tmp_path):
    footprint = somrl.export(subnormal_agent, tmp_path / "policy.h")
    assert measure_flash(tmp_path, CORTEX_M4) <= footprint.flash_bytes


def assert_only_error(directory, target, message):
    with pytest.raises(ValueError, match=f'#error "policy {message}') as error:
        measure_flash(directory, target, has_novelty=True)
    assert str(error.value).count("error:") == 1


@requires_avr
def test_header_in_double_precision_does_not_build_for_avr(subnormal_agent, tmp_path):
    somrl.export(subnormal_agent, tmp_path / "policy.h")
    assert_only_error(tmp_path, MEGA, "needs double precision")


@requires_avr
def test_header_does_not_build_for_an_avr_that_is_too_small(tmp_path):
    agent = somrl.train(RandomRewards(BOX, DISCRETE), 300, seed=0, maps=20, slopes=False)
    somrl.export(agent, tmp_path / "policy.h")
    assert_only_error(tmp_path, UNO, r"is too large for this AVR: it needs \d+ bytes of flash")
    observations, features = sample_observations(agent, 3)
    actions = run_policy_in_simavr(tmp_path, features, MEGA).actions
    assert (actions.ravel() == agent.predict(observations, deterministic=True)[0]).all()
    agent = somrl.train(RandomRewards(BOX, DISCRETE), 300, seed=0, maps=28, slopes=False)
    somrl.export(agent, tmp_path / "policy.h")
    assert_only_error(tmp_path, MEGA, "is too large for AVR")
