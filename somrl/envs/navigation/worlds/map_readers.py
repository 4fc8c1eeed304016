"""Readers for ROS maps, Moving AI grids and text drawings."""

import warnings
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Annotated, Any, Literal

import numpy as np
import yaml
from PIL import Image
from pydantic import BeforeValidator

from somrl.common.settings import Configurable, Fraction
from somrl.envs.navigation.robot_geometry import Point, Pose
from somrl.envs.navigation.settings import CELL_SIZE_RANGE, NavigationSettings

MAX_CELLS = 25_000_000
MAX_LINES = 100_000
MAX_YAML_BYTES = 20_000
MAP_SUFFIXES = (".yaml", ".yml", ".map", ".txt")
UNKNOWN_GREY = 205  # the grey levels that ROS map savers write
FREE_GREY = 254
LOSSY_FORMATS = ("JPEG", "MPO", "WEBP", "AVIF")


@dataclass(frozen=True, eq=False)
class OccupancyGrid:
    """A map's cells, indexed [row, column] from the lower left, whose corner is at `origin`."""

    free: np.ndarray
    occupied: np.ndarray  # a cell that is neither is unknown, and also blocks the robot
    cell_size: float
    origin: Pose = (0.0, 0.0, 0.0)
    start: Point | None = None
    goal: Point | None = None
    has_transparency: bool = False

    def explain_no_free_space(self, default: str) -> str:
        """Return the likely cause of a map with no usable free space."""
        if self.has_transparency:
            return "the floor is transparent, which in a ROS map means unknown: paint it white"
        return default


def _replace_nan_yaw(yaw: Any) -> Any:
    """Map savers write NaN if they were given no orientation."""
    return 0 if str(yaw).lower().lstrip("+-.") == "nan" else yaw


class RosMapMetadata(Configurable):
    """The fields of a ROS map's YAML file."""

    image: str
    resolution: Annotated[float, CELL_SIZE_RANGE]
    origin: tuple[float, float, Annotated[float, BeforeValidator(_replace_nan_yaw)]]
    occupied_thresh: Fraction
    free_thresh: Fraction
    mode: Annotated[Literal["trinary", "scale", "raw"], BeforeValidator(lambda x: str(x).lower())]
    negate: bool


def read_map(path: str | Path, cell_size: float = NavigationSettings.cell_size) -> OccupancyGrid:
    """Read a map file in the format of its suffix.

    Args:
        path: A ROS .yaml or .yml file, a Moving AI .map file or a .txt drawing.
        cell_size: Metres per cell. A ROS map has its own `resolution` instead.

    Raises:
        FileNotFoundError: If the file, or the image that it names, does not exist.
        ValueError: If the file is malformed, too large or has no free cell.
    """
    path = Path(path)
    if not path.is_file():
        raise FileNotFoundError(f"{path}: there is no such map file")
    try:
        match path.suffix.lower():
            case ".yaml" | ".yml":
                grid = _read_ros_map(path)
            case ".map":
                grid = _read_moving_ai_map(path, cell_size)
            case ".txt":
                grid = _read_drawing(path, cell_size)
            case _:
                raise ValueError("expected a ROS .yaml, a Moving AI .map or a .txt drawing")
        if not grid.free.any():
            raise ValueError(grid.explain_no_free_space("the map is all wall: no cell is free"))
    except UnicodeDecodeError:
        raise ValueError(f"{path}: the file is not UTF-8 text") from None
    except yaml.MarkedYAMLError as error:
        location = f"line {error.problem_mark.line + 1}" if error.problem_mark else "the file"
        raise ValueError(f"{path}: {location} is not valid YAML: {error.problem}") from None
    except (ValueError, OverflowError, RecursionError, yaml.YAMLError) as error:
        raise ValueError(f"{path}: {error}") from None
    return grid


def _read_text(path: Path, max_bytes: int) -> str:
    if path.stat().st_size > max_bytes:
        raise ValueError(f"the file is too large: the limit is {max_bytes:,} bytes")
    # Text pasted from a web page has no-break spaces, which look like spaces.
    return path.read_text(encoding="utf-8-sig").replace("\N{NO-BREAK SPACE}", " ")


def _check_cell_count(width: int, height: int) -> None:
    if width * height > MAX_CELLS:
        raise ValueError(f"the map is too large: {width} x {height} cells exceed {MAX_CELLS:,}")


def _read_ros_metadata(path: Path) -> RosMapMetadata:
    # The base loader makes only strings, lists and dicts, so a file cannot run code.
    document = yaml.load(_read_text(path, MAX_YAML_BYTES), yaml.BaseLoader)
    if not isinstance(document, dict):
        raise ValueError("a ROS map must consist of 'key: value' lines")
    fields = {"mode": "trinary", "negate": "0"} | {k.lower(): v for k, v in document.items()}
    keys = RosMapMetadata.get_setting_types()
    if missing := [key for key in keys if key not in fields]:
        raise ValueError(f"'{missing[0]}' is missing")
    metadata = RosMapMetadata(**{key: _truncate_containers(fields[key]) for key in keys})
    free_thresh, occupied_thresh = metadata.free_thresh, metadata.occupied_thresh
    if free_thresh > occupied_thresh:
        raise ValueError(f"{free_thresh=} must not exceed {occupied_thresh=}")
    return metadata


def _truncate_containers(value: Any) -> Any:
    """Replace all but short flat lists by their type: YAML aliases can make a `repr` enormous."""
    if isinstance(value, list) and len(value) <= 4:
        return [item if isinstance(item, str) else type(item) for item in value]
    return value if isinstance(value, str) else type(value)


def _read_ros_map(path: Path) -> OccupancyGrid:
    metadata = _read_ros_metadata(path)
    image_path = path.parent / metadata.image
    if not image_path.is_file():  # the directory was moved, perhaps from another system
        image_path = path.parent / PureWindowsPath(metadata.image).name
    if not image_path.is_file():
        raise FileNotFoundError(f"{path}: its image {metadata.image} does not exist")

    brightness, is_opaque, is_lossy = _read_image(image_path)
    grey = np.arange(3 * 255 + 1) / 3  # for every possible brightness
    if metadata.mode == "raw":  # the grey level is a percentage, and above 100 is unknown
        occupancy = np.where(grey.round() <= 100, grey.round() / 100, np.nan)
    else:
        occupancy = (grey if metadata.negate else 255 - grey) / 255
    occupied = (occupancy >= metadata.occupied_thresh)[brightness] & is_opaque
    is_free = occupancy <= metadata.free_thresh
    if metadata.mode == "trinary":  # some savers write a free_thresh that includes unknown cells
        tolerance = (FREE_GREY - UNKNOWN_GREY) / 2 if is_lossy else 0
        is_free &= np.abs(grey - UNKNOWN_GREY) > tolerance
    free = is_free[brightness] & is_opaque & ~occupied
    cells = free[::-1], occupied[::-1], metadata.resolution
    return OccupancyGrid(*cells, metadata.origin, has_transparency=not is_opaque.all())


def _read_image(path: Path) -> tuple[np.ndarray, np.ndarray, bool]:
    """Return each pixel's red + green + blue and opacity, and whether the format is lossy."""
    # PostScript is a program, which Pillow would run with Ghostscript.
    formats = sorted(set(Image.registered_extensions().values()) & Image.OPEN.keys() - {"EPS"})
    try:
        with (
            warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
            Image.open(path, formats=formats) as image,
        ):
            _check_cell_count(*image.size)
            red, green, blue, alpha = map(np.asarray, _to_8_bit(image).convert("RGBA").split())
    except Image.DecompressionBombError:
        raise ValueError(f"{path.name} is too large: the limit is {MAX_CELLS:,} cells") from None
    except (OSError, SyntaxError, ValueError) as error:
        raise ValueError(f"cannot use {path.name} as a map's image: {error}") from None
    return red.astype(np.uint16) + green + blue, alpha == 255, image.format in LOSSY_FORMATS


def _to_8_bit(image: Image.Image) -> Image.Image:
    """Rescale deeper images. Pillow would clip them at 255, which makes unknown cells free."""
    if not image.mode.startswith(("I", "F")):
        return image
    greys = np.asarray(image)
    white = next((level for level in (1, 255, 65535) if greys.max() <= level), None)
    if white is None or greys.min() < 0:
        raise ValueError(f"grey levels must be 0 to 65535, got {greys.min()} to {greys.max()}")
    return Image.fromarray((greys * (255 / white)).round().astype(np.uint8))


def _read_lines(path: Path) -> list[tuple[int, str]]:
    """Return the number and the upper-case text of each line that is not blank."""
    lines = _read_text(path, MAX_CELLS + 1_000_000).upper().split("\n", MAX_LINES)
    if len(lines) > MAX_LINES:
        raise ValueError(f"the file is too large: the limit is {MAX_LINES:,} lines")
    return [(number, line.strip()) for number, line in enumerate(lines, 1) if line.strip()]


def _parse_cells(lines: list[tuple[int, str]], width: int, alphabet: str) -> np.ndarray:
    """Return the characters as an array of bytes, with the last line first."""
    _check_cell_count(width, len(lines))
    deletion_table = str.maketrans("", "", alphabet)
    for number, line in lines:
        if unknown := line.translate(deletion_table):
            raise ValueError(f"line {number} has {unknown[0]!r}, expected one of {alphabet!r}")
        if len(line) != width:
            raise ValueError(f"line {number} has {len(line)} cells, expected {width}")
    text = "".join(line for _, line in reversed(lines))
    return np.frombuffer(text.encode(), "S1").reshape(len(lines), width)


def _read_moving_ai_map(path: Path, cell_size: float) -> OccupancyGrid:
    lines = _read_lines(path)
    header = {words[0]: "".join(words[1:]) for words in (line.split()[:3] for _, line in lines[:4])}
    if header.keys() != {"TYPE", "HEIGHT", "WIDTH", "MAP"}:
        raise ValueError("expected the header lines 'type octile', 'height H', 'width W' and 'map'")
    if not (header["WIDTH"].isdecimal() and header["HEIGHT"].isdecimal()):
        raise ValueError("the header's height and width must be integers")
    width, height, rows = int(header["WIDTH"]), int(header["HEIGHT"]), lines[4:]
    _check_cell_count(width, height)
    if len(rows) != height:
        raise ValueError(f"the header gives a height of {height}, but {len(rows)} rows follow")
    free = np.isin(_parse_cells(rows, width, ".GS@OTW").view(np.uint8), list(b".GS"))
    return OccupancyGrid(free, ~free, cell_size)


def _read_drawing(path: Path, cell_size: float) -> OccupancyGrid:
    lines = _read_lines(path)
    if not lines:
        raise ValueError("the file is empty")
    cells = _parse_cells(lines, len(lines[0][1]), "#.SG")

    def find_marker(marker: bytes) -> Point | None:
        rows, columns = np.nonzero(cells == marker)
        if len(rows) > 1:
            raise ValueError(f"there are {len(rows)} {marker.decode()} markers, expected at most 1")
        if len(rows) == 0:
            return None
        return (columns.item() + 0.5) * cell_size, (rows.item() + 0.5) * cell_size

    wall = cells == b"#"
    return OccupancyGrid(~wall, wall, cell_size, start=find_marker(b"S"), goal=find_marker(b"G"))
