import gymnasium as gym
import pytest

from somrl.envs import ENV_ID


@pytest.fixture
def directory(tmp_path):
    (tmp_path / "old [1]").mkdir()
    for name in "b.txt", "a.TXT", "old [1]/c.txt":
        (tmp_path / name).write_text("....\n....")
    for name in "notes.md", "._a.txt":
        (tmp_path / name).write_text("no map")
    return tmp_path


@pytest.mark.parametrize(
    ("world", "expected"),
    [("", "ab"), ("*", "ab"), ("b*", "b"), ("**/*.txt", "bc"), ("old [1]", "c")],
)
def test_directory_or_glob_expands_to_map_files(directory, world, expected):
    worlds = gym.make(ENV_ID, world=str(directory / world)).unwrapped.simulator.worlds
    assert "".join(world.name[-5] for world in worlds) == expected


def test_glob_without_maps_is_named_in_error(directory):
    with pytest.raises(FileNotFoundError, match=r"\*\.md: no map file"):
        gym.make(ENV_ID, world=directory / "*.md")
