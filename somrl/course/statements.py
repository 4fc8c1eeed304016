"""Parse notebook cells into top-level Python statements."""

import ast
import re
import symtable
import warnings
from contextlib import suppress
from textwrap import dedent
from typing import NamedTuple

from IPython.core.inputtransformer2 import TransformerManager

PARSE_ERRORS = SyntaxError, ValueError, RecursionError, MemoryError
WRAPPING_MAGIC = re.compile(r"\A\s*%%(?:time|capture)\b.*")
DEFINITION = re.compile(
    r"^([ \t]*+)(?:def \w.*(?:\n(?:\1[ \t#)].*|[ \t]*$))*|\w+ *= *lambda\b.*)"
    r"|^(?:from \S+ )?import \w.*",
    re.M,
)


class Statement(NamedTuple):
    """A top-level statement. Grading runs them one by one, so an error does not abort a cell."""

    cell: int  # counted from 1
    node: ast.stmt
    code: str
    names: frozenset[str]  # the names that it binds

    @property
    def is_import(self) -> bool:
        return isinstance(self.node, ast.Import | ast.ImportFrom)

    @property
    def is_function(self) -> bool:
        is_named_lambda = self.names and isinstance(getattr(self.node, "value", None), ast.Lambda)
        return isinstance(self.node, ast.FunctionDef) or bool(is_named_lambda)

    @property
    def is_definition(self) -> bool:
        """Whether it is an import, a function, a class or a constant, and so is quick to run."""
        match self.node:
            case ast.Assign([ast.Name()], value) if not self.is_function:
                return not any(isinstance(child, ast.Name) for child in ast.walk(value))
        return self.is_import or self.is_function or isinstance(self.node, ast.ClassDef)


def make_statement(cell: int, node: ast.stmt) -> Statement:
    """Return `node` with its source code and the names that it binds."""
    code = ast.unparse(node)
    symbols = symtable.symtable(code, "cell", "exec").get_symbols()
    bound = (symbol for symbol in symbols if symbol.is_assigned() or symbol.is_imported())
    return Statement(cell, node, code, frozenset(symbol.get_name() for symbol in bound))


def parse_cell(cell: int, source: str) -> list[Statement]:
    """Parse IPython source. Raises one of `PARSE_ERRORS` if it is not valid."""
    with warnings.catch_warnings(action="ignore"):
        python = TransformerManager().transform_cell(WRAPPING_MAGIC.sub("", source))
        return [make_statement(cell, node) for node in ast.parse(python, "cell").body]


def extract_definitions(cell: int, source: str) -> list[Statement]:
    """Return the complete functions and imports in prose, or in code with a syntax error."""
    statements = []
    for block in DEFINITION.finditer(source):
        with suppress(*PARSE_ERRORS):
            statements += parse_cell(cell, dedent(block[0]))
    return statements


def is_check(node: ast.AST) -> bool:
    """Return whether `node` is a statement that only calls `check`."""
    match node:
        case ast.Expr(ast.Call(ast.Name("check"))):
            return True
    return False
