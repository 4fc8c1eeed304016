"""Write a feedback page for each student, and the zip of them that Moodle imports."""

import unicodedata
import warnings
from collections import defaultdict
from functools import cache
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

import jinja2

from somrl.common.atomic_files import open_atomically, write_atomically
from somrl.course.grading.entry import GradebookEntry, sanitise_text

MAX_NAME_LENGTH = 50  # characters in a file name, each of up to 4 bytes


def write_pages(directory: Path, entries: list[GradebookEntry]) -> None:
    """Write one page for each student who submitted a file. Numbers keep namesakes apart."""
    by_owner = defaultdict(list)
    for entry in entries:
        if entry.path:
            by_owner[entry.owner].append(entry)
    for number, (owner, own_entries) in enumerate(by_owner.items(), 1):
        path = directory / f"{number:03} {_to_file_name(owner.name)}.html"
        write_atomically(path, _render_page(owner.name, own_entries))


def write_moodle_zip(path: Path, entries: list[GradebookEntry]) -> None:
    """Write a page for each participant or group of a Moodle download, if there is one."""
    by_id: dict[str, dict[str, GradebookEntry]] = defaultdict(dict)
    for entry in entries:
        if entry.sender.platform == "moodle":
            by_id[entry.sender.id][entry.path] = entry  # once for all members of a group
    if without_id := by_id.pop("", None):
        example = sanitise_text(min(without_id))
        warnings.warn(f"{path.name} omits files with no Moodle id, such as {example}", stacklevel=1)
    if not by_id:
        return
    with open_atomically(path) as file, ZipFile(file, "w", ZIP_DEFLATED) as archive:
        for moodle_id, files in by_id.items():
            name = next(iter(files.values())).sender.name
            # Moodle splits the name at underscores, and reads the second field as the id.
            member = f"{_to_file_name(name)}_{moodle_id}_assignsubmission_file_feedback.html"
            archive.writestr(member, _render_page(name, list(files.values())))


def _to_file_name(name: str) -> str:
    characters = (char if unicodedata.category(char)[0] in "LMN" else " " for char in name)
    return " ".join("".join(characters)[:MAX_NAME_LENGTH].split()) or "student"


def _render_page(name: str, entries: list[GradebookEntry]) -> str:
    return sanitise_text(_load_template().render(name=name, entries=entries), keep="\n\t")


@cache
def _load_template() -> jinja2.Template:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    return templates.get_template("feedback_page.html")
