"""The robot's greedy episodes: trajectories in one scene, and the rate of each outcome."""

from typing import Any

import gymnasium as gym
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.ticker import PercentFormatter
lazy from scipy.stats import binomtest

from somrl.common.settings import Count, validate_value
from somrl.envs.navigation.rendering import UNMAPPED_COLOUR, WALL_COLOUR
from somrl.envs.navigation.robot_geometry import transform_points
from somrl.envs.navigation.simulation.simulator import Simulator, get_simulator
from somrl.envs.navigation.worlds.scene import Scene
from somrl.plots import style
from somrl.plots.episodes import iter_steps
from somrl.training.inference import PolicyLike, evaluation_mode

OUTCOME_STYLES = {
    "arrived": (style.BLUE, "o"),
    "collided": (style.RED, "X"),
    "timed out": (style.ORANGE, "s"),
}
MARGIN = 0.7  # metres shown around the reachable floor


def trajectories(
    agent: PolicyLike,
    env: gym.Env,
    ax: Axes | None = None,
    *,
    episodes: int = 30,
    seed: int | None = 0,
) -> Axes:
    """Plot the robot's greedy trajectories, coloured by outcome, with a marker at each end.

    Unmapped obstacles, which differ between episodes, are translucent. Pedestrians are not drawn.

    Args:
        agent: Any policy that `evaluate` accepts.
        env: One `somrl/Navigation-v0` environment, without `SOMObservation`.
        ax: Axes to draw on. By default, those of a new figure.
        episodes: Number of episodes.
        seed: Selects the episodes, which all use the scene that `env.reset(seed=seed)` samples.

    Returns:
        The axes.

    Raises:
        ValueError: If `env` is not the robot, or `episodes` is less than 1.
    """
    simulator, episodes = get_simulator(env), validate_value("episodes", episodes, Count)
    with evaluation_mode(agent, env):
        env.reset(seed=seed)
    scene = simulator.episodes[0].scene
    positions: list[list[tuple[float, float]]] = [[] for _ in range(episodes)]
    outcomes, unmapped = {}, []
    with simulator.fix_scene(scene):
        for index, step in iter_steps(agent, env, episodes, seed):
            positions[index].append(simulator.get_pose(0)[:2])
            outcomes[index] = _get_outcome(simulator)
            if step.length == 0:
                unmapped.append(simulator.episodes[0].unmapped)

    ax = style.ensure_axes(ax, (6.6, 5.2))
    _draw_obstacles(ax, scene, scene.obstacles, color=WALL_COLOUR, lw=0.3)
    _draw_obstacles(ax, scene, np.vstack(unmapped), fc=UNMAPPED_COLOUR, lw=0, alpha=0.25)
    handles, labels = [], []
    for zorder, (outcome, (colour, marker)) in enumerate(OUTCOME_STYLES.items(), 2):
        selected = [positions[index] for index in outcomes if outcomes[index] == outcome]
        lines = [transform_points(np.array(points), scene.origin) for points in selected]
        collection = LineCollection(lines, color=colour, lw=1.1, alpha=0.7, label=outcome)
        ax.add_collection(collection).set_zorder(zorder)
        x, y = np.reshape([line[-1] for line in lines], (-1, 2)).T
        handles.append(ax.scatter(x, y, s=26, c=colour, marker=marker, lw=0, zorder=zorder))
        labels.append(f"{outcome}: {len(lines)}")
    style.add_legend(ax, handles, labels)

    rows, columns = np.divmod(np.flatnonzero(scene.clearance > 0), scene.lattice.columns)
    floor = transform_points(np.column_stack([columns, rows]) * scene.lattice.pitch, scene.origin)
    low, high = floor.min(axis=0) - MARGIN, floor.max(axis=0) + MARGIN
    ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]), aspect="equal")
    return style.label_axes(ax, f"{episodes} episodes", "x (m)", "y (m)")


def success_rate(
    agent: PolicyLike,
    env: gym.Env,
    ax: Axes | None = None,
    *,
    episodes: int = 100,
    seed: int | None = 0,
) -> Axes:
    """Plot the fraction of the robot's greedy episodes that have had each outcome, by step.

    The title gives the success rate with its 95% Wilson interval.

    Args:
        agent: Any policy that `evaluate` accepts.
        env: One `somrl/Navigation-v0` environment, without `SOMObservation`.
        ax: Axes to draw on. By default, those of a new figure.
        episodes: Number of episodes.
        seed: Selects the episodes: they are those that `evaluate` runs with this seed.

    Returns:
        The axes.

    Raises:
        ValueError: If `env` is not the robot, or `episodes` is less than 1.
    """
    simulator, episodes = get_simulator(env), validate_value("episodes", episodes, Count)
    steps = iter_steps(agent, env, episodes, seed)
    last_steps = {index: (step.length, _get_outcome(simulator)) for index, step in steps}
    lengths, outcomes = map(np.array, zip(*last_steps.values(), strict=True))
    ax, handles, labels = style.ensure_axes(ax, (6.6, 4.2)), [], []
    for outcome, (colour, marker) in OUTCOME_STYLES.items():
        counts = np.bincount(lengths[outcomes == outcome], minlength=lengths.max() + 1)
        rates = counts.cumsum() / episodes
        options: dict[str, Any] = {"marker": marker, "markevery": [-1], "clip_on": False}
        handles += ax.plot(rates, drawstyle="steps-post", color=colour, lw=2, **options)
        labels.append(f"{outcome}: {rates[-1]:.0%}")
    style.add_legend(ax, handles, labels)
    ax.set(xlim=(0, lengths.max() * 1.02), ylim=(0, 1))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.grid(axis="y", color=style.LIGHT_GREY)
    result = binomtest(np.count_nonzero(outcomes == "arrived"), episodes)
    low, high = result.proportion_ci(method="wilson")
    title = f"Success rate {result.statistic:.0%} (95% interval: {low:.0%} to {high:.0%})"
    return style.label_axes(ax, title, "step", f"share of {episodes} greedy episodes")


def _get_outcome(simulator: Simulator) -> str:
    """Return the outcome of the current episode, if it ends at this step."""
    robot = simulator.robots[0]
    return "arrived" if robot["arrived"] else "collided" if robot["collided"] else "timed out"


def _draw_obstacles(ax: Axes, scene: Scene, obstacles: np.ndarray, **kwargs: Any) -> None:
    """Draw obstacles whose columns are x, y, half width, half height and radius."""
    boxes, discs = obstacles[obstacles[:, 4] == 0, None], obstacles[obstacles[:, 4] > 0, None]
    corners = boxes[..., :2] + boxes[..., 2:4] * [(1, 1), (-1, 1), (-1, -1), (1, -1)]
    angles = np.linspace(0, 2 * np.pi, 32, endpoint=False)
    circles = discs[..., :2] + discs[..., 4:] * np.column_stack([np.cos(angles), np.sin(angles)])
    polygons = [*transform_points(corners, scene.origin), *transform_points(circles, scene.origin)]
    ax.add_collection(PolyCollection(polygons, **kwargs))
