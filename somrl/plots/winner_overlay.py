"""A plot of the map with the winning unit highlighted, redrawn by blitting at every step."""

from collections.abc import Callable
from functools import cache
from math import ceil
from typing import Any

import gymnasium as gym
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.patches import Polygon
from matplotlib.patheffects import withStroke

from somrl.agents import BasePolicy
from somrl.encoding.encoder import EncodedObservations
from somrl.envs.navigation.robot_geometry import Body
from somrl.plots import robot, style, value_policy
from somrl.plots.drawing import Box
from somrl.plots.lattice_geometry import LatticeCells
from somrl.plots.map_adapter import MapAdapter, has_lattice, resolve_index
from somrl.plots.policy_map import PolicyMap
from somrl.plots.state_slice import iter_slices
from somrl.plots.unit_cards import UnitCards
from somrl.som.lattice import Lattice

OVERLAY_WIDTH, OVERLAY_HEIGHT, DPI = 560, 512, 80
# For a distilled policy. Lengths are in pixels, and scales in pixels per point.
MAX_MAP_WIDTH, CAPTION_HEIGHT, MIN_SCALE, MAX_SCALE, MAX_CARD_FEATURES = 900, 28, 0.95, 1.4, 8
MAP_HEIGHT = OVERLAY_HEIGHT - CAPTION_HEIGHT
MAP_FRACTION = MAP_HEIGHT / OVERLAY_HEIGHT
OUTLINE_STYLE: dict[str, Any] = {
    "edgecolor": style.TEXT_COLOUR,
    "facecolor": "none",
    "path_effects": [withStroke(linewidth=6, foreground="white")],
}
FILL_STYLE: dict[str, Any] = {"edgecolor": style.RED, "facecolor": (1, 0.8, 0, 0.3)}
CARD_STYLE = FILL_STYLE | {"facecolor": (1, 0.8, 0, 0.15)}

# Moves the highlights to one observation, and returns the artists to redraw.
type Highlighter = Callable[[EncodedObservations], list[Artist]]


class WinnerOverlay:
    """The map's half of a video frame. The background is drawn once, and only highlights move."""

    def __init__(self, agent: BasePolicy, env: gym.Env, map_index: int = 0) -> None:
        map_index = resolve_index("which", map_index, agent.task.map_count)
        figure = Figure((OVERLAY_WIDTH / DPI, OVERLAY_HEIGHT / DPI), DPI, layout="constrained")
        self.task = agent.task
        self.canvas = FigureCanvasAgg(figure)
        self.caption = figure.supxlabel(" ", color=style.TEXT_COLOUR, fontsize=12)
        if agent.rules:
            self.highlight = _make_card_highlighter(agent, figure, robot.get_body(agent, env))
        elif body := robot.find_robot_body(agent, env):
            self.highlight = _make_robot_highlighter(agent, figure, map_index, body)
        elif has_lattice(agent) or not agent.task.indexer:
            self.highlight = _make_cell_highlighter(agent, figure.add_subplot(), map_index)
        else:
            self.highlight = _make_state_highlighter(agent, figure.add_subplot())
        self.canvas.draw()
        self.background = self.canvas.copy_from_bbox(figure.bbox)

    def render(self, observation: Any, caption: str) -> np.ndarray:
        """Return a uint8 RGB image of shape (height, width, 3)."""
        self.canvas.restore_region(self.background)
        self.caption.set_text(style.escape_text(caption))
        encoded = self.task.encoder.encode_observation(observation, False)
        for artist in (*self.highlight(encoded), self.caption):
            self.canvas.figure.draw_artist(artist)
        return np.array(self.canvas.buffer_rgba())[..., :3]


def _add_highlight(ax: Axes, properties: dict[str, Any]) -> Polygon:
    polygon = Polygon([(0, 0)], animated=True, lw=2.5, **properties)
    ax.add_artist(polygon)
    return polygon


def _make_cell_highlighter(agent: BasePolicy, ax: Axes, map_index: int) -> Highlighter:
    value_policy.draw_policy(value_policy.make_unit_view(agent, map_index), ax)
    if agent.task.indexer:
        units = np.arange(agent.task.unit_count)
        cells = LatticeCells.from_map(MapAdapter(agent, map_index))
    else:
        units, cells = value_policy.make_table_cells(agent)
    corners = dict(zip(units.tolist(), cells.corners, strict=True))
    polygon = _add_highlight(ax, OUTLINE_STYLE)

    def highlight_cell(encoded: EncodedObservations) -> list[Artist]:
        if (unit := encoded.state[0, map_index]) not in corners:
            return []  # only the most visited states of a large table are drawn
        polygon.set_xy(corners[unit])
        return [polygon]

    return highlight_cell


def _make_card_highlighter(agent: BasePolicy, figure: Figure, body: Body | None) -> Highlighter:
    """Highlight a card in the policy's figure if that is legible, else one cell of its lattice."""
    figure.set_layout_engine("none")
    cards = UnitCards(agent, body, None if body else MAX_CARD_FEATURES)
    policy_map = PolicyMap(cards)
    width, height = policy_map.drawing.width, policy_map.drawing.height
    scale = min(MAX_MAP_WIDTH / width, MAP_HEIGHT / height, MAX_SCALE)
    if scale < MIN_SCALE:
        return _make_single_card_highlighter(cards, figure)
    figure.set_figwidth(ceil(scale * width) / DPI)
    ax = policy_map.draw(figure.add_axes((0, 1 - MAP_FRACTION, 1, MAP_FRACTION)))
    polygon = _add_highlight(ax, CARD_STYLE)

    def highlight_card(encoded: EncodedObservations) -> list[Artist]:
        polygon.set_xy(policy_map.boxes[encoded.state[0, 0]].corners)
        return [polygon]

    return highlight_card


def _make_single_card_highlighter(cards: UnitCards, figure: Figure) -> Highlighter:
    """Show a small lattice, and beneath it the active unit's card."""
    cells = LatticeCells([Lattice(cards.summary.rules.shape)])
    ax = figure.add_axes((0, 0.5, 1, 0.5))
    cards.draw_overview(ax, cells)
    polygon, image = _add_highlight(ax, CARD_STYLE), figure.figimage([[0]], yo=CAPTION_HEIGHT)
    image.set_animated(True)

    @cache
    def render_card(unit: int) -> np.ndarray:
        size = OVERLAY_WIDTH / DPI, (OVERLAY_HEIGHT / 2 - CAPTION_HEIGHT) / DPI
        canvas = FigureCanvasAgg(Figure(size, DPI))
        card_ax, height = canvas.figure.add_axes((0.02, 0, 0.96, 1)), max(cards.heights)
        cards.make_card(unit, height).render(card_ax)
        cards.draw_robots(card_ax, {unit: Box(0, 0, cards.width, height)})
        canvas.draw()
        return np.array(canvas.buffer_rgba())

    def highlight_cell_and_card(encoded: EncodedObservations) -> list[Artist]:
        polygon.set_xy(cells.corners[unit := int(encoded.state[0, 0])])
        image.set_data(render_card(unit))
        return [polygon, image]

    return highlight_cell_and_card


def _make_robot_highlighter(
    agent: BasePolicy, figure: Figure, map_index: int, body: Body
) -> Highlighter:
    adapter = MapAdapter(agent, map_index)
    upper_ax, lower_ax = figure.subplots(2, height_ratios=(8, 1))
    robot.super_net(agent, upper_ax, which=map_index, body=body).set(xlabel="", ylabel="")
    robot.sub_net(agent, 0, lower_ax, which=map_index).set_axis_off()
    style.label_axes(lower_ax, "The winner's sub-net: the goal's direction")
    arrows = lower_ax.collections[-1]
    arrows.set_animated(True)
    directions = robot.get_goal_directions(adapter)
    polygons = _add_highlight(upper_ax, FILL_STYLE), _add_highlight(lower_ax, FILL_STYLE)
    nets = [LatticeCells([level.lattice]) for level in adapter.levels]

    def highlight_winners(encoded: EncodedObservations) -> list[Artist]:
        winners = divmod(encoded.state[0, map_index], directions.shape[1])
        for polygon, net, unit in zip(polygons, nets, winners, strict=True):
            polygon.set_xy(net.corners[unit])
        arrows.set_UVC(*directions[winners[0]].T)
        return [*polygons, arrows]

    return highlight_winners


def _make_state_highlighter(agent: BasePolicy, ax: Axes) -> Highlighter:
    """Mark the state on a slice of the policy, for a quantiser that has no lattice."""
    state_slice = next(iter_slices(agent))
    value_policy.draw_policy(value_policy.make_slice_view(agent, state_slice), ax)
    marker = ax.scatter([], [], s=120, animated=True, lw=2.5, **OUTLINE_STYLE)

    def highlight_state(encoded: EncodedObservations) -> list[Artist]:
        position = state_slice.decoder.decode(encoded)[0, state_slice.entries]
        marker.set_offsets(np.append(position, 0.5)[:2])
        return [marker]

    return highlight_state
