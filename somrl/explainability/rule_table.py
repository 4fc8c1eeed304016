"""A distilled policy as a table of plain text."""

from itertools import zip_longest
from textwrap import TextWrapper, wrap

import numpy as np

from somrl.common.settings import Count, validate_value
from somrl.explainability.linear_rule import NO_BREAK_SPACE
from somrl.explainability.permutation_importance import select_top_indices
from somrl.explainability.policy_summary import PolicySummary, format_agreement, format_share
from somrl.explainability.protocol import ExplainablePolicy

TABLE_WIDTH, PROTOTYPE_WIDTH, RULE_WIDTH = 120, 38, 60  # characters


def format_rule_table(policy: ExplainablePolicy, max_features: int = 8, max_units: int = 16) -> str:
    """Return each unit's share of the visits, prototype and rule, and how well that rule matches.

    Args:
        policy: A policy from `distil_policy`.
        max_features: The most features in a unit's prototype and rule.
        max_units: The most units to list. The least visited are omitted.
    """
    max_units = validate_value("max_units", max_units, Count)
    summary = PolicySummary(policy, max_features)
    shares = np.array([unit.share for unit in summary.units])
    indices = sorted(select_top_indices(shares, max_units))
    rows: list[tuple[str, ...]] = [("unit", "visits", "match", "prototype", "rule")]
    for index in indices:
        rows += zip_longest(*_format_cells(summary, index), fillvalue="")
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows]
    notes = f"The unit with the nearest prototype applies its rule. {summary.format_notes()}"
    if omitted_count := len(shares) - len(indices):
        omitted_share = format_share(np.delete(shares, indices).sum())
        notes += f" Not listed: {omitted_count} of the units, with {omitted_share} of the visits."
    return "\n".join([*lines, "", *wrap(notes, TABLE_WIDTH)]).replace(NO_BREAK_SPACE, " ")


def _format_cells(summary: PolicySummary, index: int) -> list[list[str]]:
    """Return the lines of each cell in a unit's row."""
    unit, labels = summary.units[index], summary.labels.features
    values = [labels[i].format_value(summary.format_prototype(index, i)) for i in unit.features]
    prototype = ", ".join(value.replace(" ", NO_BREAK_SPACE) for value in values)
    wrapper = TextWrapper(PROTOTYPE_WIDTH, break_long_words=False, break_on_hyphens=False)
    prototype_lines = wrapper.wrap(prototype)
    wrapper.width, wrapper.subsequent_indent = RULE_WIDTH, "    "
    lines = [f"{name} {text}".strip() for _, name, text in summary.format_rule(index)]
    return [
        [str(index)],
        [format_share(unit.share)],
        [format_agreement(unit.agreement) if len(unit.states) else "-"],
        prototype_lines,
        [part for line in lines for part in wrapper.wrap(line)],
    ]
