"""Plots of a map of the robot's observations. The robot's heading is always up."""

from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection

from somrl.agents import BasePolicy
from somrl.envs.navigation.env import NavigationEnv
from somrl.envs.navigation.rendering import BODY_COLOUR, FLOOR_COLOUR, NOSE_COLOUR, WALL_COLOUR
from somrl.envs.navigation.robot_geometry import Body, transform_points
from somrl.plots import style
from somrl.plots.lattice_geometry import LatticeCells
from somrl.plots.map_adapter import MapAdapter, MapOwner, has_lattice, resolve_index
from somrl.plots.value_policy import draw_policy, make_unit_view, select_unit_states

UPWARD_POSE = (0.0, 0.0, np.pi / 2)
MAX_RAY_LENGTH, GOAL_DISTANCE = 0.47, 0.43  # in lattice cells


class RobotColumns(NamedTuple):
    """The feature indices of two keys of the robot's observation."""

    proximity: list[int]
    goal: list[int]


def super_net(
    owner: MapOwner, ax: Axes | None = None, *, which: int = 0, body: Body | None = None
) -> Axes:
    """Plot each top-level unit as a robot with its sensor readings. Obstacles are dark.

    Args:
        owner: An agent, a `SOMObservation` or a SOM whose top level holds the sensor readings.
        ax: Axes to draw on. By default, those of a new figure.
        which: Index of the map in a stack of maps.
        body: The robot's geometry, `env.unwrapped.body`. By default, that of the default robot.

    Returns:
        The axes.

    Raises:
        ValueError: If the top level does not have one feature per sensor of `body`.
    """
    adapter, body = MapAdapter(owner, which), body or Body()
    columns, cells = adapter.levels[0].columns, LatticeCells.from_map(adapter, 0)
    if len(columns) != body.sensors:
        raise ValueError(
            f"the top level has {len(columns)} features, but body has {body.sensors} sensors: "
            "put the sensor readings first in the hierarchy, and pass the robot's `body`"
        )
    ax = style.ensure_axes(ax, _get_figure_size(cells))
    draw_robots(ax, body, adapter.get_prototypes(0)[:, columns], cells.centres, MAX_RAY_LENGTH)
    cells.configure_axes(ax)
    return style.label_axes(ax, adapter.format_title("Super-net: dark is obstacle"))


def perceptions(
    agent: BasePolicy, ax: Axes | None = None, *, which: int = 0, body: Body | None = None
) -> Axes:
    """Plot each unit as a robot with its readings, and a dot in the direction of its goal.

    The dot's colour is the greedy action at the prototype, or the first dimension of a continuous
    action. In a hierarchy, each top-level unit has a dot for each unit beneath it.

    Args:
        agent: A somrl agent or a `TablePolicy` for `somrl/Navigation-v0`.
        ax: Axes to draw on. By default, those of a new figure.
        which: Index of the map in a stack of maps.
        body: The robot's geometry, `env.unwrapped.body`. By default, that of the default robot.

    Returns:
        The axes.

    Raises:
        ValueError: If `agent` has no lattice, or its top level lacks the readings of `body`.
    """
    adapter, body = MapAdapter(agent, which), body or Body()
    cells = LatticeCells.from_map(adapter, 0)
    if not (columns := find_robot_columns(agent, body)):
        raise ValueError(
            f'expected a top level with the {body.sensors} "proximity" readings of body, and a '
            f'"goal" observation, got the observation space {adapter.encoder.layout.space}'
        )
    states, descendant_count = select_unit_states(adapter), adapter.count_descendants(0)
    ax = style.ensure_axes(ax, _get_figure_size(cells))
    readings = adapter.get_prototypes(0) if descendant_count > 1 else states
    draw_robots(ax, body, readings[:, columns.proximity], cells.centres, GOAL_DISTANCE - 0.06)
    offsets = GOAL_DISTANCE * normalise_goals(states[:, columns.goal])
    x, y = (cells.centres.repeat(descendant_count, axis=0) + offsets).T
    view = make_unit_view(agent, which)
    view.draw = lambda ax, values, **kwargs: ax.scatter(
        x, y, 70, values, ec="white", plotnonfinite=True, zorder=3, **kwargs
    )
    draw_policy(view, ax)
    cells.configure_axes(ax)
    title = (
        adapter.format_title("Perceptions") + "\nDark is obstacle. A dot is the goal's direction"
    )
    return style.label_axes(ax, f"{title}, coloured by the greedy action.")


def normalise_goals(goals: np.ndarray) -> np.ndarray:
    """Convert goals of shape (robots, 2) to unit vectors, for robots that face up."""
    lengths = np.linalg.norm(goals, axis=1, keepdims=True).clip(1e-9)
    return transform_points(goals / lengths, UPWARD_POSE)


def _get_figure_size(cells: LatticeCells) -> style.Size:
    """Return the size of a figure with a robot in each top-level cell."""
    return 1.2 * cells.top.column_count + 0.6, 1.2 * cells.top.row_count + 0.9


def draw_robots(
    ax: Axes, body: Body, readings: np.ndarray, centres: np.ndarray, radius: float
) -> None:
    """Draw a robot at each of `centres`, with `readings` of shape (robots, sensors)."""
    readings, full_range = readings.clip(0, 1), _compute_outline(body, np.ones(body.sensors))
    scale = radius / np.linalg.norm(full_range, axis=1).max()

    def to_cells(points: np.ndarray) -> list[np.ndarray]:
        return list(centres[:, None] + scale * transform_points(points, UPWARD_POSE))

    rays = np.stack([to_cells(body.origins), to_cells(body.ray_ends(readings))], axis=2)
    segments = list(rays.reshape(-1, 2, 2))
    free_space = to_cells(_compute_outline(body, readings))
    for collection in (
        PolyCollection(to_cells(full_range), fc=WALL_COLOUR, lw=0, label="range"),
        PolyCollection(free_space, fc=FLOOR_COLOUR, ec=style.GREY, lw=0.5, label="readings"),
        LineCollection(segments, color=style.ORANGE, lw=0.6, zorder=1, label="rays"),
        PolyCollection(to_cells(body.corners), fc=BODY_COLOUR, lw=0, label="body"),
        PolyCollection(to_cells(body.nose), fc=NOSE_COLOUR, lw=0, label="nose"),
    ):
        ax.add_collection(collection)


def _compute_outline(body: Body, readings: np.ndarray) -> np.ndarray:
    """Return the ends of the rays, and the robot's centre if they cover less than 360 degrees."""
    ends = body.ray_ends(readings)
    return ends if body.has_full_view else np.insert(ends, 0, 0, axis=-2)


def sub_net(owner: MapOwner, unit: int, ax: Axes | None = None, *, which: int = 0) -> Axes:
    """Plot the sub-net of a top-level unit, with each prototype as a goal-direction arrow.

    Args:
        owner: An agent, a `SOMObservation` or a SOM whose second level holds the goal direction.
        unit: Index of the top-level unit.
        ax: Axes to draw on. By default, those of a new figure.
        which: Index of the map in a stack of maps.

    Returns:
        The axes.

    Raises:
        ValueError: Unless the hierarchy has two levels, with two features in the second.
    """
    adapter = MapAdapter(owner, which)
    directions = get_goal_directions(adapter)
    unit = resolve_index("unit", unit, len(directions))
    top, net = (level.lattice for level in adapter.levels)
    ax = style.ensure_axes(ax, (0.7 * net.column_count + 0.8, 0.7 * net.row_count + 1))
    cells = LatticeCells([net])
    cells.draw(ax, facecolor=style.LIGHT_GREY)
    scaling: dict[str, Any] = {"angles": "xy", "scale_units": "xy", "units": "x", "scale": 1.25}
    arrows = *cells.centres.T, *directions[unit].T
    ax.quiver(*arrows, pivot="middle", width=0.06, color=style.BLUE, **scaling)
    row, column = divmod(unit, top.column_count)
    title = f"Sub-net of unit {unit} (row {row}, column {column})"
    return style.label_axes(ax, adapter.format_title(title))


def get_goal_directions(adapter: MapAdapter) -> np.ndarray:
    """Return the second level's prototypes, rotated upwards, of shape (top units, sub-units, 2)."""
    levels = adapter.levels
    if len(levels) != 2 or len(levels[1].columns) - adapter.output_count != 2:
        raise ValueError("sub_net needs a hierarchy of two levels, with two features in the second")
    vectors = adapter.get_prototypes(1)[:, levels[1].columns[:2]]
    return transform_points(vectors, UPWARD_POSE).reshape(levels[0].lattice.unit_count, -1, 2)


def get_body(agent: BasePolicy, env: gym.Env | None) -> Body | None:
    """Return the robot's body in `env`. Without an environment, assume the default geometry."""
    if env is not None:
        return env.unwrapped.body if isinstance(env.unwrapped, NavigationEnv) else None
    space = agent.task.observation_space
    if isinstance(space, gym.spaces.Dict) and "proximity" in space.spaces:
        return Body(sensors=gym.spaces.flatdim(space["proximity"]))
    return None


def find_robot_columns(agent: BasePolicy, body: Body) -> RobotColumns | None:
    """Return the columns, if the agent observes the robot and its top level has the readings."""
    if not has_lattice(agent):
        return None
    adapter = MapAdapter(agent)
    names = adapter.encoder.layout.names
    proximity, goal = (
        [index for index, name in enumerate(names) if name.partition("[")[0] == key]
        for key in RobotColumns._fields
    )
    is_robot = (len(proximity), len(goal)) == (body.sensors, 2)
    is_on_top = set(proximity) <= set(adapter.levels[0].columns)
    return RobotColumns(proximity, goal) if is_robot and is_on_top else None


def find_robot_body(agent: BasePolicy, env: gym.Env) -> Body | None:
    """Return the body if `env` is the robot and the agent uses the hierarchy in its metadata."""
    robot = env.unwrapped
    hierarchy = robot.metadata.get("hierarchy")
    if not (isinstance(robot, NavigationEnv) and hierarchy and has_lattice(agent)):
        return None
    adapter = MapAdapter(agent)
    layout, groups = adapter.encoder.layout, [list(level.columns) for level in adapter.levels]
    is_same_space = layout.space == robot.observation_space
    return robot.body if is_same_space and groups == layout.split_features(hierarchy) else None
