"""Tabular reinforcement learning on self-organising maps, for Gymnasium."""

from somrl import envs  # registers the environment ids; the rest loads on first use
lazy from somrl import plots
lazy from somrl.agents import (
    SARSA,
    ActionMapQLearning,
    ActorCritic,
    Agent,
    BaseAgent,
    DoubleQLearning,
    DynaQ,
    ExpectedSARSA,
    NeighbourhoodQLearning,
    QLambda,
    QLearning,
    RandomAgent,
    ReplayQLearning,
    SARSALambda,
    TablePolicy,
)
lazy from somrl.agents.dataset_training import train_from_dataset
lazy from somrl.agents.factory import train
lazy from somrl.common.serialisation import SaveFileError
lazy from somrl.common.settings import Tunable
lazy from somrl.distillation.search import distil_policy
lazy from somrl.envs.navigation.deployment.scan_controller import ScanController
lazy from somrl.experiments.comparison.config import Contender, Environment, Experiment
lazy from somrl.experiments.comparison.results import Comparison
lazy from somrl.experiments.runner import compare
lazy from somrl.exporters.dispatch import export
lazy from somrl.loading import load
lazy from somrl.quantisers import Quantiser
lazy from somrl.som import SOM, ExtendedSOM, HierarchicalSOM
lazy from somrl.tabular.transitions import Step
lazy from somrl.training.callbacks import Callback, Every
lazy from somrl.training.evaluation import Evaluation, PeriodicEvaluation, evaluate
lazy from somrl.training.tensorboard import TensorBoard
lazy from somrl.wrappers import SOMObservation, VectorSOMObservation

__all__ = [
    "SARSA",
    "SOM",
    "ActionMapQLearning",
    "ActorCritic",
    "Agent",
    "BaseAgent",
    "Callback",
    "Comparison",
    "Contender",
    "DoubleQLearning",
    "DynaQ",
    "Environment",
    "Evaluation",
    "Every",
    "ExpectedSARSA",
    "Experiment",
    "ExtendedSOM",
    "HierarchicalSOM",
    "NeighbourhoodQLearning",
    "PeriodicEvaluation",
    "QLambda",
    "QLearning",
    "Quantiser",
    "RandomAgent",
    "ReplayQLearning",
    "SARSALambda",
    "SOMObservation",
    "SaveFileError",
    "ScanController",
    "Step",
    "TablePolicy",
    "TensorBoard",
    "Tunable",
    "VectorSOMObservation",
    "compare",
    "distil_policy",
    "envs",
    "evaluate",
    "export",
    "load",
    "plots",
    "train",
    "train_from_dataset",
]
