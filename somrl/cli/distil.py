"""`somrl distil`."""

import json
import re
from contextlib import nullcontext
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated

import typer

from somrl.cli import options
from somrl.cli.options import make_option
lazy from somrl.agents.distillation_report import DistillationReport
lazy from somrl.common.serialisation import read_archive
lazy from somrl.distillation.search import distil_policy
lazy from somrl.experiments.runs.directory import Run
lazy from somrl.plots.policy_map import make_policy_map_figure
lazy from somrl.plots.summary import save_figure

SHAPE_HELP = "The map's size (default: the smallest that keeps the return)."


def run_command(
    path: options.RunPath,
    out: Annotated[Path | None, make_option("Output directory (default: RUN/distilled).")] = None,
    shape: Annotated[str | None, make_option(SHAPE_HELP, metavar="ROWSxCOLUMNS")] = None,
    slopes: Annotated[bool, make_option("A linear rule in each unit, or one action.")] = True,
    max_bytes: Annotated[int | None, make_option("Flash limit of the C export.", min=1)] = None,
    names: options.FeatureNames = None,
    action_names: options.ActionNames = None,
    suffix: options.FigureFormat = "png",
    seed: Annotated[int, make_option("Seed of the episodes and the fits.", min=0)] = 0,
    env_id: options.EnvOverride = None,
    env_args: options.EnvArgs = None,
    as_json: options.AsJson = False,
) -> None:
    """Distil a trained agent into the smallest single map that keeps its return.

    The output is a run directory for evaluate, plot, watch and export. If the map does not keep
    the return, it is still written, and the exit status is 1. A run with no environment, from
    `train --dataset`, is only imitated on the log's states.

    \b
    Examples:
      somrl distil runs/MountainCar-v0-1
      somrl distil runs/Pendulum-v1-1 --max-bytes 4000 --out small
    """
    run, map_shape = Run.open(path, env_id), _parse_shape(shape)
    config = replace(run.config, env_args=run.config.env_args | options.parse_key_values(env_args))
    output = Run(out or run.directory / "distilled", config)
    _check_replaceable(output, run.checkpoint_path)
    figure_path = output.directory / f"policy.{suffix}"
    teacher = run.load_policy()
    options.apply_names(teacher.task, names, action_names)
    with config.make_env() if config.env else nullcontext() as env:
        policy = distil_policy(
            teacher, env, shape=map_shape, slopes=slopes, max_bytes=max_bytes, seed=seed
        )
        output.directory.mkdir(parents=True, exist_ok=True)
        figure_path.unlink(missing_ok=True)  # after Ctrl-C, it would show the previous map
        policy.save(output.checkpoint_path)
        output.write_config()
        figure = make_policy_map_figure(policy, env)
    save_figure(figure, figure_path)
    assert policy.distillation
    if as_json:
        typer.echo(json.dumps(asdict(policy.distillation) | {"directory": str(output.directory)}))
    else:
        typer.echo(f"{policy.table()}\n\n{policy.distillation}")
        typer.echo(f"Wrote {output.checkpoint_path} and {figure_path}")
    if isinstance(policy.distillation, DistillationReport) and not policy.distillation.keeps_return:
        raise typer.Exit(1)


def _parse_shape(text: str | None) -> tuple[int, ...] | None:
    if text is None:
        return None
    if not (match := re.fullmatch(r"(\d+)\s*[x,]\s*(\d+)", text.strip().lower())):
        raise ValueError(f"--shape is {text!r}, expected rows and columns, such as 3x3")
    return tuple(map(int, match.groups()))


def _check_replaceable(output: Run, teacher_path: Path) -> None:
    """Raise `FileExistsError` unless the directory is absent, empty or an earlier output."""
    if output.checkpoint_path.resolve() == teacher_path.resolve():
        raise FileExistsError(f"{output.directory} holds the teacher: choose another --out")
    if output.checkpoint_path.is_file() and (output.directory / "run.json").is_file():
        with read_archive(output.checkpoint_path) as saved:
            if saved.get("table_policy", {}).get("distillation"):
                return
    if output.directory.exists() and any(output.directory.iterdir()):
        raise FileExistsError(
            f"{output.directory} is neither empty nor a distilled run: choose another --out"
        )
