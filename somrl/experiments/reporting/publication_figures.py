"""The charts at the width of a paper's column, as PDF and SVG."""

from collections.abc import Iterator
from itertools import product
from math import ceil
from textwrap import fill
from typing import Any

from matplotlib.figure import Figure
from matplotlib.text import Text

from somrl.experiments.comparison.results import Comparison
from somrl.experiments.comparison.store import slugify
from somrl.experiments.reporting import charts
from somrl.plots.summary import save_figure

COLUMN_INCHES = 3.25
FONT_SIZE = 8
SUFFIXES = "pdf", "svg"
NAME_PATTERNS = "*-seconds", "*-steps", "*-final", "aggregate", "profiles"
MAX_LABEL_LENGTH = 20  # two longer labels do not fit side by side


def write_figures(comparison: Comparison, styles: charts.Styles) -> None:
    """Replace the charts in `figures/`."""
    directory = comparison.folder / "figures"
    for pattern, suffix in product(NAME_PATTERNS, SUFFIXES):
        for path in list(directory.glob(f"{pattern}.{suffix}")):
            path.unlink()
    for name, figure in iter_figures(comparison, styles):
        for suffix in SUFFIXES:
            save_figure(figure, directory / f"{name}.{suffix}")
            figure.set_layout_engine("none")  # the first save has computed the layout


def iter_figures(comparison: Comparison, styles: charts.Styles) -> Iterator[tuple[str, Figure]]:
    """Yield the file stem and the figure of each chart."""
    for name, chart in charts.iter_aggregate_charts(comparison, styles):
        yield name, _make_column_figure(chart)
    for environment, group in comparison.environments.items():
        for name, chart in charts.iter_environment_charts(group, styles):
            yield f"{slugify(environment)}-{name}", _make_column_figure(chart)


def _make_column_figure(chart: charts.Chart) -> Figure:
    figure = Figure(layout="constrained")
    ax = chart.draw(figure.add_subplot())
    ax.set_title("", loc="left")  # the paper's caption replaces it
    ax.tick_params(labelsize=FONT_SIZE)
    if chart.has_legend:
        lines, labels = charts.get_legend_items(ax)
        columns = 1 if max(map(len, labels), default=0) > MAX_LABEL_LENGTH else 2
        loc: Any = "outside lower center"
        figure.legend(lines, labels, loc=loc, ncols=columns, frameon=False, fontsize=FONT_SIZE)
        height = 2.1 + 0.17 * ceil(len(labels) / columns)
    else:
        labels = [text.get_text() for text in ax.get_yticklabels()]
        ax.set_yticks(ax.get_yticks(), [fill(label, MAX_LABEL_LENGTH) for label in labels])
        ax.locator_params(axis="x", nbins=4)
        row_height = 0.3 if max(map(len, labels)) > MAX_LABEL_LENGTH else 0.22
        height = 0.7 + row_height * chart.contender_count
    for text in figure.findobj(Text):
        text.set_fontsize(FONT_SIZE)
    figure.set_size_inches(COLUMN_INCHES, height)
    return figure
