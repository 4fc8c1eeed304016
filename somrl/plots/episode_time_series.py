"""Time series of one episode: features, actions, rewards, values and novelty."""

from collections.abc import Sequence
from textwrap import fill
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from somrl.agents import BasePolicy
from somrl.common.labels import NameSpec
from somrl.common.outliers import find_outliers
from somrl.encoding.encoder import EncodedObservations
from somrl.encoding.novelty import NOVELTY_THRESHOLD
from somrl.explainability.explanation import get_action_names
from somrl.explainability.permutation_importance import compute_importance, select_top_indices
from somrl.explainability.state_decoder import StateDecoder
from somrl.plots import style
from somrl.plots.episodes import iter_steps
from somrl.plots.map_adapter import Feature, find_entry, resolve_names

MAX_FEATURE_PANELS = 8
MAX_ACTION_PANELS = 8
MAX_ACTION_TICKS = 16


class Series(NamedTuple):
    """The content of one panel."""

    name: str
    values: np.ndarray  # one per state, or one per transition
    colour: str
    tick_labels: dict[int, str] | None = None
    is_outlier: np.ndarray = np.zeros(0, bool)


def time_series(
    agent: BasePolicy,
    env: gym.Env,
    figure: Figure | None = None,
    *,
    seed: int | None = 0,
    features: Sequence[Feature] | None = None,
    names: NameSpec | None = None,
    actions: Sequence[str] | None = None,
) -> list[Axes]:
    """Run a greedy episode and plot its features, actions, rewards, values and novelty by step.

    Args:
        agent: A somrl agent or a `TablePolicy`.
        env: One environment from `gym.make`, without `SOMObservation`.
        figure: Figure to add the panels to. By default, a new one.
        seed: Selects the episode: it is the first that `evaluate` runs with this seed.
        features: Indices or names of the features to show. By default, the 8 with the highest
            permutation importance.
        names: Feature names, as a list in flattened order or a mapping by key.
        actions: A name for each action, or for each dimension of the action.

    Returns:
        The axes of the panels, from top to bottom.

    Raises:
        ValueError: If `env` is vectorised or has `SOMObservation`, or a feature is unknown.
    """
    agent.check_has_values()
    steps = [step for _, step in iter_steps(agent, env, 1, seed)]
    states = [agent.task.encoder.encode_observation(step.observation, False) for step in steps]
    encoded = EncodedObservations(*map(np.concatenate, zip(*states, strict=True)))
    rewards = np.array([step.reward for step in steps[1:]])
    taken_actions = np.array([step.action for step in steps[1:]])
    panels = [
        *_make_feature_series(agent, encoded, steps[0].observation, features, names),
        *_make_action_series(agent, taken_actions, actions),
        Series("reward", rewards, style.GREEN),
    ]
    if not agent.rules:  # a distilled policy has no values
        # The value of the action taken, which is below the maximum if the best action was masked.
        columns = agent.actions.get_value_columns(taken_actions)
        values = agent.compute_values(encoded)[range(len(rewards)), columns]
        panels.append(Series("value", values, style.GREEN))
    if estimator := agent.novelty_estimator:
        panels.append(Series("novelty", estimator.compute_novelty(encoded), style.PINK))
    heights = [max(1, len(series.tick_labels or ()) / 4) for series in panels]
    figure = style.make_pyplot_figure(_get_figure_size(heights)) if figure is None else figure
    axes = list(figure.subplots(len(panels), sharex=True, height_ratios=heights))
    for ax, series in zip(axes, panels, strict=True):
        _draw_series(ax, series, len(rewards))
    if estimator:
        axes[-1].axhline(NOVELTY_THRESHOLD, color=style.RED, lw=0.8, ls="--")
        axes[-1].set_ylim(-0.05, 1.08)
    axes[-1].set(xlim=(0, len(rewards)), xlabel="step")
    axes[-1].xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
    title = f"A greedy episode, with return {rewards.sum():,.5g}"
    if any(series.is_outlier.any() for series in panels):
        title += ". A red cross is an outlier, far off the scale"
    axes[0].set_title(title, loc="left", fontsize=11, color=style.TEXT_COLOUR)
    figure.align_ylabels(axes)
    return axes


def make_time_series_figure(agent: BasePolicy, env: gym.Env, seed: int) -> Figure:
    """Return `time_series` on a new figure, without using pyplot."""
    figure = Figure(layout="constrained")
    grid_spec: Any = time_series(agent, env, figure, seed=seed)[0].get_gridspec()
    figure.set_size_inches(_get_figure_size(grid_spec.get_height_ratios()))
    return figure


def _get_figure_size(height_ratios: list[float]) -> style.Size:
    return 9.0, 0.95 * sum(height_ratios) + 0.8


def _make_feature_series(
    agent: BasePolicy,
    encoded: EncodedObservations,
    observation: Any,
    features: Sequence[Feature] | None,
    names: NameSpec | None,
) -> list[Series]:
    decoder, labels = StateDecoder(agent), agent.task.names.with_names(names)
    if features is None:
        important = select_top_indices(compute_importance(decoder).sum(axis=0), MAX_FEATURE_PANELS)
        entries = [entry for entry in labels.get_display_order(observation) if entry in important]
    else:
        entries = [find_entry(feature, labels, decoder.indexer) for feature in features]
    states = decoder.decode(encoded)[:, entries]
    # Mark a value only if it is an outlier both within the episode and among the training states.
    all_states = np.vstack([states, decoder.visited_states[:, entries]])
    is_outlier = find_outliers(states) & find_outliers(all_states)[: len(states)]
    is_outlier &= ~decoder.is_categorical[entries]
    return [
        Series(str(labels.entries[entry]), values, style.BLUE, is_outlier=mask)
        for entry, values, mask in zip(entries, states.T, is_outlier.T, strict=True)
    ]


def _make_action_series(
    agent: BasePolicy, actions: np.ndarray, names: Sequence[str] | None
) -> list[Series]:
    """Return one series of action indices if the actions have names, else one per dimension."""
    labels, count = agent.task.names, agent.actions.count
    is_named = len(labels.action_names) == count > 1
    is_named |= len(names or ()) == count > len(labels.actions)
    if is_named or isinstance(agent.task.action_space, gym.spaces.Discrete):
        names = resolve_names("actions", names, get_action_names(agent))
        ticks = np.linspace(0, len(names) - 1, min(len(names), MAX_ACTION_TICKS)).round()
        tick_labels = {tick: names[tick] for tick in ticks.astype(int)}
        return [Series("action", agent.actions.encode(actions), style.ORANGE, tick_labels)]
    names = resolve_names("dimensions of the action", names, list(map(str, labels.actions)))
    dimensions = zip(names, actions.reshape(len(actions), -1).T.astype(float), strict=True)
    return [Series(name, values, style.ORANGE) for name, values in dimensions][:MAX_ACTION_PANELS]


def _draw_series(ax: Axes, series: Series, step_count: int) -> None:
    values, is_integer = series.values, (series.values == series.values.round()).all()
    if series.is_outlier.any():  # mark each outlier on the top or bottom edge of the panel
        values = np.where(series.is_outlier, np.nan, values)
        is_high = series.values[series.is_outlier] > np.nanmedian(values)
        kwargs: dict[str, Any] = {"clip_on": False, "transform": ax.get_xaxis_transform()}
        ax.plot(np.flatnonzero(series.is_outlier), is_high, "x", color=style.RED, **kwargs)
    is_per_transition = len(values) == step_count
    draw_style = "steps-post" if is_per_transition or is_integer else "default"
    line = np.append(values, values[-1]) if is_per_transition else values
    ax.plot(line, drawstyle=draw_style, color=series.colour, lw=1.2)
    if series.tick_labels:
        ax.set_yticks(list(series.tick_labels), map(style.escape_text, series.tick_labels.values()))
        ax.set_ylim(-0.4, max(series.tick_labels) + 0.4)
    else:
        min_ticks = 1 + (np.nanmax(values) > np.nanmin(values))
        locator = MaxNLocator(4, steps=[1, 2, 5, 10], integer=is_integer, min_n_ticks=min_ticks)
        ax.yaxis.set_major_locator(locator)
    style.label_axes(ax, "", y_label=fill(series.name, width=16))
    ax.yaxis.label.set(rotation=0, ha="right", va="center")
    ax.yaxis.labelpad = 8
    ax.grid(color=style.LIGHT_GREY)
