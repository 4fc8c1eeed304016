"""Result tables as text cells, and their display in a terminal."""

from collections.abc import Callable, Collection
from math import inf
from typing import Any

from rich import box
from rich.table import Table
from rich.text import Text

from somrl.experiments.comparison.results import Comparison, Row


def format_number(value: float) -> str:
    """Format without an exponent, and with fewer decimals for a larger value."""
    decimals = sum(abs(value) < limit for limit in (10, 1000))
    return "unsolved" if value == inf else f"{value:,.{decimals}f}"


def _format_count(value: float) -> str:
    return "unsolved" if value == inf else f"{value:,.0f}"


def _format_estimate(row: Row, name: str = "iqm") -> str:
    if row[f"{name}_low"] is None:
        return format_number(row[name])
    return "{} [{}, {}]".format(*(format_number(row[name + end]) for end in ("", "_low", "_high")))


# The heading and the formatter of each key of a summary row.
COLUMNS: dict[str, tuple[str, Callable[[Row], str]]] = {
    "contender": ("Contender", "{contender}".format_map),
    "tuning": ("Settings", "{tuning}".format_map),
    "iqm": ("Final return, IQM [95%]", _format_estimate),
    "median": ("Median", lambda row: format_number(row["median"])),
    "success_rate": ("Success", "{success_rate:.1%}".format_map),
    "collision_rate": ("Collisions", "{collision_rate:.1%}".format_map),
    "spl": ("SPL", "{spl:.3f}".format_map),
    "solved": ("Solved", "{solved}/{seeds}".format_map),
    "at_mark": ("Ends at mark", "{at_mark}/{seeds}".format_map),
    "steps_to_solve": ("Steps to solve", lambda row: _format_count(row["steps_to_solve"])),
    "seconds_to_solve": ("Seconds to solve", lambda row: format_number(row["seconds_to_solve"])),
    "speedup": ("Speed-up", lambda row: f"{format_number(row['speedup'])}x"),
    "speedup_at_least": ("At least", lambda row: f"{format_number(row['speedup_at_least'])}x"),
    "steps": ("Steps taken", lambda row: _format_count(row["steps"])),
    "steps_per_second": ("Steps per second", lambda row: _format_count(row["steps_per_second"])),
    "failed": ("Failed", "{failed}/{seeds}".format_map),
}
METRIC_HEADINGS = {
    "iqm": "IQM [95%]",
    "median": "Median",
    "mean": "Mean",
    "optimality_gap": "Optimality gap",
}


def format_summary(rows: list[Row], excluded: Collection[str] = ()) -> list[list[str]]:
    """Return the headings and then each row's cells. Empty and `excluded` columns are omitted."""
    omitted = {*excluded, *(key for key in COLUMNS if all(row[key] is None for row in rows))}
    omitted |= set() if any(row["failed"] for row in rows) else {"failed"}
    keys = [key for key in COLUMNS if key not in omitted]
    cells = [["-" if row[key] is None else COLUMNS[key][1](row) for key in keys] for row in rows]
    return [[COLUMNS[key][0] for key in keys], *cells]


def format_aggregate(rows: list[Row]) -> list[list[str]]:
    """Return the headings and then each row's cells."""
    cells = [
        [row["contender"], *(_format_estimate(row, key) for key in METRIC_HEADINGS)] for row in rows
    ]
    return [["Contender", *METRIC_HEADINGS.values()], *cells]


def select_rows(rows: list[Row], environment: str) -> list[Row]:
    return [row for row in rows if row["environment"] == environment]


def terminal_tables(comparison: Comparison) -> list[Table]:
    """Return a Rich table for each environment, and one for the aggregate if there is one."""
    tables = []
    for name in comparison.environments:
        rows = select_rows(comparison.summary, name)
        threshold, fastest = rows[0]["mark"], rows[0]["fastest_baseline"]
        title = name if threshold is None else f"{name}, solved at {threshold:g}"
        title += f"; the fastest baseline is {fastest}" if fastest else ""
        tables.append(_make_table(title, *format_summary(rows)))
    if comparison.aggregate:
        title = f"Normalised scores over {len(comparison.scales)} environments"
        tables.append(_make_table(title, *format_aggregate(comparison.aggregate)))
    return tables


def _make_table(title: str, headings: list[str], *rows: list[str]) -> Table:
    style: dict[str, Any] = {"box": box.SIMPLE_HEAD, "padding": (0, 1, 0, 0)}
    table = Table(title=Text(title, "bold"), title_justify="left", **style)
    for column, heading in enumerate(headings):
        width = max(len(word) for word in [*heading.split(), *(row[column] for row in rows)])
        table.add_column(Text(heading), justify="right" if column else "left", width=width)
    for row in rows:
        table.add_row(*map(Text, row))
    return table
