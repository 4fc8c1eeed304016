"""The code blocks, links and coverage of the README, the manual and the docstrings."""

import doctest
import importlib
import re
import runpy
from pathlib import Path

import gymnasium as gym
import pytest
from markdown.extensions.toc import slugify
from matplotlib import pyplot

import somrl
from somrl.agents import AGENTS
from somrl.quantisers import QUANTISERS

ROOT = Path(__file__).parents[2]
PYTHON_BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


def read_text(path):
    return (ROOT / path).read_text(encoding="utf-8")


PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SOURCE_FILES = sorted(ROOT.glob("somrl/**/*.py"))
PAGES_WITH_CODE = [page for page in PAGES if PYTHON_BLOCK.search(read_text(page))]
FILES_WITH_DOCTESTS = [path for path in SOURCE_FILES if ">>>" in read_text(path)]


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES_WITH_CODE, ids=lambda path: path.name)
def test_page_blocks_run_as_one_script(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(gym.envs.registration, "registry", dict(gym.registry))
    pyplot.switch_backend("agg")
    script = tmp_path / "page.py"
    script.write_text("\n".join(PYTHON_BLOCK.findall(read_text(page))), encoding="utf-8")
    namespace = runpy.run_path(str(script), run_name="__main__")
    pyplot.close("all")
    assert any(not name.startswith("__") for name in namespace)


@pytest.mark.parametrize("path", FILES_WITH_DOCTESTS, ids=lambda path: path.name)
def test_doctests_pass(path):
    module_name = ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    failed, attempted = doctest.testmod(importlib.import_module(module_name))
    assert attempted
    assert not failed


def test_manual_lists_every_public_name_agent_and_quantiser():
    documented = set(re.findall(r"^::: somrl\.(\w+)", read_text("docs/api.md"), re.MULTILINE))
    assert not set(somrl.__all__) - documented
    assert not [name for name in AGENTS if f"`{name}`" not in read_text("docs/agents.md")]
    assert not [name for name in QUANTISERS if f'`"{name}"`' not in read_text("docs/wrapper.md")]


def test_links_into_manual_resolve():
    """MkDocs checks only the links between its own pages."""
    targets = set()
    for page in ROOT.glob("docs/*.md"):
        headings = re.findall(r"^#+ (.+)", read_text(page), re.MULTILINE)
        targets |= {page.name, *(f"{page.name}#{slugify(heading, '-')}" for heading in headings)}
    broken_links = [
        (path.name, link)
        for path in [*ROOT.glob("*.md"), *SOURCE_FILES]
        for link in re.findall(r"docs/([\w-]+\.md(?:#[\w-]+)?)", read_text(path))
        if link not in targets
    ]
    assert not broken_links
