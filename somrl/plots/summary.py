"""The learning curve and the policy figure that are saved at the end of training."""

import os
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

from somrl.agents import BasePolicy
from somrl.common.atomic_files import open_atomically
from somrl.plots import style
from somrl.plots.learning_curves import draw_curve
from somrl.plots.map_adapter import Feature, has_lattice
from somrl.plots.state_slice import iter_slices
from somrl.plots.value_policy import draw_policy, draw_value, make_action_view, make_unit_view
from somrl.training.greedy_returns import read_greedy_returns
from somrl.training.monitor import read_monitor

MAX_ACTION_DIMENSIONS = 7
# No dates, so that files are reproducible. In vector formats, `dpi` is for rasterised artists.
SAVE_OPTIONS: dict[str, dict[str, Any]] = {
    "png": {"dpi": 110, "pil_kwargs": {"compress_level": 3}},
    "svg": {"dpi": 200, "metadata": {"Date": None}},
    "pdf": {"dpi": 200, "metadata": {"CreationDate": None}},
}
SAVE_RC_PARAMS: dict[Any, Any] = {
    "pdf.fonttype": 42,  # publishers reject Type 3 fonts, which are matplotlib's default
    "svg.hashsalt": "somrl",
    "text.hinting": "no_hinting",  # hinting takes a tenth of the rendering time
}


def save_summary(
    agent: BasePolicy,
    monitor_path: str | os.PathLike,
    output_directory: str | os.PathLike,
    suffix: str = "png",
) -> list[Path]:
    """Write `learning_curve.SUFFIX` and `policy.SUFFIX`, and return their paths."""
    curve_path = Path(output_directory, f"learning_curve.{suffix}")
    save_figure(make_curve_figure(Path(monitor_path)), curve_path)
    return [curve_path, save_figure(make_policy_figure(agent), curve_path.with_stem("policy"))]


def make_curve_figure(monitor_path: Path) -> Figure:
    """Return the learning curve, which is empty if the monitor file does not exist."""
    figure = style.make_fixed_layout_figure(1, 1, (7.2, 4.2))
    episodes = read_monitor(monitor_path) if monitor_path.exists() else np.empty((0, 2))
    draw_curve(episodes, read_greedy_returns(monitor_path.parent), figure.axes[0])
    return figure


def make_policy_figure(
    agent: BasePolicy, map_index: int | None = None, features: Sequence[Feature] | None = None
) -> Figure:
    """Return actions beside values: one row on the lattice or table, and one over two features.

    One map of a stack says little about the policy, so it is drawn only if `map_index` is given.
    Each further dimension of an actor's action gets a panel over its own most important features.
    """
    slice_views = []
    if agent.task.indexer or len(agent.task.names.entries) > 1:
        count = min(agent.actions.dimension_count, MAX_ACTION_DIMENSIONS)
        slices = islice(iter_slices(agent, features), count)
        slice_views = [make_action_view(agent, item, index) for index, item in enumerate(slices)]
    row_views, extra_views = slice_views[:1], slice_views[1:]
    shows_map = has_lattice(agent) and (agent.task.map_count == 1 or map_index is not None)
    if shows_map or not row_views:
        row_views.insert(0, make_unit_view(agent, map_index or 0))
    figure = style.make_fixed_layout_figure(2 * len(row_views) + len(extra_views), 2, (4.6, 4.3))
    panels = iter(figure.axes)
    for view in row_views:
        draw_policy(view, next(panels))
        draw_value(view, next(panels))
    for dimension, view in enumerate(extra_views, 1):
        draw_policy(view, next(panels), dimension=dimension)
    return style.fit_legends(figure)


def save_figure(figure: Figure, path: Path) -> Path:
    """Save `figure` atomically, in the format given by the suffix of `path`."""
    suffix = path.suffix[1:].lower()
    with rc_context(SAVE_RC_PARAMS), open_atomically(path) as file:
        figure.savefig(file, format=suffix, **SAVE_OPTIONS[suffix])
    return path
