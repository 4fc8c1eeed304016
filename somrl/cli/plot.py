"""`somrl plot`."""

from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

from somrl.cli import options
from somrl.cli.options import make_option
lazy from somrl.experiments.runs.directory import Run
lazy from somrl.plots.agent_figures import iter_figures
lazy from somrl.plots.summary import save_figure

MAP_HELP = "Index of a map in the stack (default 0). If given, policy.png shows it too."


def run_command(
    path: options.RunPath,
    out: Annotated[Path | None, make_option("Output directory (default: RUN/plots).")] = None,
    map_index: Annotated[int | None, make_option(MAP_HELP, "--map", min=0)] = None,
    features: Annotated[str | None, make_option("The features on the axes.", metavar="X,Y")] = None,
    names: options.FeatureNames = None,
    action_names: options.ActionNames = None,
    suffix: options.FigureFormat = "png",
    seed: options.EpisodeSeed = 0,
    env_id: options.EnvOverride = None,
    env_args: options.EnvArgs = None,
) -> None:
    """Plot a run's maps, values and policy, and one episode.

    \b
    Examples:
      somrl plot runs/MountainCar-v0-1 --names "position (m),velocity (m/s)" --format svg
      somrl plot runs/CartPole-v1-1 --map 3 --features 2,3 --out figures
    """
    run = Run.open(path, env_id)
    axes = [int(key) if key.isdecimal() else key for key in options.split_commas(features) or []]
    arguments = options.parse_key_values(env_args)
    with run.config.make_env(**arguments) if run.config.env else nullcontext() as env:
        agent = run.load_policy(env)
        options.apply_names(agent.task, names, action_names)
        for name, figure in iter_figures(
            agent, env, run.monitor_path, map_index=map_index, features=axes or None, seed=seed
        ):
            typer.echo(save_figure(figure, (out or run.directory / "plots") / f"{name}.{suffix}"))
