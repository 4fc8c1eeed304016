"""Grade a class: one CSV row for each file, and for each student without a submission."""

import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from somrl.course.assignment_loader import Assignments
from somrl.course.grading.entry import GradebookEntry, sanitise_text
from somrl.course.grading.grader import grade_submission
from somrl.course.grading.roster import Roster, match_name
from somrl.course.grading.submission import parse_submission
from somrl.course.grading.submission_discovery import (
    FEEDBACK_SUFFIX,
    Sender,
    Upload,
    identify_senders,
    open_uploads,
)
from somrl.course.notebook_generator import Assignment
from somrl.experiments.reporting.table_files import write_csv


def read_class(
    source: Path, assignments: Assignments, requested: Assignment | None, roster: Roster
) -> list[GradebookEntry]:
    """Read every file in `source`, before any of them runs.

    Args:
        source: A directory or a zip file.
        assignments: The assignments that a notebook can be recognised as.
        requested: The only assignment to grade, if any.
        roster: The students of the class. It is empty if they are unknown.
    """
    with open_uploads(source) as uploads:
        pairs = zip(uploads, identify_senders(uploads), strict=True)
        entries = [_make_entry(*pair, assignments, requested) for pair in pairs]
    if roster.students:
        entries = _match_roster(entries, roster)
    _flag_duplicates(entries)
    _flag_mixed_assignments(entries)
    return entries


def grade_class(
    entries: list[GradebookEntry], output_path: Path, timeout: float, sandbox_command: list[str]
) -> Iterator[dict[str, Any]]:
    """Grade each entry, and yield its row.

    Args:
        entries: The result of `read_class`. Each receives its `result`.
        output_path: The CSV file. It is rewritten after each row, in case of an interruption.
        timeout: CPU seconds for a notebook's statements together, and again for each check.
        sandbox_command: The prefix of the command that starts a student's process.
    """
    submitted = {e.assignment_name: e.submission.assignment for e in entries if e.submission}
    assignments = [submitted[name] for name in sorted(submitted)]
    exercise_names = [name for assignment in assignments for name in assignment.exercise_names]
    question_count = max((len(assignment.questions) for assignment in assignments), default=0)
    rows, results = [], {}
    for entry in entries:
        if submission := entry.submission:
            if id(submission) not in results:  # a group's notebook runs once
                results[id(submission)] = grade_submission(submission, timeout, sandbox_command)
            entry.result = results[id(submission)]
        rows.append(entry.to_row(exercise_names, question_count))
        write_csv(output_path, rows, encoding="utf-8-sig")  # Excel needs the byte-order mark
        yield rows[-1]


def choose_feedback_directory(output_path: Path) -> Path:
    """Return an unused name beside `output_path`, so that earlier feedback is kept."""
    stems = (f"{output_path.stem}-{n}" if n > 1 else output_path.stem for n in count(1))
    paths = (output_path.with_name(stem + FEEDBACK_SUFFIX) for stem in stems)
    return next(path for path in paths if not path.exists(follow_symlinks=False))


def _make_entry(
    upload: Upload, sender: Sender, assignments: Assignments, requested: Assignment | None
) -> GradebookEntry:
    entry = GradebookEntry(sender, str(upload.path))
    try:
        entry.submission = parse_submission(upload.read_notebook(), assignments, requested)
        entry.file_remarks += entry.submission.remarks
    except ValueError as error:
        entry.file_remarks.append(str(error))
    entry.file_remarks += ["submitted late"] if sender.is_late else []
    return entry


def _match_roster(entries: list[GradebookEntry], roster: Roster) -> list[GradebookEntry]:
    """Return the entries with their students, and one more for each student who has none."""
    absent = dict.fromkeys(roster.students, "no submission")
    matched, unmatched = [], []
    for entry in entries:
        sender, remarks = entry.sender, entry.class_remarks
        if members := roster.match_group(sender):
            remark = f"submitted by the group {members[0].group}"
            matched += [replace(entry, student=one, class_remarks=[remark]) for one in members]
            continue
        matched.append(entry)
        match roster.match_sender(sender):
            case [student]:
                entry.student = student
                if not match_name([student], sender):
                    remarks.append("matched to the roster by id alone")
                elif sender.platform and sender.platform == roster.platform:
                    remarks += [f"its id is {sender.id}"] if student.id != sender.id else []
            case []:
                remarks.append("not on the roster")
                unmatched.append(entry)
            case candidates:
                remarks.append(f"could be from {' or '.join(one.name for one in candidates)}")
                for student in candidates:
                    absent[student] = f"no submission, unless {entry.path} is theirs"
    if unmatched:
        warnings.warn(
            f"{len(unmatched)} of {len(entries)} files match nobody on the roster, such as "
            f"{sanitise_text(unmatched[0].path)}: check the students with no submission",
            stacklevel=1,
        )
    present = {entry.student for entry in matched}
    return matched + [
        GradebookEntry(Sender(student.name), class_remarks=[remark], student=student)
        for student, remark in absent.items()
        if student not in present
    ]


def _flag_duplicates(entries: list[GradebookEntry]) -> None:
    counts = Counter((entry.owner, entry.assignment_name) for entry in entries if entry.submission)
    for entry in entries:
        if (file_count := counts[entry.owner, entry.assignment_name]) > 1:
            entry.class_remarks.append(f"one of {file_count} notebooks from this student")


def _flag_mixed_assignments(entries: list[GradebookEntry]) -> None:
    counts = Counter(entry.assignment_name for entry in entries if entry.submission)
    if len(counts) < 2:
        return
    summary = ", ".join(f"{total} of {name}" for name, total in counts.most_common())
    warnings.warn(f"mixed assignments ({summary}): --assignment grades only one", stacklevel=1)
    for entry in entries:
        if (name := entry.assignment_name) and counts[name] <= counts.total() / 2:
            entry.class_remarks.insert(0, f"graded as {name}, among mixed assignments ({summary})")
