"""Plotting functions. Each draws on matplotlib axes and returns them; see docs/plots.md."""

lazy from somrl.plots.clustering import borders, classes, clusters
lazy from somrl.plots.episode_time_series import time_series
lazy from somrl.plots.episodes import episode
lazy from somrl.plots.learning_curves import learning_curve
lazy from somrl.plots.maps import component_plane, component_planes, hits, lattice, path, u_matrix
lazy from somrl.plots.policy_map import policy
lazy from somrl.plots.robot import perceptions, sub_net, super_net
lazy from somrl.plots.robot_episodes import success_rate, trajectories
lazy from somrl.plots.training_animation import Growth
lazy from somrl.plots.value_policy import policy_over, value, value_over

__all__ = [
    "Growth",
    "borders",
    "classes",
    "clusters",
    "component_plane",
    "component_planes",
    "episode",
    "hits",
    "lattice",
    "learning_curve",
    "path",
    "perceptions",
    "policy",
    "policy_over",
    "sub_net",
    "success_rate",
    "super_net",
    "time_series",
    "trajectories",
    "u_matrix",
    "value",
    "value_over",
]
