"""All the figures that apply to an agent, for `somrl plot` and for comparison reports."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import cast

import gymnasium as gym
from matplotlib.figure import Figure

from somrl.agents import BasePolicy
from somrl.envs.navigation.env import NavigationEnv
from somrl.envs.navigation.robot_geometry import Body
from somrl.plots import maps, robot, style
from somrl.plots.episode_time_series import make_time_series_figure
from somrl.plots.episodes import episode
from somrl.plots.map_adapter import Feature, MapAdapter, has_lattice, resolve_index
from somrl.plots.policy_map import make_policy_map_figure
from somrl.plots.robot_episodes import success_rate, trajectories
from somrl.plots.state_slice import iter_slices
from somrl.plots.summary import make_curve_figure, make_policy_figure
from somrl.plots.value_policy import policy_over


def iter_figures(
    agent: BasePolicy,
    env: gym.Env | None,
    monitor_path: Path,
    *,
    map_index: int | None = None,
    features: Sequence[Feature] | None = None,
    seed: int = 0,
) -> Iterator[tuple[str, Figure]]:
    """Yield the name and the figure of each plot that applies to `agent`, and to `env` if any."""
    if agent.rules:  # its one figure has the prototypes, the hits and the path
        resolve_index("which", map_index or 0, 1)
        ax = policy_over(agent, style.make_figure(panel_size=(7, 5)).axes[0], features=features)
        yield "policy", make_policy_map_figure(agent, env, seed)
        yield "policy_over", cast(Figure, ax.figure)
    else:
        yield from iter_overview_figures(agent, monitor_path, map_index, features)
    map_index = map_index or 0
    if has_lattice(agent) and not agent.rules:
        labels, observations = agent.task.names, episode(agent, env, seed) if env else [None]
        entries = labels.get_display_order(observations[0])
        names = {labels.scalars[entry].key: str(labels.entries[entry]) for entry in entries}
        grid_shape = maps.get_plane_grid_shape(MapAdapter(agent, map_index))
        figure = style.make_figure(*grid_shape, maps.COMPONENT_PLANE_SIZE)
        maps.component_planes(agent, figure.axes, which=map_index, names=names)
        yield "component_planes", figure
        figure = style.make_figure()
        maps.hits(agent, figure.axes[0], which=map_index)
        yield "hits", figure
        if env:
            figure = style.make_figure()
            maps.path(agent, observations, figure.axes[0], which=map_index)
            yield "path", figure
    if env is None:
        return
    yield "time_series", make_time_series_figure(agent, env, seed)
    if isinstance(env.unwrapped, NavigationEnv):
        yield from _iter_robot_figures(agent, env, env.unwrapped.body, map_index, seed)


def _iter_robot_figures(
    agent: BasePolicy, env: gym.Env, body: Body, map_index: int, seed: int
) -> Iterator[tuple[str, Figure]]:
    if robot.find_robot_body(agent, env):
        figure = style.make_figure(panel_size=(8, 8))
        robot.super_net(agent, figure.axes[0], which=map_index, body=body)
        yield "super_net", figure
    if robot.find_robot_columns(agent, body) and not agent.rules:
        figure = style.make_figure(panel_size=(10.5, 9))
        robot.perceptions(agent, figure.axes[0], which=map_index, body=body)
        yield "perceptions", figure
    figure = style.make_figure(panel_size=(7.6, 6))
    trajectories(agent, env, figure.axes[0], seed=seed)
    yield "trajectories", figure
    figure = style.make_figure(panel_size=(7.2, 4.2))
    success_rate(agent, env, figure.axes[0], seed=seed)
    yield "success_rate", figure


def iter_overview_figures(
    agent: BasePolicy,
    monitor_path: Path,
    map_index: int | None = None,
    features: Sequence[Feature] | None = None,
) -> Iterator[tuple[str, Figure]]:
    """Yield the name and the figure of each plot that needs no environment."""
    yield "policy", make_policy_figure(agent, map_index, features)
    map_index = map_index or 0
    if monitor_path.exists() or not getattr(agent, "dataset_report", None):
        yield "learning_curve", make_curve_figure(monitor_path)
    if agent.task.indexer:
        figure = style.make_figure(panel_size=(6.4, 5.2))
        entries = next(iter_slices(agent, features)).entries
        pair = [agent.task.names.feature_ranges[entry][-1] for entry in entries]
        maps.lattice(agent, figure.axes[0], which=map_index, features=pair if pair[1:] else None)
        yield "lattice", figure
    if has_lattice(agent):
        figure = style.make_figure(1, len(MapAdapter(agent, map_index).levels))
        for level, ax in enumerate(figure.axes):
            maps.u_matrix(agent, ax, which=map_index, level=level)
        yield "u_matrix", figure
