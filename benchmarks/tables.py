"""Results as Markdown, ready for docs/benchmarks.md."""

from collections.abc import Iterable, Sequence
from typing import Any


def print_table(headings: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    print("\n|", " | ".join(headings), "|\n" + "|---" * len(headings) + "|")
    for row in rows:
        print("|", " | ".join(map(_format_cell, row)), "|", flush=True)


def _format_cell(value: Any) -> str:
    if not isinstance(value, float):
        return str(value)
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
