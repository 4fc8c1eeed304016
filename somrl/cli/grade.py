"""`somrl grade`."""

from pathlib import Path
from typing import Annotated

import typer

from somrl.cli.options import CustomAssignments, make_option
from somrl.common.optional_dependencies import require_module
lazy from somrl.course.assignment_loader import find_assignment, load_assignments
lazy from somrl.course.grading.feedback_pages import write_moodle_zip, write_pages
lazy from somrl.course.grading.gradebook import choose_feedback_directory, grade_class, read_class
lazy from somrl.course.grading.platform_marks import MarksExporter
lazy from somrl.course.grading.roster import Roster, read_roster
lazy from somrl.course.grading.sandbox import make_sandbox_command


def run_command(
    source: Annotated[
        Path, typer.Argument(metavar="DIR|ZIP", help="Notebooks, or a Moodle or Canvas download.")
    ],
    out: Annotated[Path, make_option("A new CSV file for the grades.")] = Path("marks.csv"),
    assignment: Annotated[
        str | None, make_option("The only assignment to grade, by name or number.", metavar="NAME")
    ] = None,
    roster: Annotated[
        Path | None,
        make_option("Moodle's worksheet, Canvas's gradebook, a CSV or names.", metavar="FILE"),
    ] = None,
    custom_directory: CustomAssignments = None,
    timeout: Annotated[
        int, make_option("CPU seconds for a notebook, and for each check.", min=1)
    ] = 30,
    column: Annotated[
        str | None, make_option("The assignment's title or id in Canvas.", metavar="NAME")
    ] = None,
    points: Annotated[
        float | None, make_option("What full marks are worth in Moodle or Canvas.", min=0.01)
    ] = None,
    no_sandbox: Annotated[
        bool, make_option("Run students' code with your permissions.", "--no-sandbox")
    ] = False,
) -> None:
    """Grade students' notebooks. This runs their code.

    On Linux, each notebook runs in a bubblewrap sandbox. Other systems have no sandbox, so the
    code can do whatever your account can: use a Linux virtual machine for untrusted work.

    Feedback pages, and the files to upload to Moodle or Canvas, go into a new directory beside the
    CSV file.

    \b
    Examples:
      somrl grade submissions.zip --assignment 3 --roster class.csv
      somrl grade submissions.zip --roster gradebook.csv --column "Homework 3"
      somrl grade "week 3" --out week3.csv --timeout 60
    """
    for module in "jupytext", "IPython", "psutil":
        require_module(module, "notebooks")
    assignments = load_assignments(custom_directory)
    requested = None if assignment is None else find_assignment(assignments, assignment)
    students = read_roster(roster) if roster else Roster()
    exporter = MarksExporter(students, column, points)
    entries = read_class(source, assignments, requested, students)
    if out.exists():
        raise FileExistsError(f"{out} already exists: move it, or choose another --out")
    sandbox_command = []
    if not no_sandbox and any(entry.submission for entry in entries):
        out.parent.mkdir(parents=True, exist_ok=True)  # to be hidden, it must exist
        sandbox_command = make_sandbox_command(
            filter(None, [source, out, roster, custom_directory])
        )
    for row in grade_class(entries, out, timeout, sandbox_command):
        grade = "{marks}/{out_of}".format_map(row) if row["assignment"] else "-"
        notes = " | ".join(filter(None, [row["assignment"], row["remarks"]]))
        typer.echo(f"{grade:>4}  {row['submission'] or row['student']}  ({notes})")

    directory = choose_feedback_directory(out)
    write_pages(directory / "pages", entries)
    write_moodle_zip(directory / "moodle-feedback.zip", entries)
    exporter.write_files(directory, entries)
    typer.echo(f"Grades and feedback: {out}")
    for path in sorted(directory.iterdir()):
        typer.echo(f"{'For the students' if path.is_dir() else 'To upload'}: {path}")
