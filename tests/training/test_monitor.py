"""The writer and the readers of `monitor.csv` agree on its format."""

import pytest

from somrl.tabular.transitions import Episode
from somrl.training.monitor import MONITOR_FILE, MonitorWriter, read_monitor, truncate_monitor


@pytest.fixture
def path(tmp_path):
    """A log with two episodes, and the partial line that a killed run leaves."""
    path = tmp_path / "run" / MONITOR_FILE
    with MonitorWriter(path, "Line-v0") as writer:
        writer.write_episode(Episode(0.1, 3), 1.0)
        writer.write_episode(Episode(-2.0, 4), 2.0)
    with path.open("a") as file:
        file.write("7.5,")
    return path


def test_read_monitor_skips_a_partial_line(path):
    assert read_monitor(path).tolist() == [[0.1, 3], [-2, 4]]
    assert read_monitor(path.parent).tolist() == [[0.1, 3], [-2, 4]]


def test_read_monitor_rejects_another_file(path):
    path.write_text("a,b\n" * 3)
    with pytest.raises(ValueError, match="is not a monitor log"):
        read_monitor(path)


@pytest.mark.parametrize(("episode_count", "expected"), [(0, [9]), (1, [3, 9]), (5, [3, 4, 9])])
def test_truncate_monitor_leaves_a_log_that_can_be_continued(path, episode_count, expected):
    truncate_monitor(path, episode_count)
    with MonitorWriter(path, "Line-v0", append=True) as writer:
        writer.write_episode(Episode(1.0, 9), 3.0)
    assert read_monitor(path)[:, 1].tolist() == expected


def test_truncate_monitor_ignores_a_missing_file(tmp_path):
    truncate_monitor(tmp_path / MONITOR_FILE, 1)
    assert not list(tmp_path.iterdir())
