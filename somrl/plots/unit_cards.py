"""A card for each unit of a distilled policy: its share of the visits, prototype and rule."""

from collections.abc import Sequence
from textwrap import TextWrapper, wrap

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba, to_rgba_array
from matplotlib.patches import Circle
from matplotlib.typing import ColorType

from somrl.agents import BasePolicy
from somrl.envs.navigation.rendering import GOAL_COLOUR
from somrl.envs.navigation.robot_geometry import Body
from somrl.explainability.linear_rule import format_number
from somrl.explainability.policy_summary import (
    MAX_OUTPUTS,
    PolicySummary,
    format_agreement,
    format_share,
)
from somrl.plots import robot, style
from somrl.plots.drawing import LINE_HEIGHT, Box, Drawing, measure_text
from somrl.plots.lattice_geometry import LatticeCells
from somrl.plots.map_adapter import resolve_names

# Lengths are in points.
PADDING, GAP, STRIPE_HEIGHT, GAUGE_WIDTH, SWATCH_SIZE, ROBOT_RADIUS = 9, 7, 9, 48, 9, 44
HEADER_TOP = STRIPE_HEIGHT + 5
BODY_TOP = HEADER_TOP + LINE_HEIGHT + 6
STRIPE_SEGMENTS = 100
MAX_FORMULA_TERMS = 6  # with more in any unit, the weights are set as a table
FORMULA_WIDTH, HEADING_WIDTH = 38, 9  # characters
MAX_FIGURE_ROWS, MIN_CARD_ROWS = 64, 4  # rows of features
ROBOT_FEATURES, ROBOT_OUTPUTS = 5, 4
MIN_FULL_AGREEMENT = 0.98  # below it, a card states its agreement, and the title says "abridged"
CARD_COLOUR, TRACK_COLOUR, MUTED_COLOUR = "#f4f5f7", "#dcdfe4", "#5d6672"
CONTINUOUS_COLOUR_MAP = "cividis"


class UnitCards:
    """The cards of one policy, which share their width, colours and format.

    Attributes:
        body: The geometry with which prototypes are drawn as robots, or None for another task.
        is_tabular: Whether the rules are tables of weights, and not formulas.
        used_actions: The indices of the discrete actions that appear on a card.
        width: The width of a card.
        tag_left: The x of the free space in a card's header.
        heights: The least height of each card.
    """

    def __init__(
        self,
        policy: BasePolicy,
        body: Body | None,
        max_features: int | None = None,
        action_names: Sequence[str] | None = None,
    ) -> None:
        assert policy.rules
        self._robot_columns = body and robot.find_robot_columns(policy, body)
        self.body = body if self._robot_columns else None
        if max_features is None and self.body:
            self.summary = PolicySummary(policy, ROBOT_FEATURES, ROBOT_OUTPUTS)
        else:
            default = max(MAX_FIGURE_ROWS // policy.rules.shape[0], MIN_CARD_ROWS)
            count = default if max_features is None else max_features
            self.summary = PolicySummary(policy, count, MAX_OUTPUTS)
        self.summary.output_names = resolve_names(
            "actions", action_names, self.summary.output_names
        )
        units = self.summary.units
        self.is_tabular = max(np.count_nonzero(u.rule.weights) for u in units) > MAX_FORMULA_TERMS
        self._ranges = np.quantile(self.summary.states, [0.001, 0.999], axis=0)
        self.used_actions: list[int] = []
        if self.summary.bounds is None:
            actions = [array for unit in units for array in (unit.actions, unit.rule.outputs)]
            self.used_actions = np.unique(np.concatenate(actions)).tolist()
        self._bodies = [self._make_body(index) for index in range(len(units))]
        self.tag_left = PADDING + measure_text(f"Unit {len(units) - 1}", weight="bold") + 4
        header_width = self.tag_left + measure_text("start, end  100% of steps")
        self.width = max(header_width, *(item.width for item in self._bodies)) + 2 * PADDING
        self.heights = [BODY_TOP + item.height + PADDING for item in self._bodies]

    def get_colours(self, actions: np.ndarray) -> np.ndarray:
        """Return RGBA of shape (steps, dimensions, 4), for action indices or continuous actions."""
        if (bounds := self.summary.bounds) is not None:
            fractions = (actions - bounds[0]) / np.ptp(bounds, axis=0).clip(np.finfo(float).tiny)
            return colormaps[CONTINUOUS_COLOUR_MAP](fractions[:, :MAX_OUTPUTS].astype(float))
        if len(self.summary.output_names) > len(style.PALETTE):
            actions = np.searchsorted(self.used_actions, actions)
            if len(self.used_actions) > len(style.PALETTE):
                return colormaps[CONTINUOUS_COLOUR_MAP](actions[:, None] / len(self.used_actions))
        return to_rgba_array(style.PALETTE).take(actions[:, None], axis=0, mode="clip")

    def get_action_colour(self, action: int) -> ColorType:
        """Return the colour of a discrete action, or one colour for any continuous dimension."""
        if self.summary.bounds is not None:
            return to_rgba(style.GREY)
        return tuple(self.get_colours(np.array([action]))[0, 0])

    def _get_typical_colour(self, actions: np.ndarray) -> ColorType:
        """Return the colour of the most frequent action, or of a continuous action's median."""
        if self.summary.bounds is None:
            return self.get_action_colour(int(np.bincount(actions).argmax()))
        return tuple(self.get_colours(np.median(actions, axis=0, keepdims=True))[0, 0])

    def add_stripe(self, drawing: Drawing, box: Box, actions: np.ndarray) -> None:
        """Fill `box` with the colours of `actions`, from left to right, in a row per dimension."""
        colours = self.get_colours(actions).swapaxes(0, 1)
        height, step_width = box.height / len(colours), box.width / len(actions)
        for index, row in enumerate(colours):
            for start in np.flatnonzero(np.diff(row, axis=0, prepend=-1).any(axis=1)):
                left = start * step_width  # each run extends to the end, so that no seams show
                run = Box(box.left + left, box.top + index * height, box.width - left, height)
                drawing.add_box(run, tuple(row[start]))

    def make_card(self, index: int, height: float) -> Drawing:
        """Return the card of one unit, without its robot: see `draw_robots`."""
        card, unit = Drawing(), self.summary.units[index]
        card.add_box(Box(0, 0, self.width, height), CARD_COLOUR)
        if len(unit.actions):
            fractions = (np.arange(STRIPE_SEGMENTS) + 0.5) / STRIPE_SEGMENTS
            actions = np.quantile(unit.actions, fractions, axis=0, method="nearest")
            self.add_stripe(card, Box(0, 0, self.width, STRIPE_HEIGHT), actions)
        card.add_text(PADDING, HEADER_TOP, f"Unit {index}", weight="bold")
        share = f"{format_share(unit.share)} of steps" if unit.share else "not visited"
        card.add_text(self.width - PADDING, HEADER_TOP, share, "right")
        card.add_drawing(self._bodies[index], PADDING, BODY_TOP)
        return card

    def draw_robots(self, ax: Axes, boxes: dict[int, Box]) -> None:
        """Draw the robot of each unit in `boxes` on its card, with a dot towards the goal."""
        if not (self.body and self._robot_columns):
            return
        prototypes = self.summary.rules.prototypes[list(boxes)]
        corners = np.array([(box.left, -box.top) for box in boxes.values()])
        centres = corners + np.array([PADDING + ROBOT_RADIUS, -BODY_TOP - ROBOT_RADIUS])
        readings, goals = (prototypes[:, columns] for columns in self._robot_columns)
        robot.draw_robots(ax, self.body, readings, centres, ROBOT_RADIUS - 4)
        for centre in centres + (ROBOT_RADIUS - 4) * robot.normalise_goals(goals):
            ax.add_artist(Circle(centre, 5, fc=GOAL_COLOUR, ec=style.TEXT_COLOUR, zorder=3))

    def draw_overview(self, ax: Axes, cells: LatticeCells) -> None:
        """Draw a cell for each unit, with its robot, or its index and the colour of its action."""
        units = self.summary.units
        colours = [to_rgba(CARD_COLOUR)] * len(units)
        if self.body and self._robot_columns:
            readings = self.summary.rules.prototypes[:, self._robot_columns.proximity]
            robot.draw_robots(ax, self.body, readings, cells.centres, robot.MAX_RAY_LENGTH)
        else:
            for index, unit in enumerate(units):
                x, y = cells.centres[index]
                ax.text(x, y, str(index), ha="center", va="center")
                if len(unit.actions):
                    colours[index] = to_rgba(self._get_typical_colour(unit.actions), 0.5)
        cells.draw(ax, facecolors=colours, zorder=0)
        ax.set_axis_off()

    def _make_body(self, index: int) -> Drawing:
        body, unit = Drawing(), self.summary.units[index]
        has_table = self.is_tabular and bool(unit.rule.weights.any())
        if self.body:
            body.extend_to(2 * ROBOT_RADIUS, 2 * ROBOT_RADIUS)
            rule = self._make_table(index) if has_table else self._make_formula(index)
            body.add_drawing(rule, body.width + GAP, 0)
        elif has_table:
            body = self._make_table(index)
        else:
            body = self._make_prototype(index)
            body.add_drawing(self._make_formula(index), 0, body.height + GAP)
        if unit.agreement < MIN_FULL_AGREEMENT:
            text = f"matches in {format_agreement(unit.agreement)} of its states"
            body.add_text(0, body.height + 2, text, colour=MUTED_COLOUR)
        return body

    def _make_prototype(self, index: int) -> Drawing:
        """Return a row per feature: its name, a gauge of its range, and the prototype's value."""
        drawing, summary = Drawing(), self.summary
        unit, labels = summary.units[index], summary.labels.features
        left = GAP + max(measure_text(str(labels[column])) for column in unit.features)
        values = [summary.format_prototype(index, column) for column in unit.features]
        right = left + GAUGE_WIDTH + GAP + max(map(measure_text, ["-0.00", *values]))
        for row, (column, value) in enumerate(zip(unit.features, values, strict=True)):
            drawing.add_text(0, top := row * LINE_HEIGHT, str(labels[column]))
            if self.body:
                continue
            prototype = summary.rules.prototypes[index, column]
            states = unit.states[:, column] if len(unit.states) else prototype
            points = prototype, *np.quantile(states, [0.05, 0.95])
            add_gauge(drawing, left, top, *self._to_fractions(column, points))
            drawing.add_text(right, top, value, "right")
        return drawing

    def _to_fractions(self, column: int, values: Sequence[float]) -> np.ndarray:
        """Return the positions of `values` on a feature's gauge, from 0 to 1."""
        low, high = self._ranges[:, column]
        return np.interp(values, [low, high if high > low else low + 1], [0, 1])

    def _make_formula(self, index: int) -> Drawing:
        """Return each name in bold, with its formula beside it or, if that is long, beneath it."""
        drawing, indent = Drawing(), (SWATCH_SIZE + 5) * (self.summary.bounds is None)
        wrapper = TextWrapper(FORMULA_WIDTH, break_long_words=False, break_on_hyphens=False)
        for output, name, text in self.summary.format_rule(index, "\N{MIDDLE DOT}"):
            top = drawing.height
            if output is None:
                drawing.add_text(0, top, text)
                continue
            if indent:
                add_swatch(drawing, 0, top, self.get_action_colour(output))
            name_end = drawing.add_text(indent, top, name, weight="bold")
            if len(name + text) < FORMULA_WIDTH:
                drawing.add_text(name_end + 3, top, text)
            else:
                for line in wrapper.wrap(text):
                    drawing.add_text(indent, drawing.height, line)
        return drawing

    def _make_table(self, index: int) -> Drawing:
        """Return the prototype beside a column of weights for each output."""
        drawing, unit, prototype = Drawing(), self.summary.units[index], self._make_prototype(index)
        rule, names = unit.rule, self.summary.output_names
        headings = [wrap(names[i], HEADING_WIDTH, break_long_words=False) for i in rule.outputs]
        top = LINE_HEIGHT * max(map(len, headings)) + 6
        drawing.add_drawing(prototype, 0, top)
        drawing.add_text(0, top + prototype.height, "constant")
        influence = abs(rule.weights) * (unit.states.std(axis=0) if len(unit.states) else 0)
        if rule.tolerances is not None:
            influence /= rule.tolerances[rule.outputs, None]
        influence /= influence.max() or 1
        if not self.body:
            drawing.add_text(prototype.width, top - 6 - LINE_HEIGHT, "prototype", "right")
        drawing.extend_to(drawing.width + GAP, 0)
        for row in np.argsort(rule.outputs):
            output, heading = rule.outputs[row], headings[row]
            weights = rule.weights[row, unit.features]
            cells = [format_number(weight) if weight else "" for weight in weights]
            cells.append(format_number(rule.constants[row]))
            left, colour = drawing.width + 3, self.get_action_colour(output)
            width = max(map(measure_text, [*heading, *cells, "-00"])) + 6
            for line_index, line in enumerate(heading, -len(heading)):
                drawing.add_text(
                    left + width - 3, top - 6 + line_index * LINE_HEIGHT, line, "right"
                )
            drawing.add_box(Box(left, top - 5, width, 4), colour)
            shades = [*influence[row, unit.features], 0]
            for line_index, (cell, shade) in enumerate(zip(cells, shades, strict=True)):
                box = Box(left, top + line_index * LINE_HEIGHT, width, LINE_HEIGHT)
                drawing.add_box(box, to_rgba(colour, 0.45 * shade))
                drawing.add_text(left + width - 3, box.top, cell, "right")
        return drawing


def add_swatch(drawing: Drawing, left: float, top: float, colour: ColorType) -> None:
    """Add a coloured square on the line of text at `top`."""
    drawing.add_box(Box(left, top + 3, SWATCH_SIZE, SWATCH_SIZE), colour)


def add_gauge(drawing: Drawing, left: float, top: float, *fractions: float) -> None:
    """Add a track with a mark and a band. `fractions` are their position, start and end."""
    mark, start, end = (left + fraction * GAUGE_WIDTH for fraction in fractions)
    drawing.add_box(Box(left, top + 5, GAUGE_WIDTH, 5), TRACK_COLOUR)
    drawing.add_box(Box(start, top + 5, end - start, 5), style.GREY)
    drawing.add_box(Box(mark - 1.25, top + 2, 2.5, 11), style.TEXT_COLOUR)
