"""The docstrings of the functions and methods that docs/api.md shows."""

import re
from pathlib import Path

import griffe
import pytest
import yaml

ROOT = Path(__file__).parents[2]
API_PAGE = (ROOT / "docs/api.md").read_text(encoding="utf-8")
ENTRIES = {
    name: yaml.safe_load(options)["options"] if options else {}
    for name, options in re.findall(r"^::: somrl\.(\S+)\n((?: .*\n)*)", API_PAGE, re.MULTILINE)
}


@pytest.fixture(scope="module")
def package():
    return griffe.load("somrl", search_paths=[ROOT], resolve_aliases=True, resolve_external=False)


def select_members(parent, options):
    """Return the members that mkdocstrings shows, given an entry's `members` and `filters`."""
    if "members" in options:
        return [parent[name] for name in options["members"] or []]
    excluded = [pattern.removeprefix("!") for pattern in options.get("filters", ["!^_"])]
    return [
        member
        for name, member in parent.members.items()
        if not any(re.search(pattern, name) for pattern in excluded)
        if (not member.is_imported or member.is_exported) and not member.is_module
    ]


def parse_sections(*objects):
    return [
        section
        for item in objects
        if item.docstring
        for section in item.docstring.parse("google", warnings=False)
    ]


def find_documented_method(function):
    """Return `function`, or the method that it overrides if it has no docstring of its own."""
    if function.docstring or not function.parent.is_class:
        return function
    bases = [base for base in function.parent.mro() if function.name in base.members]
    return find_documented_method(bases[0][function.name]) if bases else function


def find_undocumented_parameters(function, sections):
    documented = {
        parameter.name.lstrip("*")
        for section in sections
        if section.kind.value in ("parameters", "other parameters", "attributes")
        for parameter in section.value
    }
    return [
        parameter.name
        for parameter in function.parameters
        if parameter.name.lstrip("*") not in documented | {"self", "cls"}
    ]


def find_omissions(item, options):
    """Yield a message for each undocumented parameter or result of `item` and its members."""
    if item.is_function:
        sections = parse_sections(find_documented_method(item))
        for name in find_undocumented_parameters(item, sections):
            yield f"{item.canonical_path}: Args lacks {name}"
        has_result = any(section.kind.value in ("returns", "yields") for section in sections)
        if str(item.returns) != "None" and not has_result:
            yield f"{item.canonical_path}: no Returns"
    elif item.is_class or item.is_module:
        constructor = item.members.get("__init__")
        if constructor and constructor.lineno:  # a dataclass's generated constructor has line 0
            sections = parse_sections(item, constructor)
            for name in find_undocumented_parameters(constructor, sections):
                yield f"{constructor.canonical_path}: Args lacks {name}"
        for member in select_members(item, options):
            yield from find_omissions(member, {})


@pytest.mark.parametrize("name", ENTRIES)
def test_api_entry_documents_parameters_and_results(package, name):
    omissions = list(find_omissions(package[name], ENTRIES[name]))
    assert not omissions, "\n".join(omissions)


@pytest.mark.parametrize("name", ENTRIES)
def test_api_entry_filters_name_existing_members(package, name):
    """A filter that misses a renamed method would publish it."""
    patterns = ENTRIES[name].get("filters", [])
    hidden_names = {word for pattern in patterns for word in re.findall(r"[a-z]\w*", pattern)}
    assert not hidden_names - set(package[name].all_members)
