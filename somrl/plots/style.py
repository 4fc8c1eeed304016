"""Colours, figure layout and labelling shared by all plots. Palettes are colour-blind safe."""

from collections.abc import Sequence
from math import ceil
from typing import Any

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.cm import ScalarMappable
from matplotlib.colorbar import Colorbar
from matplotlib.colors import Colormap
from matplotlib.figure import Figure
from matplotlib.ticker import ScalarFormatter
lazy from matplotlib import pyplot  # importing pyplot selects the user's backend

type Size = tuple[float, float]  # width and height in inches

# The Okabe-Ito palette.
PALETTE = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442", "#222222"]
BLUE, ORANGE, GREEN, PINK, _, RED = PALETTE[:6]
TEXT_COLOUR, GREY, LIGHT_GREY = "#2b303a", "#9aa3ad", "#e9ebee"
PANEL_SIZE = (5.4, 4.2)
PANEL_MARGINS = (0.9, 0.6, 0.15, 0.45)  # inches: left, bottom, right, top
LEGEND_GAP = 0.1  # inches between a panel and its legend or colour bar


def ensure_axes(ax: Axes | None, size: Size = PANEL_SIZE) -> Axes:
    """Return `ax`, or if it is None the axes of a new pyplot figure."""
    return make_pyplot_figure(size).add_subplot() if ax is None else ax


def make_pyplot_figure(size: Size) -> Figure:
    return pyplot.figure(figsize=size, layout="constrained")


def make_figure(rows: int = 1, columns: int = 1, panel_size: Size = PANEL_SIZE) -> Figure:
    """Return a figure of subplots without using pyplot, so it needs no display and no closing."""
    figure = Figure((panel_size[0] * columns, panel_size[1] * rows), layout="constrained")
    figure.subplots(rows, columns)
    return figure


def make_fixed_layout_figure(panel_count: int, columns: int, panel_size: Size) -> Figure:
    """Like `make_figure`, but with fixed margins: a layout engine doubles the rendering time.

    Call `fit_legends` after drawing.
    """
    rows = ceil(panel_count / columns)
    figure = Figure((panel_size[0] * columns, panel_size[1] * rows), layout="none")  # type: ignore[arg-type]
    left, bottom, right, top = np.divide(PANEL_MARGINS, panel_size * 2)
    for row, column in (divmod(index, columns) for index in range(panel_count)):
        box = column + left, rows - 1 - row + bottom, 1 - left - right, 1 - bottom - top
        figure.add_axes(tuple(np.divide(box, [columns, rows] * 2)))
    return figure


def fit_legends(figure: Figure) -> Figure:
    """Widen a fixed-layout figure and move its panels apart to fit legends and colour bars."""
    renderer, old_width = FigureCanvasAgg(figure).get_renderer(), figure.get_figwidth()
    positions = [ax.get_position(original=True).bounds for ax in figure.axes]
    padding: dict[float, float] = {}  # inches to the right of each column, by its left edge
    for ax, (left, *_) in zip(figure.axes, positions, strict=True):
        boxes = [item.get_tightbbox(renderer) for item in (ax.get_legend(), *ax.child_axes) if item]
        required = max((box.width / figure.dpi + LEGEND_GAP for box in boxes if box), default=0)
        padding[left] = max(padding.get(left, 0), required)
    figure.set_figwidth(new_width := old_width + sum(padding.values()))
    for ax, (left, bottom, width, height) in zip(figure.axes, positions, strict=True):
        start = left * old_width + sum(inches for edge, inches in padding.items() if edge < left)
        ax.set_position((start / new_width, bottom, width * old_width / new_width, height))
    return figure


def escape_text(text: str) -> str:
    """Escape `text` so that matplotlib does not parse it as mathtext."""
    return text.replace("$", r"\$")


def label_axes(
    ax: Axes, title: str, x_label: str | None = None, y_label: str | None = None
) -> Axes:
    """Set the title and any axis labels that are given, and apply the shared style."""
    ax.set_title(escape_text(title), loc="left", fontsize=11, color=TEXT_COLOUR)
    ax.set_xlabel(ax.get_xlabel() if x_label is None else escape_text(x_label), color=TEXT_COLOUR)
    ax.set_ylabel(ax.get_ylabel() if y_label is None else escape_text(y_label), color=TEXT_COLOUR)
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[:].set_color(GREY)
    ax.tick_params(color=GREY, labelcolor=TEXT_COLOUR, labelsize=9)
    _disable_tick_offsets(ax)
    return ax


def _disable_tick_offsets(ax: Axes) -> None:
    """Show 101325 in full, not as 5 with an offset of +1.0132e5."""
    for formatter in ax.xaxis.get_major_formatter(), ax.yaxis.get_major_formatter():
        if isinstance(formatter, ScalarFormatter):
            formatter.set_useOffset(False)


def get_colour_map(name: str) -> Colormap:
    """Return a matplotlib colour map that shows NaN in light grey."""
    return matplotlib.colormaps[name].with_extremes(bad=LIGHT_GREY)


def add_colour_bar(ax: Axes, mappable: ScalarMappable, label: str) -> Colorbar:
    bar = ax.figure.colorbar(mappable, ax.inset_axes((1.03, 0, 0.04, 1)), label=escape_text(label))
    _disable_tick_offsets(bar.ax)
    bar.ax.spines[:].set_visible(False)
    bar.ax.tick_params(color=GREY, labelsize=9)
    return bar


def add_legend(ax: Axes, handles: Sequence[Artist], labels: Sequence[str], title: str = "") -> None:
    """Add a legend to the right of `ax`."""
    position: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1), "alignment": "left"}
    labels = list(map(escape_text, labels))
    ax.legend(handles, labels, title=escape_text(title), frameon=False, fontsize=9, **position)


def add_legend_below(ax: Axes) -> None:
    position: dict[str, Any] = {"loc": "upper center", "bbox_to_anchor": (0.5, 0)}
    ax.legend(borderaxespad=3.3, ncols=2, frameon=False, **position)
