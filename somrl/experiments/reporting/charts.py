"""Charts that compare contenders: learning curves, final returns and aggregate scores."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle, groupby, islice, product, zip_longest
from math import inf
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, FuncFormatter, LogLocator, NullFormatter

from somrl.experiments.comparison.results import Comparison, EntryResults, Row
from somrl.experiments.statistics import Estimate, estimate, iqm
from somrl.experiments.tables import format_number
from somrl.plots.style import (
    GREY,
    LIGHT_GREY,
    PALETTE,
    TEXT_COLOUR,
    escape_text,
    label_axes,
    make_figure,
)

type Styles = dict[str, dict[str, Any]]  # each contender's Matplotlib line properties
type Group = list[EntryResults]  # the contenders on one environment

COLOURS = [colour for colour in PALETTE if colour != "#f0e442"]  # yellow is too faint on white
X_LABELS = {"seconds": "Training seconds", "steps": "Environment steps"}
THRESHOLD_STYLE: dict[str, Any] = {"color": GREY, "linewidth": 1, "dashes": (4, 3), "zorder": 1}
MAX_ENVIRONMENTS = 12  # in the overview
MAX_CONTENDERS = 28  # in one chart
# The overview's legend shows the first of these columns that has a value.
LEGEND_METRICS: dict[str, tuple[str, Callable[[float], str]]] = {
    "seconds_to_solve": ("Median time to solve", lambda s: format_number(s) + " s" * bool(s < inf)),
    "success_rate": ("Final success rate", "{:.0%}".format),
    "iqm": ("Final return", format_number),
}


class Chart(NamedTuple):
    """A chart that can be drawn at any size. With no legend, the y axis names the contenders."""

    description: str
    draw: Callable[[Axes], Axes]
    contender_count: int
    has_legend: bool = False


def assign_styles(results: list[EntryResults]) -> Styles:
    """Give each contender a line style, which is the same on every environment."""
    pairs = product(["-", "--", "-.", ":"], COLOURS)
    styles = ({"linestyle": line, "color": colour} for line, colour in pairs)
    return dict(zip(dict.fromkeys(scores.entry.contender for scores in results), cycle(styles)))


def plot_curves(group: Group, styles: Styles, ax: Axes, *, x_key: str) -> Axes:
    """Plot the checks' interquartile mean and its interval against "steps" or "seconds".

    A dot on the reward threshold shows the median time to solve.
    """
    x_ends, threshold = [], group[0].entry.evaluation.solved
    for index, scores in enumerate(group[:MAX_CONTENDERS]):
        name, zorder = scores.entry.contender, 3 - index / MAX_CONTENDERS  # the first is on top
        style: dict[str, Any] = dict(styles[name], label=_shorten_label(name), zorder=zorder)
        if curve := scores.curve:
            x, colour = curve[x_key], style["color"]
            ax.plot(x, curve["iqm"], linewidth=1.8, marker="o" if len(x) == 1 else "", **style)
            ax.fill_between(x, curve["low"], curve["high"], color=colour, alpha=0.12, lw=0)
            x_ends.append(x[-1])
            solved_at = scores.summary[f"{x_key}_to_solve"] or inf
            if threshold is not None and solved_at < inf:
                ax.scatter(solved_at, threshold, 46, colour, edgecolors="white", zorder=zorder + 1)
        elif scores.returns and not scores.entry.learns:
            ax.axhline(iqm(scores.returns), linewidth=1.6, **style).set_linestyle(":")
    if is_log := x_key == "seconds" or max(x_ends, default=0) > 5 * min(x_ends, default=0):
        ax.set_xscale("log")
    _set_x_ticks(ax, x_key)
    if threshold is not None:
        ax.axhline(threshold, label="solved", **THRESHOLD_STYLE)
    ax.grid(color=LIGHT_GREY, linewidth=0.7)
    ax.set_axisbelow(True)
    x_label = X_LABELS[x_key] + (" (log scale)" if is_log else "")
    return label_axes(ax, f"Against {x_key}", x_label, "Greedy return")


def plot_final_returns(group: Group, styles: Styles, ax: Axes) -> Axes:
    """Plot each seed's final return, and their interquartile mean with its interval."""
    group = group[:MAX_CONTENDERS]
    for y, scores in enumerate(group):
        colour = styles[scores.entry.contender]["color"]
        ax.plot(scores.returns, np.full(len(scores.returns), y), "o", ms=4, color=colour)
        _draw_estimate(ax, y, estimate(iqm, scores.returns), colour)
    if (threshold := group[0].entry.evaluation.solved) is not None:
        ax.axvline(threshold, **THRESHOLD_STYLE)
    _label_rows(ax, [scores.entry.contender for scores in group])
    return label_axes(ax, "Final evaluation", "Greedy return: seeds and IQM", "")


def plot_aggregate(rows: list[Row], styles: Styles, ax: Axes) -> Axes:
    """Plot each contender's interquartile mean over all environments, and its interval."""
    rows = rows[:MAX_CONTENDERS]
    for y, row in enumerate(rows):
        score = Estimate(row["iqm"], row["iqm_low"], row["iqm_high"])
        _draw_estimate(ax, y, score, styles[row["contender"]]["color"])
    _label_rows(ax, [row["contender"] for row in rows])
    ax.grid(axis="x", color=LIGHT_GREY, linewidth=0.7)
    ax.set_axisbelow(True)
    return label_axes(ax, "Over all environments", "Normalised score, IQM", "")


def plot_profiles(rows: list[Row], styles: Styles, ax: Axes) -> Axes:
    """Plot the fraction of each contender's runs that score above a threshold, and its interval."""
    for name, profile in islice(groupby(rows, itemgetter("contender")), MAX_CONTENDERS):
        points = map(itemgetter("threshold", "share", "low", "high"), profile)
        x, fraction, low, high = zip(*points, strict=True)
        ax.plot(x, fraction, linewidth=1.8, label=_shorten_label(name), **styles[name])
        ax.fill_between(x, low, high, color=styles[name]["color"], alpha=0.12, lw=0)
    ax.set_ylim(-0.02, 1.02)
    ax.grid(color=LIGHT_GREY, linewidth=0.7)
    return label_axes(ax, "Performance profiles", "Normalised score", "Fraction of runs above it")


def iter_environment_charts(group: Group, styles: Styles) -> Iterator[tuple[str, Chart]]:
    """Yield the name and the chart of each figure of one environment."""
    count = min(len(group), MAX_CONTENDERS)
    for x_key in X_LABELS if _has_curves(group) else ():
        draw = partial(plot_curves, group, styles, x_key=x_key)
        yield x_key, Chart(f"Greedy return against {x_key}", draw, count, has_legend=True)
    draw = partial(plot_final_returns, group, styles)
    yield "final", Chart("Final return of each seed", draw, count)


def iter_aggregate_charts(comparison: Comparison, styles: Styles) -> Iterator[tuple[str, Chart]]:
    """Yield the name and the chart of each figure over all environments."""
    if count := min(len(comparison.aggregate), MAX_CONTENDERS):
        draw = partial(plot_aggregate, comparison.aggregate, styles)
        yield "aggregate", Chart("Normalised score of each contender", draw, count)
        draw = partial(plot_profiles, comparison.profiles, styles)
        yield "profiles", Chart("Performance profiles", draw, count, has_legend=True)


def make_screen_figure(chart: Chart) -> Figure:
    count = chart.contender_count
    height = 3.6 + 0.11 * count if chart.has_legend else 1.3 + 0.4 * count
    figure = make_figure(panel_size=(5.4, height))
    items = get_legend_items(chart.draw(figure.axes[0]))
    if chart.has_legend:
        figure.legend(*items, loc="outside lower center", ncols=2, frameon=False, fontsize=9)
    return figure


def make_overview_figure(environments: dict[str, Group], styles: Styles) -> Figure:
    """Draw a row for each environment: its curves or, if it had no checks, its final returns.

    The rows share the axis of seconds, and each legend shows one of `LEGEND_METRICS`.
    """
    rows = list(environments.items())[:MAX_ENVIRONMENTS]
    heights = [max(2.6, 0.9 + 0.22 * min(len(group), MAX_CONTENDERS)) for _, group in rows]
    figure = Figure((11, sum(heights)), layout="constrained")
    grid = figure.add_gridspec(len(rows), 2, height_ratios=heights, width_ratios=(3, 2))
    left = None
    for row, (name, group) in enumerate(rows):
        if not _has_curves(group):
            label_axes(plot_final_returns(group, styles, figure.add_subplot(grid[row, :])), name)
            continue
        draw = partial(plot_curves, group, styles)
        left = draw(figure.add_subplot(grid[row, 0], sharex=left), x_key="seconds")
        right = draw(figure.add_subplot(grid[row, 1], sharey=left), x_key="steps")
        left.set_title(_shorten_label(name, 60), loc="left", weight="bold", color=TEXT_COLOUR)
        label_axes(right, "", y_label="").tick_params(labelleft=False)
        _add_metric_legend(right, group)
    figure.align_ylabels()
    return figure


def get_legend_items(ax: Axes) -> tuple[list[Any], list[Any]]:
    """Return every line and label. By itself, Matplotlib skips labels that start with `_`."""
    return list(ax.lines), [line.get_label() for line in ax.lines]


def _add_metric_legend(ax: Axes, group: Group) -> None:
    rows = [
        scores.summary
        for scores in group[:MAX_CONTENDERS]
        if scores.curve or (scores.returns and not scores.entry.learns)  # it has a line
    ]
    key = next(key for key in LEGEND_METRICS if any(row[key] is not None for row in rows))
    title, format_value = LEGEND_METRICS[key]
    values = ["" if row[key] is None else f": {format_value(row[key])}" for row in rows]
    lines, labels = get_legend_items(ax)
    texts = [label + value for label, value in zip_longest(labels, values, fillvalue="")]
    position: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1), "alignment": "left"}
    ax.legend(lines, texts, title=title, frameon=False, fontsize=10, **position)


def _draw_estimate(ax: Axes, y: int, score: Estimate, colour: str) -> None:
    if score.low is not None and score.high is not None:
        ax.fill_between([score.low, score.high], y - 0.25, y + 0.25, color=colour, alpha=0.3, lw=0)
    if score.value is not None:
        ax.vlines(score.value, y - 0.32, y + 0.32, color=TEXT_COLOUR, linewidth=2)


def _label_rows(ax: Axes, labels: list[str]) -> None:
    ax.set_yticks(range(len(labels)), list(map(_shorten_label, labels)))
    ax.set_ylim(len(labels) - 0.4, -0.6)


def _set_x_ticks(ax: Axes, x_key: str) -> None:
    if ax.get_xscale() == "log":
        low, high = ax.get_xlim()
        if high < 3_000 * low:  # one label for each decade would be too few
            ax.xaxis.set_major_locator(LogLocator(subs=(1, 3) if high > 30 * low else (1, 2, 5)))
        ax.xaxis.set_minor_formatter(NullFormatter())
        ax.tick_params(which="minor", color=GREY)
    else:
        ax.locator_params(axis="x", nbins=6)
    seconds_formatter = FuncFormatter(lambda value, _: f"{value:g}")
    ax.xaxis.set_major_formatter(EngFormatter(sep="") if x_key == "steps" else seconds_formatter)


def _has_curves(group: Group) -> bool:
    return any(scores.curve for scores in group[:MAX_CONTENDERS])


def _shorten_label(label: str, max_length: int = 32) -> str:
    half = max_length // 2 - 2
    return escape_text(label if len(label) <= max_length else f"{label[:half]}...{label[-half:]}")
