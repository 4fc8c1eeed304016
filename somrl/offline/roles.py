"""The meaning of a column's name."""

import re
from collections.abc import Mapping
from typing import Literal

from somrl.common.labels import Label

type Role = Literal[
    "observation", "action", "reward", "terminated", "truncated", "done", "episode", "ignored",
    "feature",
]  # fmt: skip

PATTERNS: dict[Role, str] = {
    "observation": r"observations?|obs|states?",
    "action": r"actions?(\d+|[ _.\[].*)?",
    "reward": r"rewards?",
    "terminated": r"terminateds?|terminations?|terminals?",
    "truncated": r"truncateds?|truncations?|timeouts?",
    "done": r"dones?",
    "episode": r"episodes?([ _]?id)?",
    "ignored": r"next[ _](observations?|obs|states?)|infos?",
}


def find_role(name: str) -> Role:
    """Return the role of a column, whatever its letter case and unit."""
    name = Label.parse(name).name.casefold()
    return next((role for role, text in PATTERNS.items() if re.fullmatch(text, name)), "feature")


def is_heading_row(cells: list[str], rename: Mapping[str, str]) -> bool:
    """Return whether `cells` name several columns, and one is the action's or the reward's."""
    roles = {find_role(rename.get(cell, cell)) for cell in cells}
    return sum(map(bool, cells)) > 1 and bool(roles & {"action", "reward"})
