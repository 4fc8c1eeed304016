"""`somrl export`."""

from pathlib import Path
from typing import Annotated

import typer

from somrl.cli.options import (
    EnvArgs,
    EnvOverride,
    RunPath,
    drop_none,
    make_option,
    parse_key_values,
)
lazy from somrl.envs.navigation.deployment.scan_controller import ScanController
lazy from somrl.experiments.runs.directory import Run
lazy from somrl.exporters.dispatch import export
lazy from somrl.exporters.footprint import Footprint
lazy from somrl.exporters.policy_spec import format_wrapper_notice
lazy from somrl.loading import load_policy

LARGE_FLASH_BYTES, LARGE_RAM_BYTES = 16_384, 1_024  # half of an Arduino Uno's


def run_command(
    path: RunPath,
    out: Annotated[Path, make_option("Output file: .h, .onnx or .somrl.", metavar="FILE")],
    novelty: Annotated[
        bool, typer.Option(help="Include the novelty estimate. An ONNX model is faster without it.")
    ] = True,
    speed: Annotated[
        float | None,
        make_option(
            "The robot's top speed. Adds C from a laser scan to a velocity.", metavar="M/S"
        ),
    ] = None,
    mount: Annotated[
        tuple[float, float, float] | None,
        make_option("The scanner's pose on the robot (default 0 0 0).", metavar="X Y YAW"),
    ] = None,
    tolerance: Annotated[
        float | None, make_option("The robot's stopping distance (default 0.1).", metavar="METRES")
    ] = None,
    env_id: EnvOverride = None,
    env_args: EnvArgs = None,
) -> None:
    """Export a trained agent's greedy policy.

    \b
    Examples:
      somrl export runs/MountainCar-v0-1 --out car.h
      somrl export car.somrl --out car.onnx
      somrl export runs/somrl-Navigation-v0-1/distilled --out robot.h --speed 0.4 --mount 0.1 0 0
    """
    settings = drop_none(speed=speed, mount=mount, tolerance=tolerance)
    if speed is None and (settings or env_id or env_args):
        raise ValueError("--mount, --tolerance, --env and --env-arg require --speed")
    # A standalone file needs no run, except for the robot's environment.
    if settings or not path.is_file() or path.with_name("run.json").exists():
        run = Run.open(path, env_id)
        run.config.import_classes()
        path = run.checkpoint_path
    policy = load_policy(path)
    controller = None
    if settings:
        env = run.config.make_env(**parse_key_values(env_args))
        controller = ScanController(policy, env, **settings)
    if footprint := export(controller or policy, out, novelty=novelty):
        typer.echo(f"Wrote {out}\n{_format_footprint(footprint, novelty)}")
        if footprint.flash_bytes > LARGE_FLASH_BYTES or footprint.ram_bytes > LARGE_RAM_BYTES:
            advice = "`somrl distil` reduces an agent to one map, usually of a few kB."
            typer.echo(
                advice if policy.rules is None else "`somrl distil --max-bytes` limits that."
            )
    else:
        typer.echo(f"Wrote {out} ({out.stat().st_size:,} bytes)")
    if notice := format_wrapper_notice(policy.task):
        typer.echo(notice)


def _format_footprint(footprint: Footprint, has_novelty: bool) -> str:
    text = (
        f"On a microcontroller, the policy needs at most {footprint.flash_bytes:,} bytes of flash "
        f"and {footprint.ram_bytes:,} bytes of RAM."
    )
    if has_novelty:
        novelty_bytes = footprint.novelty_flash_bytes
        text += f"\nThe novelty estimate, if called, adds {novelty_bytes:,} bytes of flash."
    if footprint.needs_double:
        text += "\nIts features need double precision, so it does not build for AVR."
    return text
