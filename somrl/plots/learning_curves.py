"""Episode returns against training steps."""

import os
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter

from somrl.plots import style
from somrl.training.greedy_returns import GreedyReturns, read_greedy_returns
from somrl.training.monitor import read_monitor

MAX_POINTS = 3000


def learning_curve(log: str | os.PathLike, ax: Axes | None = None) -> Axes:
    """Plot the return of each training episode and their moving average.

    The greedy evaluations of `somrl train` are added, if `greedy_returns.csv` is beside the log.

    Args:
        log: A `monitor.csv` file, or the directory that contains one.
        ax: Axes to draw on. By default, those of a new figure.

    Returns:
        The axes.

    Raises:
        FileNotFoundError: If the file does not exist.
        ValueError: If it is not a monitor log, or `greedy_returns.csv` is corrupt.
    """
    directory = Path(log) if Path(log).is_dir() else Path(log).parent
    return draw_curve(read_monitor(log), read_greedy_returns(directory), ax)


def draw_curve(episodes: np.ndarray, greedy_returns: GreedyReturns, ax: Axes | None) -> Axes:
    """Draw an (episodes, 2) array of training returns and lengths, and the greedy evaluations."""
    ax = style.ensure_axes(ax)
    y_label = "return" if greedy_returns else "return, while exploring"
    style.label_axes(ax, "Learning curve", "steps", y_label)
    if not (len(episodes) or greedy_returns):
        ax.text(0.5, 0.5, "No episode has ended", ha="center", color=style.TEXT_COLOUR)
        ax.set(xticks=[], yticks=[])
        return ax
    if len(episodes):
        _draw_episodes(episodes, ax)
    if greedy_returns:
        _draw_evaluations(greedy_returns, ax)
    ax.legend(
        loc="lower right", bbox_to_anchor=(1, 1), ncols=3, frameon=False, borderaxespad=0,
        columnspacing=1, handlelength=1, handletextpad=0.4,
    )  # fmt: skip
    ax.xaxis.set_major_formatter(EngFormatter(sep=""))
    ax.set_xlim(left=0)
    ax.grid(axis="y", color=style.LIGHT_GREY)
    return ax


def _draw_episodes(episodes: np.ndarray, ax: Axes) -> None:
    returns, steps = episodes[:, 0], episodes[:, 1].cumsum()
    window, totals = 1 + len(returns) // 20, np.append(0, returns.cumsum())
    ends = np.arange(1, len(returns) + 1)
    starts = np.maximum(ends - window, 0)
    means = (totals[ends] - totals[starts]) / (ends - starts)
    shown = slice(None, None, 1 + len(returns) // MAX_POINTS)
    ax.plot(steps[shown], returns[shown], ".", color=style.GREY, ms=4, mew=0, label="episode")
    ax.plot(steps[shown], means[shown], color=style.BLUE, lw=2, label=f"mean of the last {window}")


def _draw_evaluations(greedy_returns: GreedyReturns, ax: Axes) -> None:
    """Draw each evaluation's mean, with a bar of two standard errors on each side."""
    means = [returns.mean() for returns in greedy_returns.values()]
    errors = [2 * item.std() / max(len(item) - 1, 1) ** 0.5 for item in greedy_returns.values()]
    steps = list(greedy_returns)
    ax.errorbar(steps, means, errors, fmt="o-", color=style.RED, ms=5, zorder=3, label="greedy")
