"""Invariants of the source code's structure."""

import ast
from collections import Counter
from pathlib import Path

import gymnasium as gym
import pytest

import somrl
from somrl.agents import AGENTS

MODULES = {path: ast.parse(path.read_bytes()) for path in Path(somrl.__file__).parent.rglob("*.py")}


def test_class_names_are_unique():
    nodes = (node for module in MODULES.values() for node in module.body)
    counts = Counter(node.name for node in nodes if isinstance(node, ast.ClassDef))
    assert [name for name, count in counts.items() if count > 1] == []


def test_agent_parameters_are_typed():
    untyped = [
        f"{path.name}:{node.lineno}"
        for path, module in MODULES.items()
        for node in ast.walk(module)
        if isinstance(node, ast.arg) and ast.unparse(node) == "agent: Any"
    ]
    assert untyped == []


@pytest.mark.parametrize("name", AGENTS)
def test_builtin_agent_saves_all_public_attributes(name):
    agent = AGENTS[name](somrl.SOMObservation(gym.make("Pendulum-v1"), maps=2))
    public = {name for name in vars(agent) if not name.startswith("_")}
    assert public - {"env", *agent.settings} <= set(agent.get_saved_attributes().values())
