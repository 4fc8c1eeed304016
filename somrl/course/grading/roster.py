"""Parse a class roster, and match the sender of a file to a student on it."""

import csv
import io
import re
import unicodedata
from dataclasses import dataclass, field
from pathlib import Path

from somrl.course.grading.submission_discovery import Sender

MAX_BYTES = 10 * 2**20
# Column headings, in the form that `_normalise_name` returns.
FULL_NAME = "fullname", "student", "studentname"
FIRST_NAME = "firstname", "givenname", "forename"
LAST_NAME = "lastname", "surname", "familyname"
ID = "identifier", "id", "studentid", "idnumber"
LOGIN = "username", "login", "sisloginid", "sisuserid", "email", "emailaddress"
GROUP = "group", "groupname", "team"
# Normalised names of rows that are not students: blank, Canvas's own, and a spreadsheet's summary.
TOTAL = r"(grand|sub|class)?totals?((number)?(of)?students)?\d*(students)?"
IGNORED_NAME = re.compile(
    rf"|pointspossible|studenttest|teststudent|{TOTAL}|(class)?(average|mean|median|sum|count)\d*"
)

type Row = dict[str, str]  # cells by normalised heading


@dataclass(frozen=True, eq=False)
class Student:
    """A row of the roster."""

    name: str
    id: str
    keys: frozenset[str]  # normalised names, logins and ids that a file name may contain
    group: str
    cells: Row


@dataclass
class Roster:
    """The students of a class, and the table that lists them."""

    students: list[Student] = field(default_factory=list)
    headings: list[str] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)  # with those that are not students

    @property
    def platform(self) -> str:
        """Whose export it is: "moodle", "canvas" or ""."""
        headings = set(map(_normalise_name, self.headings))
        if any(row.get("identifier", "").startswith("Participant") for row in self.rows):
            return "moodle"
        is_canvas = headings >= {"id", "section"} and any(map(_is_maxima_row, self.rows))
        return "canvas" if is_canvas or {"id", "sisloginid"} <= headings else ""

    def get_maximum(self, column: str | None) -> str:
        """Return the maximum grade in Moodle's worksheet, or in Canvas's `column`, or ""."""
        if self.platform == "moodle":
            cells = (student.cells.get("maximumgrade", "").strip() for student in self.students)
            return next(filter(None, cells), "")
        maxima: Row = next(filter(_is_maxima_row, self.rows), {})
        return maxima.get(_normalise_name(column), "").strip() if column else ""

    def match_group(self, sender: Sender) -> list[Student]:
        """Return the members of the Moodle group that `sender` is, if it is exactly one."""
        key = _normalise_group(sender.name) if sender.platform == "moodle" else ""
        members = [one for one in self.students if key and _normalise_group(one.group) == key]
        return members if len({member.group for member in members}) == 1 else []

    def match_sender(self, sender: Sender) -> list[Student]:
        """Return the students whom `sender` could be: several if the roster is ambiguous."""
        matches = match_name(self.students, sender)
        if sender.platform == "moodle" and any(student.group for student in self.students):
            candidates = matches  # the id may be a group's, which says nothing of a participant
        elif sender.platform == self.platform:
            candidates = self.students  # students can change their names, but not their ids
        else:
            candidates = matches or self.students
        same_id = [student for student in candidates if sender.id and student.id == sender.id]
        return same_id or [student for student in matches if student.name == sender.name] or matches


def read_roster(path: Path) -> Roster:
    """Read a name on each line, or a table with headings, such as Moodle and Canvas export."""
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"{path} is too large for a roster: the limit is {MAX_BYTES >> 20} MiB")
    try:
        text = path.read_text("utf-8-sig")
        headings, rows = _parse_table(text) or ([], _parse_name_list(text))
    except UnicodeError:
        raise ValueError(f"{path} is not UTF-8 text: save it as CSV UTF-8") from None
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{path}: {error}") from None
    students = {}
    for index, student in enumerate(map(_make_student, rows)):
        label = next(filter(None, map(_normalise_name, student.cells.values())), "")
        is_total = re.fullmatch(TOTAL, label)
        if not (is_total or IGNORED_NAME.fullmatch(_normalise_name(student.name))):
            # Without an id, a name that is listed twice may be two people.
            students[student.name, student.id or index] = student
    if not students:
        raise ValueError(f"{path} lists no students")
    return Roster(list(students.values()), headings, rows)


def match_name(roster: list[Student], sender: Sender) -> list[Student]:
    """Return the students who match the most consecutive words of `sender.name`."""
    words = _split_name(sender.name)
    # Without an id, the student typed the name, which may have extra words: "Jane Doe week 3".
    lengths = [len(words)] if sender.id else range(len(words), 0, -1)
    for length in lengths:
        keys = {"".join(words[start : start + length]) for start in range(len(words) - length + 1)}
        if matches := [student for student in roster if keys & student.keys]:
            return matches
    return []


def _parse_table(text: str) -> tuple[list[str], list[Row]] | None:
    """Return the headings, which may follow a title, and the rows under them."""
    lines = text.split("\n")
    for index, line in enumerate(lines[:20]):
        delimiter = max(",;\t|", key=line.count)
        titles = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
        headings = list(map(_normalise_name, titles))
        if {*headings} & {"name", "identifier", *FULL_NAME, *LAST_NAME, *LOGIN}:
            body = io.StringIO("\n".join(lines[index + 1 :]))
            reader = csv.reader(body, delimiter=delimiter, skipinitialspace=True)
            rows = []
            for line_number, cells in enumerate(reader, index + 2):
                if len(headings) == 1:
                    cells = [f"{delimiter} ".join(cells)]  # "Doe, Jane" without its quotes
                if any(cell.strip() for cell in cells[len(headings) :]):
                    raise ValueError(f"line {line_number} has more cells than there are headings")
                if list(map(_normalise_name, cells)) != headings:
                    rows.append(dict(zip(headings, cells, strict=False)))
            return [title.strip() for title in titles], rows
    return None


def _parse_name_list(text: str) -> list[Row]:
    names = [line.strip(' \t",;') for line in text.split("\n")]
    for line_number, name in enumerate(names, 1):
        is_total = re.fullmatch(TOTAL, _normalise_name(name))
        if not is_total and re.search(r"[;\t]|,.*[,@\d]|[@\d].*,", name):
            raise ValueError(
                f"line {line_number} has several columns, so the first line needs headings, "
                "such as `name`, or `first name` and `last name`"
            )
    return [{"name": name} for name in names]


def _is_maxima_row(row: Row) -> bool:
    return "pointspossible" in map(_normalise_name, row.values())


def _make_student(row: Row) -> Student:
    def get_cell(*headings: str) -> str:
        cells = (" ".join(row.get(heading, "").split()) for heading in headings)
        return next(filter(None, cells), "")

    # Beside a surname, "name" is the first name, and beside a first name it is the surname.
    first, last = get_cell(*FIRST_NAME, "name"), get_cell(*LAST_NAME, "name")
    joined = first if first == last and not get_cell(*LAST_NAME) else f"{first} {last}".strip()
    # Moodle's anonymous worksheet has only the identifier.
    name = get_cell(*FULL_NAME) or joined or get_cell(*LOGIN, "identifier")
    name, group = unicodedata.normalize("NFC", name), get_cell(*GROUP)
    student_id = get_cell(*ID).removeprefix("Participant").removesuffix(".0").strip()
    words = _split_name(name)
    # Every rotation of the words, because the surname may come first or last.
    keys = {"".join(words[start:] + words[:start]) for start in range(len(words))}
    keys |= {_normalise_name(login.partition("@")[0]) for login in [name, *map(get_cell, LOGIN)]}
    # A short id would match the 3 of "week 3".
    keys |= {_normalise_name(cell) for cell in map(get_cell, ID) if len(cell) > 3}
    # Moodle's names for anonymous work, and for a group's work with a copy for each member.
    keys |= {f"participant{student_id}" if student_id else "", _normalise_name(group + name)}
    return Student(name, student_id, frozenset(keys) - {""}, group, row)


def _normalise_group(name: str) -> str:
    """Drop only what Moodle drops from a file name: groups 1.1 and 11 must stay distinct."""
    name = unicodedata.normalize("NFC", name).replace("_", " ")
    return " ".join(re.sub(r"""amp;|[&<>"'`|:/\\*?]""", "", name).split())


def _split_name(name: str) -> list[str]:
    """Return the words of `name` without case, accents or punctuation."""
    decomposed = unicodedata.normalize("NFKD", name.casefold())
    unaccented = "".join(char for char in decomposed if unicodedata.category(char)[0] != "M")
    return re.findall(r"[^\W_]+", unaccented)


def _normalise_name(name: str) -> str:
    return "".join(_split_name(name))
