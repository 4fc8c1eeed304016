"""The command line. Commands import the library only when they run, so that `--help` is quick."""

import io
import os
import sys
from pathlib import Path

import typer

from somrl.cli import compare, course, distil, evaluate, export, grade, plot, train, tune, watch
from somrl.cli.error_formatting import format_error, print_warnings

EXAMPLES = """\b
Examples:
  somrl train MountainCar-v0 --out car
  somrl evaluate car"""

app = typer.Typer(
    help="Tabular reinforcement learning on self-organising maps.",
    epilog=EXAMPLES,
    add_completion=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for module in train, tune, evaluate, distil, export, compare, plot, watch, course, grade:
    app.command(module.__name__.rpartition(".")[2])(module.run_command)


def main() -> None:
    """Run the command in `sys.argv`. Errors are printed on one line, unless SOMRL_DEBUG is set."""
    sys.path.append(str(Path.cwd()))  # for `module:Id`; last, so that it shadows nothing
    if isinstance(sys.stdout, io.TextIOWrapper):  # the terminal's encoding may lack a character
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with print_warnings():
            sys.exit(app(sys.argv[1:] or ["--help"], "somrl", standalone_mode=False))
    except Exception as error:
        if os.environ.get("SOMRL_DEBUG"):
            raise
        typer.echo(f"error: {format_error(error)}", err=True)
        sys.exit(getattr(error, "exit_code", 1))
