"""Plots of an agent's values and greedy actions, on the lattice or over two features."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from math import ceil, sqrt
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import Collection
from matplotlib.colors import ListedColormap
from matplotlib.patches import Patch

from somrl.agents import BasePolicy
from somrl.common.labels import NameSpec
from somrl.encoding.encoder import EncodedObservations
from somrl.explainability.explanation import compute_greedy_actions, get_action_names
from somrl.plots import style
from somrl.plots.lattice_geometry import LatticeCells
from somrl.plots.map_adapter import Feature, MapAdapter, resolve_index, resolve_names
from somrl.plots.state_slice import StateSlice, iter_slices
from somrl.som.lattice import Lattice
from somrl.tabular.actions import get_box_bounds

MAX_TABLE_ROWS = 2500  # shown for an agent without maps
UNIFORM_FRACTION = 0.9  # of a slice's points, which have the same action in a uniform slice
UNIFORM_TOLERANCE = 0.05  # continuous actions count as the same within this fraction of their range


class PolicyView:
    """An agent's greedy actions and values in some states, and a way to draw those states.

    Attributes:
        actions: Action indices of shape (states,), or an actor's actions (states, dimensions).
        values: Array of shape (states,).
        visited: Whether the agent has acted in each state.
        draw: Called as `draw(ax, values, **kwargs)` to colour each state by a value.
        caption: End of the plot's title.
    """

    def __init__(
        self,
        agent: BasePolicy,
        states: EncodedObservations,
        visited: np.ndarray | bool,
        draw: Callable[..., Collection],
        caption: str,
    ) -> None:
        self.agent, self.visited, self.draw, self.caption = agent, visited, draw, caption
        self.actions, self.values = compute_greedy_actions(agent, states)


def value(agent: BasePolicy, ax: Axes | None = None, *, which: int = 0) -> Axes:
    """Plot the agent's value at each prototype, or in each state if it has no maps.

    Args:
        agent: A somrl agent or a `TablePolicy`.
        ax: Axes to draw on. By default, those of a new figure.
        which: Index of the map in a stack of maps.

    Returns:
        The axes.

    Raises:
        ValueError: If `agent` has no values, or its quantiser has no lattice.
    """
    return draw_value(make_unit_view(agent, which), ax)


def value_over(
    agent: BasePolicy,
    ax: Axes | None = None,
    *,
    features: Sequence[Feature] | None = None,
    at: Any = None,
    names: NameSpec | None = None,
) -> Axes:
    """Plot the agent's value over two features, with the visited states as white dots.

    Args:
        agent: A somrl agent or a `TablePolicy`.
        ax: Axes to draw on. By default, those of a new figure.
        features: Indices or names of the two features on the axes. By default, the two with the
            highest permutation importance.
        at: A feature vector of shape (features,), or a Dict observation, that fixes the other
            features. By default, they are at their medians.
        names: Feature names, as a list in flattened order or a mapping by key.

    Returns:
        The axes.

    Raises:
        ValueError: If `agent` has no values, or `features` is not two different features.
    """
    state_slice = next(iter_slices(_check_agent(agent), features, at, names))
    return draw_value(make_slice_view(agent, state_slice), ax)


def policy_over(
    agent: BasePolicy,
    ax: Axes | None = None,
    *,
    features: Sequence[Feature] | None = None,
    at: Any = None,
    names: NameSpec | None = None,
    actions: Sequence[str] | None = None,
    dimension: int = 0,
) -> Axes:
    """Plot the greedy action over two features, with the visited states as white dots.

    If the slice through the medians has one action nearly everywhere, the visited states are drawn
    instead, each coloured by its own greedy action. A slice through `at` is always drawn.

    Args:
        agent: A somrl agent or a `TablePolicy`.
        ax: Axes to draw on. By default, those of a new figure.
        features: Indices or names of the two features on the axes. By default, the two with the
            highest permutation importance.
        at: A feature vector of shape (features,), or a Dict observation, that fixes the other
            features. By default, they are at their medians.
        names: Feature names, as a list in flattened order or a mapping by key.
        actions: A name for each action, or for each dimension of the action.
        dimension: The action dimension to show, for `ActorCritic`.

    Returns:
        The axes.

    Raises:
        ValueError: If `agent` has no values, or `features` is not two different features.
    """
    dimension = resolve_index("dimension", dimension, _check_agent(agent).actions.dimension_count)
    state_slice = next(islice(iter_slices(agent, features, at, names), dimension, None))
    if at is None:
        return draw_policy(make_action_view(agent, state_slice, dimension), ax, actions, dimension)
    return draw_policy(make_slice_view(agent, state_slice), ax, actions, dimension)


def draw_value(view: PolicyView, ax: Axes | None) -> Axes:
    ax = style.ensure_axes(ax)
    values = np.where(view.visited, view.values, np.nan)
    name = "rule output" if view.agent.rules else "value"  # a distilled policy has no values
    style.add_colour_bar(ax, view.draw(ax, values, cmap=style.get_colour_map("viridis")), name)
    return style.label_axes(ax, f"{name.capitalize()} {view.caption}")


def draw_policy(
    view: PolicyView, ax: Axes | None, names: Sequence[str] | None = None, dimension: int = 0
) -> Axes:
    names = resolve_names("actions", names, get_action_names(view.agent))
    ax = style.ensure_axes(ax)
    if view.agent.actions.get_choices() is None:
        dimension = resolve_index("dimension", dimension, len(names))
        actions = np.where(view.visited, view.actions[:, dimension], np.nan)
        bounds = tuple(get_box_bounds(view.agent.actions.space)[:, dimension])
        cells = view.draw(ax, actions, clim=bounds, cmap=style.get_colour_map("cividis"))
        style.add_colour_bar(ax, cells, names[dimension])
    else:
        _draw_discrete_actions(view, ax, names)
    return style.label_axes(ax, f"Greedy action {view.caption}")


def _draw_discrete_actions(view: PolicyView, ax: Axes, names: list[str]) -> None:
    labels = view.agent.task.names.actions
    title = "action" if labels[0].name == "action[0]" else ", ".join(map(str, labels))
    actions = np.where(view.visited, view.actions, np.nan)
    draw = partial(view.draw, ax, actions, clim=(-0.5, len(names) - 0.5))
    if len(names) <= len(style.PALETTE):
        colours = style.PALETTE[: len(names)]
        draw(cmap=ListedColormap(colours).with_extremes(bad=style.LIGHT_GREY))
        if not np.all(view.visited):
            colours, names = [*colours, style.LIGHT_GREY], [*names, "never tried"]
        style.add_legend(ax, [Patch(color=colour) for colour in colours], names, title)
    else:
        ticks = np.linspace(0, len(names) - 1, len(style.PALETTE) + 1).round().astype(int)
        bar = style.add_colour_bar(ax, draw(cmap=style.get_colour_map("cividis")), title)
        bar.set_ticks(ticks.tolist(), labels=[style.escape_text(names[tick]) for tick in ticks])


def make_table_cells(agent: BasePolicy) -> tuple[np.ndarray, LatticeCells]:
    """Return the states to show for an agent without maps, and their cells on a square grid."""
    states = np.arange(agent.task.unit_count)
    if len(states) > MAX_TABLE_ROWS:
        states = np.sort(np.argsort(agent.visits.array[0].sum(axis=1))[-MAX_TABLE_ROWS:])
    side = ceil(sqrt(len(states)))
    cells = LatticeCells([Lattice((ceil(len(states) / side), side))])
    cells.corners = cells.corners[: len(states)]
    return states, cells


def make_unit_view(agent: BasePolicy, map_index: int) -> PolicyView:
    """Evaluate the agent at the prototypes of one map, or in the states of its table."""
    if encoder := _check_agent(agent).task.indexer:
        adapter = MapAdapter(agent, map_index)
        cells, caption = LatticeCells.from_map(adapter), adapter.format_title("on the lattice")
        features = select_unit_states(adapter)
        encoded = EncodedObservations(features, encoder.encode(features))
        visited = agent.visits.array[map_index].any(axis=1)
        return PolicyView(agent, encoded, visited, cells.draw, caption)
    states, cells = make_table_cells(agent)

    def draw(ax: Axes, values: np.ndarray, **kwargs: Any) -> Collection:
        collection = cells.draw(ax, values, **kwargs)
        first_states = states[-ax.get_yticks().astype(int) * cells.top.column_count]
        ax.set_yticks(ax.get_yticks(), map(str, first_states))
        ax.set(xlabel="index in the row", ylabel="first state of the row")
        return collection

    is_complete = len(states) == agent.task.unit_count
    caption = "in each state" if is_complete else "in the most visited states"
    encoded = EncodedObservations(np.empty((len(states), 0)), states[:, None])
    return PolicyView(agent, encoded, agent.visits.array[0, states].any(axis=1), draw, caption)


def select_unit_states(adapter: MapAdapter) -> np.ndarray:
    """Return each unit's prototype, or its median state if the prototype is outside the data.

    Continual maps are wider than the data, where the other maps' rows are untrained.
    """
    features, states = np.array(adapter.get_prototypes(), order="C"), adapter.states
    if len(states):
        is_outside = ((features < states.min(axis=0)) | (features > states.max(axis=0))).any(axis=1)
        winners = adapter.find_winners(states, -1)
        for unit in np.intersect1d(np.flatnonzero(is_outside), winners):
            features[unit] = np.median(states[winners == unit], axis=0)
    return features


def make_slice_view(agent: BasePolicy, state_slice: StateSlice) -> PolicyView:
    """Evaluate the agent at the grid points of `state_slice`."""
    encoded = state_slice.decoder.encode(state_slice.points)
    visited = bool(agent.task.indexer) or agent.visits.array[0, encoded.state[:, 0]].any(axis=1)
    return PolicyView(agent, encoded, visited, state_slice.draw, state_slice.caption)


def make_action_view(agent: BasePolicy, state_slice: StateSlice, dimension: int = 0) -> PolicyView:
    """Return the view of `state_slice`, or of the visited states if its actions are uniform."""
    view, decoder = make_slice_view(agent, state_slice), state_slice.decoder
    if decoder.entry_count <= 2 or len(decoder.visited_states) < 2:
        return view  # the slice is the whole state space, or there is no alternative
    actions, tolerance = view.actions, 0.0
    if agent.actions.get_choices() is None:
        action_range = np.ptp(get_box_bounds(agent.actions.space)[:, dimension])
        actions, tolerance = actions[:, dimension], UNIFORM_TOLERANCE * action_range
    if np.mean(np.abs(actions - np.median(actions)) <= tolerance) < UNIFORM_FRACTION:
        return view
    encoded = decoder.encode(decoder.visited_states)
    return PolicyView(agent, encoded, True, state_slice.draw_visited_states, "in visited states")


def _check_agent(agent: object) -> BasePolicy:
    if not isinstance(agent, BasePolicy):
        raise ValueError(
            f"only an agent or a TablePolicy has values and actions, got a {type(agent).__name__}"
        )
    agent.check_has_values()
    return agent
