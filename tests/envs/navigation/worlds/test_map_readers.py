import math

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from somrl.envs import ENV_ID
from somrl.envs.navigation.worlds.map_readers import read_map

ROS = """image: map.png
resolution: 1
origin: [0, 0, 0]
negate: 0
occupied_thresh: 0.6
free_thresh: 0.2
"""
MOVING_AI = "type octile\nheight 2\nwidth 4\nmap\n.GS@\nOTW.\n"
DRAWING = "S.#\n#.G\n"


@pytest.fixture
def write_map(tmp_path):
    def write_files(name, text, pixels=((255, 0),)):
        Image.fromarray(np.array(pixels, np.uint8)).save(tmp_path / "map.png")
        (tmp_path / name).write_bytes(text.encode())
        return tmp_path / name

    return write_files


def format_grid(grid):
    """Return the rows, top first: . is free, # is occupied and ? is unknown."""
    cells = np.where(grid.free, ".", np.where(grid.occupied, "#", "?"))
    return " ".join("".join(row) for row in cells[::-1])


@pytest.mark.parametrize(
    ("text", "pixels", "expected"),
    [
        (ROS, [[102, 103], [203, 204]], "#? ?."),  # both thresholds are inclusive
        (ROS.replace("negate: 0", "negate: true"), [[51, 52, 152, 153]], ".??#"),
        (ROS.replace("negate: 0", "negate: Yes"), [[0, 255]], ".#"),
        (ROS.replace("0.2", "0.25"), [[204, 205, 206]], ".?."),
        (ROS.replace("0.2", "0.25") + "mode: scale", [[205]], "."),
        (ROS + "mode: scale", [[0, 150, 255]], "#?."),
        (ROS + "mode: raw", [[0, 40, 100, 101, 255]], ".?#??"),
        (ROS, [[(255, 255, 255, 255), (255, 255, 255, 0), (0, 255, 0, 255)]], ".?#"),
    ],
)
def test_ros_map_classifies_cells(write_map, text, pixels, expected):
    assert format_grid(read_map(write_map("m.yaml", text, pixels))) == expected


def make_room_image():
    """Return a room surrounded by unknown cells, in a map saver's grey levels."""
    pixels = np.full((60, 60), 205, np.uint8)
    pixels[19:41, 19:41], pixels[21:39, 21:39] = 0, 254
    return pixels


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("0.2", "0.25"),
        ("negate: 0", "negate: no"),
        ("0, 0, 0", "0, 0, -nan"),
        ("0, 0, 0", "0, 0, .NaN"),
        ("map.png", "/old-laptop/maps/map.png"),
        ("map.png", r"C:\maps\map.png"),
    ],
)
def test_ros_map_accepts_map_saver_variants(write_map, old, new):
    grid = read_map(write_map("m.yaml", ROS.replace(old, new), make_room_image()))
    assert grid.origin == (0, 0, 0)
    assert (grid.free == (make_room_image() == 254)).all()


@pytest.mark.parametrize(
    ("suffix", "white"),
    [
        *[(suffix, np.uint8(255)) for suffix in ("jpg", "webp", "gif", "tif")],
        *[(suffix, np.uint16(65535)) for suffix in ("png", "pgm")],
        ("tif", np.float32(1)),
    ],
)
def test_ros_map_blocks_unknown_cells_in_any_image_format(write_map, tmp_path, suffix, white):
    greys = (make_room_image() * (white / 255)).astype(white.dtype)
    Image.fromarray(greys).save(tmp_path / f"room.{suffix}")
    text = ROS.replace("map.png", f"room.{suffix}").replace("0.2", "0.25")
    free = read_map(write_map("m.yaml", text)).free
    assert free[23:37, 23:37].all()
    assert free.sum() <= 18 * 18 + 4


def test_ros_map_rejects_postscript(write_map, tmp_path):
    Image.fromarray(make_room_image()).save(tmp_path / "room.eps")
    with pytest.raises(ValueError, match="cannot identify"):
        read_map(write_map("m.yaml", ROS.replace("map.png", "room.eps")))


@pytest.mark.parametrize("white_pixel_count", [0, 1])
def test_ros_map_reports_transparent_floor(write_map, white_pixel_count):
    pixels = np.zeros((20, 20, 4))
    pixels[0, :, 3], pixels[5, :white_pixel_count] = 255, 255
    path = write_map("m.yaml", ROS.replace("resolution: 1", "resolution: 0.1"), pixels)
    with pytest.raises(ValueError, match=r"m\.yaml: the floor is transparent"):
        gym.make(ENV_ID, world=path)


def test_text_maps_classify_cells(write_map):
    assert format_grid(read_map(write_map("m.map", MOVING_AI))) == "...# ###."
    grid = read_map(write_map("m.txt", DRAWING), cell_size=2)
    assert (format_grid(grid), grid.start, grid.goal) == ("..# #..", (1, 3), (5, 1))


def test_ros_origin_translates_and_rotates_map(write_map):
    text = ROS.replace("[0, 0, 0]", f"[10, 20, {math.pi / 2}]")
    path = write_map("m.yaml", text, [[255, 255, 150]])  # a strip from (10, 20) up, left of x = 10
    env = gym.make(
        ENV_ID, world=path, start=(9.5, 21, math.pi / 2), goal=(9.5, 20.4), guidance="straight"
    ).unwrapped
    observation, _ = env.reset()
    assert observation["proximity"][0] * env.body.sensor_range == pytest.approx(1 - 0.21)
    assert observation["goal"] == pytest.approx([-1, 0], abs=1e-6)
    assert env.pose == pytest.approx((9.5, 21, math.pi / 2))


@pytest.mark.parametrize(
    ("name", "text"), [("m.yaml", ROS), ("m.map", MOVING_AI), ("m.txt", DRAWING)]
)
def test_read_map_ignores_case_and_whitespace(write_map, name, text):
    variant = "\ufeff\n" + text.swapcase().replace("MAP.PNG", "map.png").replace("\n", " \r\n\r\n")
    variant = variant.replace(" ", "\N{NO-BREAK SPACE}")
    expected, actual = read_map(write_map(name, text)), read_map(write_map(name.upper(), variant))
    assert (format_grid(actual), actual.start, actual.goal) == (
        format_grid(expected),
        expected.start,
        expected.goal,
    )


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("m.txt", "", "empty"),
        ("m.txt", "##\n##", "all wall"),
        ("m.txt", "...\n\n..", "line 3 has 2 cells"),
        ("m.txt", "..\n.x", "line 2 has 'X'"),
        ("m.txt", "G.G", "2 G markers"),
        ("m.txt", ".\n" * 100_001, "too large"),
        ("m.map", "....", "header"),
        ("m.map", MOVING_AI.replace("2", "3"), "height of 3, but 2 rows"),
        ("m.map", MOVING_AI.replace("2", "two"), "must be integers"),
        ("m.map", MOVING_AI.replace("4", "999999999"), "too large"),
        ("m.yaml", "- 1", "key: value"),
        ("m.yaml", "image: [", "line 1 is not valid YAML"),
        ("m.yaml", ROS.replace("resolution", "scale"), "'resolution' is missing"),
        ("m.yaml", ROS.replace("resolution: 1", "resolution: 0"), "resolution='0' is not valid"),
        ("m.yaml", ROS.replace("0.6", "0,6"), "occupied_thresh='0,6' .* valid number"),
        (
            "m.yaml",
            ROS.replace("0.6", "0.1"),
            "free_thresh=0.2 must not exceed occupied_thresh=0.1",
        ),
        ("m.yaml", ROS.replace("0, 0, 0", "0, 0"), "origin"),
        (
            "m.yaml",
            ROS.replace(": 1", ": !!python/object/apply:int [1]"),
            "resolution=.* valid number",
        ),
        ("m.yaml", ROS.replace("map.png", "m.yaml"), "cannot use m.yaml"),
        ("m.yaml", ROS + "mode: fuzzy", "mode"),
        ("m.yaml", ROS + "#" * 30_000, "too large"),
        ("m.csv", "..", "expected a ROS .yaml"),
    ],
    ids=lambda value: value[-20:],
)
def test_invalid_map_error_names_file_and_cause(write_map, name, text, cause):
    with pytest.raises(ValueError, match=f"(?s){name}: .*{cause}"):
        gym.make(ENV_ID, world=write_map(name, text))


@pytest.mark.parametrize(
    ("header", "cause"),
    [("6000 6000", "too large"), ("90000 90000", "too large"), ("9 9", "cannot use")],
)
def test_image_size_is_checked_before_decoding(write_map, header, cause):
    write_map("truncated.pgm", f"P5 {header} 255 ")
    with pytest.raises(ValueError, match=f"m.yaml: .*{cause}"):
        read_map(write_map("m.yaml", ROS.replace("map.png", "truncated.pgm")))


@pytest.fixture(scope="module")
def valid_maps(tmp_path_factory):
    """Write a map in each format, and return the `world` that reads each file."""
    directory = tmp_path_factory.mktemp("valid_maps")
    texts = {"m.map": MOVING_AI, "m.txt": "S..#\n#..G\n", "m.yaml": ROS}
    worlds = {name: name for name in texts}
    for name in "map.png", "map.pgm", "map.bmp":
        Image.fromarray(np.array([[255, 255, 0], [255, 255, 150]], np.uint8)).save(directory / name)
        texts[f"{name}.yaml"], worlds[name] = ROS.replace("map.png", name), f"{name}.yaml"
    for name, text in texts.items():
        (directory / name).write_text(text)
    return {directory / name: directory / world for name, world in worlds.items()}


@settings(max_examples=300)
@given(st.data(), st.binary(max_size=2), st.sampled_from([0, 1, 2, 10_000]))
def test_corrupted_map_is_usable_or_named_in_error(valid_maps, data, inserted, removed):
    file = data.draw(st.sampled_from(list(valid_maps)))
    content = file.read_bytes()
    index = data.draw(st.integers(0, len(content)))
    file.write_bytes(content[:index] + inserted + content[index + removed :])
    try:
        env = gym.make(ENV_ID, world=valid_maps[file], disable_env_checker=True)
        env.reset(seed=0)
    except (ValueError, FileNotFoundError) as error:
        assert str(error).startswith(str(valid_maps[file]))
    else:
        assert env.step(0)[0] in env.observation_space
    finally:
        file.write_bytes(content)


def test_read_map_names_missing_files(write_map, tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\.map"):
        read_map(tmp_path / "absent.map")
    with pytest.raises(FileNotFoundError, match=r"m\.yaml.*absent\.png"):
        read_map(write_map("m.yaml", ROS.replace("map.png", "absent.png")))


@pytest.mark.parametrize(
    ("name", "shape", "occupied", "free"),
    [
        ("depot", (307, 604), 5947, 170_587),
        ("tb3_sandbox", (384, 384), 870, 7903),
        ("testmap", (10, 10), 29, 71),
    ],
)
def test_nav2_maps_have_expected_cell_counts(shared_maps, name, shape, occupied, free):
    grid = read_map(shared_maps / "ros" / f"{name}.yaml")
    assert (grid.free.shape, grid.occupied.sum(), grid.free.sum()) == (shape, occupied, free)


@pytest.mark.parametrize("suffix", ["pgm", "bmp"])
def test_image_formats_agree(shared_maps, write_map, suffix):
    original = shared_maps / "ros" / "testmap.yaml"
    text = original.read_text().replace("testmap.png", str(original.with_suffix(f".{suffix}")))
    assert format_grid(read_map(write_map("m.yaml", text))) == format_grid(read_map(original))


def test_moving_ai_maps_have_one_free_cell_per_dot(shared_maps):
    paths = list(shared_maps.glob("movingai/*.map"))
    assert paths
    assert all(read_map(p).free.sum() == p.read_text().count(".") for p in paths)


@pytest.mark.parametrize("key", ["image", "resolution", "origin", "negate", "mode"])
def test_ros_map_error_does_not_expand_yaml_aliases(write_map, key):
    aliases = [f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(10)]
    text = ROS + "a0: &a0 [x]\n" + "".join(aliases) + f"{key}: *a10\n"
    with pytest.raises(ValueError, match=f"{key}=") as error:
        read_map(write_map("m.yaml", text))
    assert len(str(error.value)) < 500
