"""The agent classes, and the registry of their short names."""

from somrl.agents.algorithms.actor_critic import ActorCritic
from somrl.agents.algorithms.double_q import DoubleQLearning
from somrl.agents.algorithms.dyna_q import DynaQ
from somrl.agents.algorithms.expected_sarsa import ExpectedSARSA
from somrl.agents.algorithms.neighbourhood_q import ActionMapQLearning, NeighbourhoodQLearning
from somrl.agents.algorithms.q_lambda import QLambda
from somrl.agents.algorithms.q_learning import QLearning
from somrl.agents.algorithms.random import RandomAgent
from somrl.agents.algorithms.replay_q import ReplayQLearning
from somrl.agents.algorithms.sarsa import SARSA
from somrl.agents.algorithms.sarsa_lambda import SARSALambda
from somrl.agents.base import BaseAgent
from somrl.agents.eligibility_trace_agent import EligibilityTraceAgent
from somrl.agents.policy import BasePolicy
from somrl.agents.replay_agent import ReplayAgent
from somrl.agents.table_policy import TablePolicy
from somrl.agents.tabular_agent import Agent
from somrl.common.registry import find_class

AGENTS: dict[str, type[BaseAgent]] = {
    "replay-q": ReplayQLearning,
    "actor-critic": ActorCritic,
    "q-learning": QLearning,
    "sarsa": SARSA,
    "expected-sarsa": ExpectedSARSA,
    "double-q": DoubleQLearning,
    "dyna-q": DynaQ,
    "q-lambda": QLambda,
    "sarsa-lambda": SARSALambda,
    "neighbourhood-q": NeighbourhoodQLearning,
    "action-map-q": ActionMapQLearning,
    "random": RandomAgent,
}


def get_agent_class(name: str) -> type[BaseAgent]:
    """Return the class for a key of `AGENTS`, or for `module:Class`."""
    return find_class(name, AGENTS, BaseAgent)  # type: ignore[type-abstract]
