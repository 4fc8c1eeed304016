"""Writes result tables as CSV and LaTeX files."""

import csv
import io
import unicodedata
from pathlib import Path

from somrl.common.atomic_files import write_atomically
from somrl.experiments.comparison.results import Comparison, Row
from somrl.experiments.reporting.latex import format_tabular
from somrl.experiments.tables import format_aggregate, format_summary

NON_LATEX_COLUMNS = {"median", "at_mark", "speedup_at_least", "steps", "steps_per_second"}


def write_tables(comparison: Comparison) -> None:
    directory = comparison.folder
    for name in "summary", "runs", "curves", "improvements":
        write_csv(directory / f"{name}.csv", getattr(comparison, name))
    headings, *rows = format_summary(comparison.summary, NON_LATEX_COLUMNS)
    groups: dict[str, list[list[str]]] = {}
    for row, cells in zip(comparison.summary, rows, strict=True):
        groups.setdefault(row["environment"], []).append(cells)
    write_atomically(directory / "summary.tex", format_tabular(headings, groups))
    for name in "aggregate.csv", "profiles.csv", "aggregate.tex":  # of an earlier experiment
        (directory / name).unlink(missing_ok=True)
    if comparison.aggregate:
        write_csv(directory / "aggregate.csv", comparison.aggregate)
        write_csv(directory / "profiles.csv", comparison.profiles)
        headings, *rows = format_aggregate(comparison.aggregate)
        write_atomically(directory / "aggregate.tex", format_tabular(headings, {"": rows}))


def write_csv(path: Path, rows: list[Row], encoding: str = "utf-8") -> None:
    """Write `rows` under a header of their keys, with spreadsheet formulas escaped."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerows(map(_escape_formula, row) for row in rows[:1])
    writer.writerows(map(_escape_formula, row.values()) for row in rows)
    write_atomically(path, text.getvalue().encode(encoding))


def _escape_formula(value: object) -> object:
    """Spreadsheets also evaluate a formula after blanks, or one in full-width characters."""
    if not isinstance(value, str):
        return value
    visible = (c for c in unicodedata.normalize("NFKC", value) if c.isprintable() and c != " ")
    is_formula = next(visible, " ") in "=+-@" or value.startswith(("\t", "\r", "\n"))
    return f"'{value}" if is_formula else value
