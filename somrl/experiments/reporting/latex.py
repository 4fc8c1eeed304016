"""Formats rows of text cells as a LaTeX booktabs table."""

import re
from collections.abc import Mapping

from somrl.common.formatting import collapse_whitespace

ESCAPES = {character: "\\" + character for character in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",
}


def escape_latex(text: str) -> str:
    """Escape `text`, and add braces so that a leading `[` or `*` cannot modify a line break."""
    text = collapse_whitespace("".join(c if c.isprintable() else " " for c in text))
    return "{" + re.sub("-(?=-)", "-{}", text.translate(str.maketrans(ESCAPES))) + "}"


def format_tabular(headings: list[str], groups: Mapping[str, list[list[str]]]) -> str:
    """Format a table. `groups` maps an optional title to rows that start with a label."""
    lines = [r"% Needs \usepackage{booktabs}", rf"\begin{{tabular}}{{l{'r' * len(headings[1:])}}}"]
    lines += [r"\toprule", _join_cells(*map(escape_latex, headings))]
    for title, rows in groups.items():
        lines.append(r"\midrule")
        if title:
            lines.append(
                rf"\multicolumn{{{len(headings)}}}{{l}}{{\textit{escape_latex(title)}}} \\"
            )
        lines += [_join_cells(escape_latex(row[0]), *map(_format_value, row[1:])) for row in rows]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])


def _join_cells(*cells: str) -> str:
    return " & ".join(cells) + r" \\"


def _format_value(cell: str) -> str:
    text = re.sub(r"-(?=\d)", "$-$", escape_latex(cell))
    return "--" if cell == "-" else re.sub(r"(?<=\d)x", r"$\\times$", text)
