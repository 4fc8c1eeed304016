"""Write the marks as Moodle's grading worksheet and Canvas's gradebook import them."""

import re
import warnings
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

from somrl.common.settings import format_unknown_name
from somrl.course.grading.entry import GradebookEntry, sanitise_text
from somrl.course.grading.roster import Roster
from somrl.experiments.reporting.table_files import write_csv

CANVAS_COLUMN = re.compile(r"(?P<title>.*) \((?P<id>\d+)\)")


@dataclass
class MarksExporter:
    """Exports the marks of the assignment that most of the class submitted.

    A student without a mark gets no row, so that a mark already on the platform is kept.
    """

    roster: Roster
    column: str | None = None  # the title, id or heading of the assignment in Canvas
    points: float | None = None  # for full marks; by default the platform's maximum

    def __post_init__(self) -> None:
        """Reject the options before any notebook runs."""
        if self.column and self.roster.platform != "canvas":
            raise ValueError("--column needs Canvas's gradebook export as --roster")
        if self.column:
            self.column = self._find_column(self.column)
        maximum = self._get_maximum(self.column)
        if self.column and maximum is None and not self.points:
            raise ValueError(f"the roster has no Points Possible for {self.column}: pass --points")
        if self.points and maximum and self.points > maximum:
            raise ValueError(f"--points is {self.points:g}, but the maximum grade is {maximum:g}")

    def write_files(self, directory: Path, entries: list[GradebookEntry]) -> None:
        """Write the file of the platform that the roster or the download came from, if any."""
        platforms = {entry.sender.platform for entry in entries}
        if self.roster.platform == "moodle":
            self._write_worksheet(directory / "moodle-worksheet.csv", entries)
        elif "canvas" in {self.roster.platform, *platforms}:
            self._write_gradebook(directory / "canvas-gradebook.csv", entries)

    def _write_worksheet(self, path: Path, entries: list[GradebookEntry]) -> None:
        if "Scale" in self.roster.headings:
            warnings.warn(f"no {path.name}: Moodle expects a scale, not points", stacklevel=1)
            return
        rows = []
        for entry in _select_entries(entries):
            if (student := entry.student) and student.id:
                # Moodle needs this column, and skips a mark that was changed after its time.
                modified = student.cells.get("lastmodifiedgrade", "").strip(" -")
                row = {
                    "Identifier": f"Participant {student.id}",
                    "Full name": sanitise_text(student.name).replace("\\", " "),  # PHP's escape
                    "Grade": self._scale_mark(entry, None)[0],
                    "Last modified (grade)": modified,
                }
                rows.append(row)
        if rows:
            write_csv(path, rows, encoding="utf-8-sig")

    def _write_gradebook(self, path: Path, entries: list[GradebookEntry]) -> None:
        rows = []
        for entry in _select_entries(entries):
            if self.roster.platform == "canvas":
                canvas_id = entry.student.id if entry.student else ""
            else:
                is_named = entry.sender.platform == "canvas" and entry.sender.name != "anon"
                canvas_id = entry.sender.id if is_named else ""
            if canvas_id:
                columns = self._match_columns(entry.assignment_name)
                column = self.column or (columns[0] if len(columns) == 1 else entry.assignment_name)
                mark, maximum = self._scale_mark(entry, column)
                # Canvas takes any row whose name contains these words for the row of maxima.
                name = sanitise_text(entry.owner.name).replace("Points Possible", "points possible")
                rows.append({"Student": name, "ID": canvas_id, "Section": "", column: mark})
        if rows:
            maxima = {"Student": "Points Possible", "ID": "", "Section": "", column: maximum}
            write_csv(path, [maxima, *rows])

    def _match_columns(self, query: str) -> list[str]:
        matches = filter(None, map(CANVAS_COLUMN.fullmatch, self.roster.headings))
        return [match[0] for match in matches if query in (match[0], *match.groups())]

    def _find_column(self, query: str) -> str:
        columns = self._match_columns(query)
        if len(columns) > 1:
            raise ValueError(f"--column {query} matches {' and '.join(columns)}: give the id")
        if not columns:
            raise ValueError(format_unknown_name("column", query, self.roster.headings))
        return columns[0]

    def _get_maximum(self, column: str | None) -> float | None:
        text = self.roster.get_maximum(column)
        if not re.fullmatch(r"(\d+([.,]\d+)?)?", text) or re.fullmatch(r"[1-9]\d*,\d00", text):
            raise ValueError(f"the roster's maximum grade is {text!r}: expected one such as 100.00")
        return float(text.replace(",", ".")) if text else None

    def _scale_mark(self, entry: GradebookEntry, column: str | None) -> tuple[str, str]:
        """Return the mark on the platform's scale, and the maximum of that scale."""
        maximum, out_of = self._get_maximum(column), len(entry.result.feedback)
        points = self.points or (out_of if maximum is None else maximum)
        mark = round(points * entry.result.grade / out_of, 2)
        return f"{mark:.10g}", f"{points if maximum is None else maximum:.10g}"


def _select_entries(entries: list[GradebookEntry]) -> list[GradebookEntry]:
    """Return one entry for each student whose mark is beyond doubt, and warn about the others."""
    counts = Counter(entry.assignment_name for entry in entries if entry.submission)
    by_owner = defaultdict(list)
    for entry in entries:
        if entry.submission and counts[entry.assignment_name] > counts.total() / 2:
            by_owner[entry.owner].append(entry)
    selected = {
        owner: own_entries[0]
        for owner, own_entries in by_owner.items()
        if len({entry.result.grade for entry in own_entries}) == 1
    }
    if omitted := {e.owner.name for e in entries if e.path and e.owner not in selected}:
        warnings.warn(
            f"no mark to upload for {sanitise_text('; '.join(sorted(omitted)))}: their files are "
            "ungraded, differ in marks, or are for another assignment",
            stacklevel=1,
        )
    return list(selected.values())
