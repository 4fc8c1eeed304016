"""Video of greedy episodes beside the map, in a window or as a GIF."""

import os
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import chain, product

import gymnasium as gym
import numpy as np
from PIL import Image, ImageColor, ImageOps

from somrl.agents import BasePolicy
from somrl.common.atomic_files import open_atomically
from somrl.envs.navigation.rendering import FrameWindow
from somrl.plots import style
from somrl.plots.episodes import iter_steps
from somrl.plots.winner_overlay import OVERLAY_HEIGHT, WinnerOverlay

MAX_ENV_WIDTH = 768  # pixels
MIN_FRAME_DURATION_MS = 20  # browsers slow down a GIF with shorter frames
# For colours that are not in the first frame.
FALLBACK_COLOURS = [*product(range(0, 256, 85), repeat=3), *map(ImageColor.getrgb, style.PALETTE)]


def render_frames(
    agent: BasePolicy, env: gym.Env, episodes: int = 1, seed: int | None = 0, map_index: int = 0
) -> Iterator[Image.Image]:
    """Yield a frame per step, with the environment on the left and the map on the right."""
    if env.render_mode != "rgb_array":
        raise ValueError(f"env must have render_mode='rgb_array', got {env.render_mode!r}")
    overlay, size = WinnerOverlay(agent, env, map_index), None
    for index, step in iter_steps(agent, env, episodes, seed):
        image = Image.fromarray(np.asarray(env.render())).convert("RGB")
        width = min(MAX_ENV_WIDTH, image.width * OVERLAY_HEIGHT // image.height)
        size = size or (width, OVERLAY_HEIGHT)
        left = np.asarray(ImageOps.pad(image, size, color="white"))
        caption = f"Episode {index + 1}, step {step.length}, return {step.episode_return:.1f}"
        yield Image.fromarray(np.hstack([left, overlay.render(step.observation, caption)]))


def save_gif(
    frames: Iterable[Image.Image], path: str | os.PathLike, frames_per_second: float
) -> None:
    """Write a GIF atomically. Pillow keeps all frames in memory, at about 0.5 MB each."""
    frames = iter(frames)
    first = next(frames)
    # With one palette for all frames, the file stores only the differences between them.
    colours = first.quantize(256 - len(FALLBACK_COLOURS)).getpalette()
    palette = Image.new("P", (1, 1))
    palette.putpalette([*(colours or []), *chain(*FALLBACK_COLOURS)])
    frames = chain([first], frames)
    rest = (frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames)
    duration = max(1000 / frames_per_second, MIN_FRAME_DURATION_MS)
    with open_atomically(path) as file:
        next(rest).save(file, "GIF", save_all=True, append_images=rest, duration=duration, loop=0)


def show_frames(frames: Iterable[Image.Image], frames_per_second: float) -> None:
    """Play `frames` in a window, until they end or the window is closed."""
    with closing(FrameWindow(frames_per_second, (12, 5.4))) as window:
        if window.figure.canvas.required_interactive_framework is None:
            raise OSError("matplotlib has no display or no toolkit for a window: use --gif FILE")
        for frame in frames:
            window.show_frame(np.asarray(frame))
            if not window.is_open:
                break
