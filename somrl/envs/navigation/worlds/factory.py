"""Creates worlds from the `world` setting."""

import glob
import os
from pathlib import Path

from somrl.envs.navigation.settings import NavigationSettings
from somrl.envs.navigation.worlds.clutter import ClutterWorld
from somrl.envs.navigation.worlds.map_readers import MAP_SUFFIXES, read_map
from somrl.envs.navigation.worlds.occupancy_grid import OccupancyGridWorld
from somrl.envs.navigation.worlds.office import OfficeWorld

WORKSPACE_PATH = Path(__file__).with_name("workspace.txt")
WORKSPACE_CELL_SIZE = 0.5

type World = ClutterWorld | OfficeWorld | OccupancyGridWorld


def make_worlds(name: str | os.PathLike[str], settings: NavigationSettings) -> list[World]:
    """Return the built-in world `name`, or one world for each map file that `name` matches."""
    if name == "clutter":
        return [ClutterWorld(settings.body, settings.dead_ends)]
    if name == "office":
        return [OfficeWorld(settings.body)]
    if name == "workspace":
        grid = read_map(WORKSPACE_PATH, WORKSPACE_CELL_SIZE)
        return [OccupancyGridWorld.from_grid("workspace", grid, settings)]
    return [
        OccupancyGridWorld.from_grid(str(path), read_map(path, settings.cell_size), settings)
        for path in _find_map_files(name)
    ]


def _find_map_files(name: str | os.PathLike[str]) -> list[Path]:
    """Expand a file name, directory or glob, sorted so that seeds reproduce on any system."""
    path = Path(name).expanduser()
    if path.is_dir() and name:
        matches = list(path.iterdir())
    elif not path.exists() and glob.escape(str(path)) != str(path):
        matches = list(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207 may be absolute
    elif path.suffix:
        return [path]
    else:
        raise ValueError(
            f"unknown world {name!r}: expected 'clutter', 'office', 'workspace', a map file, "
            "a directory or a glob"
        )
    files = [file for file in matches if file.suffix.lower() in MAP_SUFFIXES and file.is_file()]
    if not (files := sorted(file for file in files if not file.name.startswith("."))):
        raise FileNotFoundError(f"{path}: no map file ({', '.join(MAP_SUFFIXES)}) was found")
    return files
