"""The report: one HTML page with embedded figures and styles, and no scripts."""

import io
from base64 import b64encode
from collections import defaultdict
from collections.abc import Iterator
from importlib.resources import files
from typing import Any

import jinja2
from matplotlib.figure import Figure

from somrl.common.atomic_files import write_atomically
from somrl.experiments import tables
from somrl.experiments.comparison.results import Comparison, EntryResults, Row
from somrl.experiments.reporting import charts
from somrl.experiments.reporting.publication_figures import write_figures

MAX_LIST_LENGTH = 8  # longer lists in the settings are abridged


def write_report(comparison: Comparison, command: str | None) -> None:
    """Write `report.html`, the overview `curves.png`, and the publication figures."""
    styles = charts.assign_styles(comparison.scores)
    overview = charts.make_overview_figure(comparison.environments, styles)
    write_atomically(comparison.folder / "curves.png", _render_png(overview))
    write_figures(comparison, styles)
    template = files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    jinja = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    jinja.policies["json.dumps_kwargs"] = {}
    jinja.filters["abridge_lists"] = _abridge_lists
    page = jinja.from_string(template).render(
        title=comparison.experiment.title or ", ".join(comparison.environments),
        comparison=comparison,
        styles=styles,
        sections=[_build_section(comparison, name, styles) for name in comparison.environments],
        aggregate_cells=tables.format_aggregate(comparison.aggregate),
        aggregate_charts=_embed_charts(charts.iter_aggregate_charts(comparison, styles)),
        command=command or "somrl compare experiment.json",
        versions=_collect_versions(comparison),
    )
    write_atomically(comparison.folder / "report.html", page)


def _build_section(comparison: Comparison, name: str, styles: charts.Styles) -> dict[str, Any]:
    group, rows = comparison.environments[name], tables.select_rows(comparison.summary, name)
    labels = [scores.entry.contender for scores in group]
    matrix: dict[str, dict[str, Row]] = {label: {} for label in labels}
    for row in tables.select_rows(comparison.improvements, name):
        if row["probability"] is not None:
            matrix[row["contender"]][row["over"]] = row
    return {
        "name": name,
        "evaluation": group[0].entry.evaluation,
        "group": group,
        "cells": tables.format_summary(rows),
        "fastest": rows[0]["fastest_baseline"],
        "time_limit": max(scores.entry.evaluation.seconds or 0 for scores in group),
        "charts": _embed_charts(charts.iter_environment_charts(group, styles)),
        "improvements": {label: row for label, row in matrix.items() if row},
        "columns": [label for label in labels if any(label in row for row in matrix.values())],
        "maps": [maps for scores in group if (maps := _embed_maps(comparison, scores))],
    }


def _embed_maps(comparison: Comparison, scores: EntryResults) -> dict[str, Any] | None:
    for result in scores.finished:
        if "pictures" in result or "picture_error" in result:
            directory = comparison.store.get_run_directory(**scores.labels, seed=result["seed"])
            paths = [path for name in result.get("pictures", []) for path in directory.glob(name)]
            images = {path.stem: _encode_data_url(path.read_bytes()) for path in paths}
            return {**result, **scores.labels, "images": images}
    return None


def _collect_versions(comparison: Comparison) -> dict[str, list[str]]:
    """List every version that any run used: stored runs may be older than new ones."""
    versions = defaultdict(set)
    for scores in comparison.scores:
        for result in scores.finished:
            for name, version in result["versions"].items():
                versions[name].add(version)
    return {name: sorted(values) for name, values in versions.items()}


def _abridge_lists(value: Any) -> Any:
    """Shorten long lists, such as of map files. `experiment.json` has them in full."""
    if isinstance(value, dict):
        return {name: _abridge_lists(item) for name, item in value.items()}
    if isinstance(value, list) and len(value) > MAX_LIST_LENGTH:
        return [*value[:3], f"... and {len(value) - 3} more"]
    return value


def _embed_charts(named_charts: Iterator[tuple[str, charts.Chart]]) -> dict[str, str]:
    figures = ((chart.description, charts.make_screen_figure(chart)) for _, chart in named_charts)
    return {description: _encode_data_url(_render_png(figure)) for description, figure in figures}


def _render_png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=150)
    return buffer.getvalue()


def _encode_data_url(png: bytes) -> str:
    return f"data:image/png;base64,{b64encode(png).decode()}"
