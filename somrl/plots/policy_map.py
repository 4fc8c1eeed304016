"""The whole of a distilled policy in one figure: a card for each unit, on the lattice."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from textwrap import wrap
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch
from matplotlib.path import Path

from somrl.agents import BasePolicy
from somrl.plots import robot, style
from somrl.plots.drawing import LINE_HEIGHT, Box, Drawing, measure_text
from somrl.plots.episodes import iter_steps
from somrl.plots.lattice_routes import GUTTER, find_moves, iter_routes
from somrl.plots.map_adapter import resolve_index
from somrl.plots.unit_cards import (
    CARD_COLOUR,
    GAUGE_WIDTH,
    HEADER_TOP,
    MIN_FULL_AGREEMENT,
    MUTED_COLOUR,
    SWATCH_SIZE,
    TRACK_COLOUR,
    UnitCards,
    add_gauge,
    add_swatch,
)
from somrl.plots.value_policy import draw_policy, make_unit_view

POINTS_PER_INCH = 72
MARGIN, MIN_TEXT_WIDTH, CHARACTER_WIDTH = 28, 430, 5.6  # points
MAX_LEGEND_ACTIONS, MAX_ARROWS = 16, 32


def policy(
    agent: BasePolicy,
    ax: Axes | None = None,
    *,
    which: int = 0,
    actions: Sequence[str] | None = None,
    dimension: int = 0,
    env: gym.Env | None = None,
    seed: int | None = 0,
    max_features: int | None = None,
) -> Axes:
    """Plot the whole of a distilled policy, or another agent's greedy action at each prototype.

    Each unit of a distilled policy shows its share of the visits, its prototype and its rule. The
    figure states how often the rules, as rounded and shortened, select the policy's action. An
    agent without maps shows the greedy action in each state.

    Args:
        agent: A policy from `distil_policy`, a somrl agent or a `TablePolicy`.
        ax: Axes to draw on. By default, those of a new figure, which is sized to fit the text.
        which: Index of the map in a stack of maps.
        actions: A name for each action, or for each dimension of the action.
        dimension: The action dimension to show, for `ActorCritic`.
        env: For a distilled policy, an environment in which to run one episode, whose path is
            drawn over the lattice. For the robot it also gives the geometry.
        seed: Selects that episode: it is the first that `evaluate` runs with this seed.
        max_features: The most features in a unit of a distilled policy. By default, 64 divided by
            the rows of the lattice, or 5 for the robot.

    Returns:
        The axes.

    Raises:
        ValueError: If `agent` has no values or no lattice, or is not distilled and `env` is given.
    """
    if getattr(agent, "rules", None) is None:
        if env is not None:
            raise ValueError("env needs a policy from distil_policy: for an agent, use plots.path")
        return draw_policy(make_unit_view(agent, which), ax, actions, dimension)
    resolve_index("which", which, 1)
    cards = UnitCards(agent, robot.get_body(agent, env), max_features, actions)
    policy_map = PolicyMap(cards, None if env is None else run_episode(agent, env, seed))
    if ax is None:
        ax = style.make_pyplot_figure(policy_map.size).add_axes((0, 0, 1, 1))
        ax.figure.set_layout_engine("none")  # type: ignore[union-attr]
    return policy_map.draw(ax)


def make_policy_map_figure(agent: BasePolicy, env: gym.Env | None = None, seed: int = 0) -> Figure:
    """Return `policy` of a distilled policy on a new figure, without using pyplot."""
    cards = UnitCards(agent, robot.get_body(agent, env))
    policy_map = PolicyMap(cards, None if env is None else run_episode(agent, env, seed))
    figure = Figure(policy_map.size, layout="none")  # type: ignore[arg-type]
    policy_map.draw(figure.add_axes((0, 0, 1, 1)))
    return figure


class EpisodePath(NamedTuple):
    """The active unit and the action index, or continuous action, at each step of an episode."""

    units: list[int]
    actions: np.ndarray
    episode_return: float


def run_episode(agent: BasePolicy, env: gym.Env, seed: int | None) -> EpisodePath:
    steps = [step for _, step in iter_steps(agent, env, 1, seed)]
    encode = agent.task.encoder.encode_observation
    units = [int(encode(step.observation, False).state[0, 0]) for step in steps[:-1]]
    actions = np.array([step.action for step in steps[1:]])
    is_continuous = agent.actions.get_choices() is None
    actions = actions.reshape(len(units), -1) if is_continuous else agent.actions.encode(actions)
    return EpisodePath(units, actions, steps[-1].episode_return)


class PolicyMap:
    """The layout of the figure.

    Attributes:
        boxes: The position of each unit's card.
        size: The width and height in inches at which the text has its nominal size.
    """

    def __init__(self, cards: UnitCards, episode: EpisodePath | None = None) -> None:
        self.cards, self.drawing = cards, Drawing()
        self._moves = find_moves(episode.units) if episode else []
        row_count, column_count = cards.summary.rules.shape
        self._text_width = max(column_count * (cards.width + GUTTER) - GUTTER, MIN_TEXT_WIDTH)
        self._add_title(row_count * column_count)
        self.boxes: list[Box] = []
        top = self.drawing.height + (GUTTER if episode else LINE_HEIGHT)
        for height in np.reshape(cards.heights, (row_count, column_count)).max(axis=1):
            for column in range(column_count):
                box = Box(MARGIN + column * (cards.width + GUTTER), top, cards.width, height)
                self.drawing.add_drawing(cards.make_card(len(self.boxes), height), *box[:2])
                self.boxes.append(box)
            top += height + GUTTER
        if episode:
            self._add_end_tags(episode.units[0], episode.units[-1])
            self._add_timeline(episode, top)
        self._add_legend(self.drawing.height + LINE_HEIGHT)
        self._add_paragraph(cards.summary.format_notes(), MUTED_COLOUR)
        self.drawing.extend_to(self.drawing.width + MARGIN, self.drawing.height + MARGIN / 2)
        self.size = self.drawing.width / POINTS_PER_INCH, self.drawing.height / POINTS_PER_INCH

    def draw(self, ax: Axes) -> Axes:
        self.drawing.render(ax)
        self.cards.draw_robots(ax, dict(enumerate(self.boxes)))
        column_count = self.cards.summary.rules.shape[1]
        for points in iter_routes(self._moves[:MAX_ARROWS], self.boxes, column_count):
            path = Path(points * (1, -1))
            options: dict[str, Any] = {"mutation_scale": 13, "lw": 1.4, "color": style.TEXT_COLOUR}
            ax.add_artist(FancyArrowPatch(path=path, arrowstyle="-|>", **options))
        return ax

    def _add_title(self, unit_count: int) -> None:
        is_whole = self.cards.summary.agreement >= MIN_FULL_AGREEMENT
        title = "The whole policy" if is_whole else "The policy, abridged"
        title += f": {unit_count} unit" + "s" * (unit_count > 1)
        self.drawing.add_text(MARGIN, MARGIN / 2, title, size=15, weight="bold")
        text = "At each step, the unit whose prototype is nearest to the state applies its rule."
        text = text if unit_count > 1 else "One rule decides every step."
        if self.cards.is_tabular:
            text += " A column is the constant plus each weight times its feature"
            is_discrete = self.cards.summary.bounds is None
            text += ", and the action with the highest sum wins." if is_discrete else "."
            text += " Strong terms are shaded."
        self._add_paragraph(text, style.TEXT_COLOUR)

    def _add_paragraph(self, text: str, colour: str) -> None:
        for line in wrap(text, int(self._text_width / CHARACTER_WIDTH)):
            self.drawing.add_text(MARGIN, self.drawing.height, line, colour=colour)

    def _add_end_tags(self, first_unit: int, last_unit: int) -> None:
        tags = {first_unit: "start", last_unit: "end"} if first_unit != last_unit else {}
        for unit, tag in (tags or {first_unit: "start, end"}).items():
            left = self.boxes[unit].left + self.cards.tag_left
            box = Box(left, self.boxes[unit].top + HEADER_TOP, measure_text(tag) + 8, LINE_HEIGHT)
            self.drawing.add_box(box, style.TEXT_COLOUR)
            self.drawing.add_text(left + box.width / 2, box.top, tag, "center", colour="white")

    def _add_timeline(self, episode: EpisodePath, top: float) -> None:
        """Add the sequence of units, above the action at each step."""
        units, drawing = episode.units, self.drawing
        text = f"One episode: length {len(units):,}, return {episode.episode_return:,.5g}."
        if self._moves:
            limit = f"first {MAX_ARROWS} different " * (len(self._moves) > MAX_ARROWS)
            text += f" The arrows are its {limit}moves between units."
        drawing.add_text(MARGIN, top, text)
        left = MARGIN + measure_text("action") + 8
        width = self._text_width + MARGIN - left
        unit_top = drawing.height + 3
        action_box = Box(left, unit_top + LINE_HEIGHT + 2, width, LINE_HEIGHT)
        drawing.add_text(MARGIN, unit_top, "unit", colour=MUTED_COLOUR)
        drawing.add_text(MARGIN, action_box.top, "action", colour=MUTED_COLOUR)
        self.cards.add_stripe(drawing, action_box, episode.actions)
        for index, (unit, steps) in enumerate(groupby(units)):
            box = Box(left, unit_top, width * len(list(steps)) / len(units), LINE_HEIGHT)
            drawing.add_box(box, TRACK_COLOUR if index % 2 else CARD_COLOUR)
            if box.width > measure_text(str(unit)) + 2:
                drawing.add_text(left + box.width / 2, unit_top, str(unit), "center")
            left += box.width

    def _add_legend(self, top: float) -> None:
        left: float = MARGIN
        for item in self._iter_legend_items():
            if left > MARGIN and left + item.width > MARGIN + self._text_width:
                left, top = MARGIN, top + LINE_HEIGHT
            self.drawing.add_drawing(item, left, top)
            left += item.width + 14
        self.drawing.extend_to(0, self.drawing.height + 5)

    def _iter_legend_items(self) -> Iterator[Drawing]:
        cards, summary = self.cards, self.cards.summary
        (item := Drawing()).add_text(0, 0, "A bar shows the actions taken:")
        yield item
        if (bounds := summary.bounds) is not None:
            item, ends = Drawing(), ["lowest", "highest, in a row per dimension"]
            if bounds.shape[1] == 1:
                ends = [f"{summary.output_names[0]}: {bounds[0, 0]:g}", f"{bounds[1, 0]:g}"]
            box = Box(item.add_text(0, 0, ends[0]) + 4, 3, GAUGE_WIDTH, SWATCH_SIZE)
            cards.add_stripe(item, box, np.linspace(bounds[0], bounds[1], 32))
            item.add_text(item.width + 4, 0, ends[1])
            yield item
        for action in cards.used_actions[:: 1 + len(cards.used_actions) // MAX_LEGEND_ACTIONS]:
            add_swatch(item := Drawing(), 0, 0, cards.get_action_colour(action))
            item.add_text(item.width + 5, 0, summary.output_names[action])
            yield item
        item = Drawing()
        if cards.body:
            item.add_text(
                0,
                0,
                "The robot faces up. Dark is obstacle, and the dot is towards the goal.",
            )
        else:
            add_gauge(item, 0, 0, 0.5, 0.25, 0.75)
            item.add_text(item.width + 5, 0, "prototype, and 90% of the unit's states")
        yield item
