"""Static analysis of a user's modules: what they import, and which paths they mention."""

import ast
import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path

PATH_FUNCTIONS = "Path", "open", "join", "joinpath", "with_name", "listdir"


def find_module_spec(name: str) -> ModuleSpec | None:
    """Locate a module without importing it or its parent packages."""
    package = name.rpartition(".")[0]
    with suppress(ImportError, ValueError, KeyError):
        if not package or name in sys.modules:
            return find_spec(name)
        if (parent := find_module_spec(package)) and parent.submodule_search_locations:
            return PathFinder.find_spec(name, list(parent.submodule_search_locations))
    return None


def parse_nodes(path: Path) -> Iterable[ast.AST]:
    """Return all syntax nodes of a source file."""
    try:
        return ast.walk(ast.parse(path.read_bytes()))
    except SyntaxError:  # the import will report it, if the module is ever imported
        return ()


def find_paths(node: ast.AST) -> list[str]:
    """Return the strings in `node` that are used as paths or that look like file names."""
    match node:
        case ast.BinOp(_, ast.Div(), operand):
            texts = [_read_string(operand)]
        case ast.Call(ast.Name(name) | ast.Attribute(_, name), args) if name in PATH_FUNCTIONS:
            texts = list(map(_read_string, args))
        case _:
            texts = [text] if re.search(r"\.\w+$", text := _read_string(node)) else []
    return [text for text in texts if not text.startswith("/") or Path(text).suffix]


def find_imports(node: ast.AST, package: str) -> list[str]:
    """Return the names of the modules that `node`, in a module of `package`, may import."""
    match node:
        case ast.Import(aliases):
            return [alias.name for alias in aliases]
        case ast.ImportFrom(module, aliases, level) if package or not level:
            with suppress(ImportError):
                source = resolve_name("." * level + (module or ""), package)
                return [source, *(f"{source}.{alias.name}" for alias in aliases)]
        case ast.Call(ast.Name("import_module") | ast.Attribute(_, "import_module"), [name, *_]):
            return [_read_string(name)]
        case ast.Constant(str(text)) if ":" in text:  # an entry point
            return [text.partition(":")[0]]
    return []


def _read_string(node: ast.AST) -> str:
    """Return a string literal's value, with `*` for each field of an f-string."""
    if isinstance(node, ast.JoinedStr):
        return "".join(_read_string(part) or "*" for part in node.values)
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""
