"""The guard against overridden methods names them in strings, so a rename could disable it."""

import gymnasium as gym
import pytest

import somrl
from somrl.agents import AGENTS
from somrl.exporters import policy_spec
from somrl.quantisers import PrototypeEnsemble
from somrl.tabular.actions import ContinuousActions
from somrl.tabular.table import Table


@pytest.mark.parametrize(
    ("cls", "method_names"),
    [
        (Table, policy_spec.TABLE_METHODS),
        (ContinuousActions, policy_spec.CONTINUOUS_ACTION_METHODS),
        (PrototypeEnsemble, policy_spec.QUANTISER_METHODS),
        *((cls, cls.policy_methods) for cls in AGENTS.values()),
    ],
)
def test_guard_names_only_existing_methods(cls, method_names):
    assert method_names
    assert [name for name in method_names if not hasattr(cls, name)] == []


@pytest.mark.parametrize(
    ("get_component", "method_name"),
    [
        (lambda agent: agent, "select_actions"),
        (lambda agent: agent.get_policy_tables()[0], "__getitem__"),
        (lambda agent: agent.actions, "decode"),
        (lambda agent: agent.task.indexer.quantiser, "find_winners"),
    ],
)
def test_guard_rejects_a_replaced_method(get_component, method_name):
    agent = somrl.ActorCritic(somrl.SOMObservation(gym.make("Pendulum-v1"), maps=2))
    setattr(get_component(agent), method_name, lambda *args: None)
    with pytest.raises(ValueError, match=f"overrides `{method_name}`"):
        policy_spec.build_policy_spec(agent)
