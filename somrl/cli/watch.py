"""`somrl watch`."""

import os
from itertools import islice
from pathlib import Path
from typing import Annotated

import typer

from somrl.cli import options
from somrl.cli.options import make_option
lazy from somrl.experiments.runs.directory import Run
lazy from somrl.plots.video import render_frames, save_gif, show_frames

MAX_GIF_FRAMES = 500
FRAMES_HELP = f"Maximum number of frames (default {MAX_GIF_FRAMES} for a GIF)."


def run_command(
    path: options.RunPath,
    gif: Annotated[Path | None, make_option("Write a GIF instead.", metavar="FILE")] = None,
    episodes: Annotated[int, make_option("Number of greedy episodes.", min=1)] = 3,
    max_frames: Annotated[int | None, make_option(FRAMES_HELP, "--frames", min=1)] = None,
    map_index: options.MapIndex = 0,
    names: options.FeatureNames = None,
    action_names: options.ActionNames = None,
    seed: options.EpisodeSeed = 0,
    env_id: options.EnvOverride = None,
    env_args: options.EnvArgs = None,
) -> None:
    """Show episodes in a window, with the winning unit highlighted on the map.

    \b
    Examples:
      somrl watch runs/somrl-Navigation-v0-1 -e world=workspace
      somrl watch runs/MountainCar-v0-1 --episodes 1 --gif car.gif
    """
    run, env_kwargs = Run.open(path, env_id), options.parse_key_values(env_args)
    if gif and gif.suffix.lower() != ".gif":
        raise ValueError(f"--gif needs a file name that ends in .gif, got {gif}")
    with run.config.make_env(**env_kwargs) as env:
        if "rgb_array" not in env.metadata.get("render_modes", ()):
            raise ValueError(f"cannot watch {run.config.env}: it does not render to rgb_array")
    env_kwargs["render_mode"] = "rgb_array"
    # pygame only renders to arrays here, and warns if it finds no display or audio device.
    os.environ.update(SDL_VIDEODRIVER="dummy", SDL_AUDIODRIVER="dummy")
    with run.config.make_env(**env_kwargs) as env:
        agent = run.load_policy(env)
        options.apply_names(agent.task, names, action_names)
        frames = render_frames(agent, env, episodes, seed, map_index)
        frame_rate = env.metadata.get("render_fps") or 30
        if gif:
            save_gif(islice(frames, max_frames or MAX_GIF_FRAMES), gif, frame_rate)
            typer.echo(gif)
            if not max_frames and next(frames, None) is not None:
                typer.echo(f"The GIF ends after {MAX_GIF_FRAMES} frames: see --frames.", err=True)
        else:
            show_frames(islice(frames, max_frames), frame_rate)
