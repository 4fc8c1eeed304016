"""`somrl course`."""

from pathlib import Path
from typing import Annotated

import typer

from somrl.cli.options import CustomAssignments, make_option
from somrl.common.optional_dependencies import require_module
lazy from somrl.course.assignment_loader import load_assignments
lazy from somrl.course.notebook_generator import write_notebooks


def run_command(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="Output directory.")],
    solutions: Annotated[bool, make_option("Write the teacher's set.", "--solutions")] = False,
    custom_directory: CustomAssignments = None,
) -> None:
    """Write the course: the assignments, and the notebooks to read.

    An existing file is never overwritten. Delete or rename one to get a fresh copy.

    \b
    Examples:
      somrl course handouts
      somrl course mine --solutions
      somrl course handouts --from mine
    """
    require_module("jupytext", "notebooks")
    assignments = list(load_assignments(custom_directory).values())
    for path, is_new in write_notebooks(directory, assignments, solutions):
        typer.echo(f"{'wrote' if is_new else 'kept '} {path}")
