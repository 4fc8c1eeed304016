import pytest

from somrl.envs.dynamic_window import DynamicWindow


@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.parametrize("drive", ["omni", "differential"])
def test_dynamic_window_avoids_obstacles(measure_success_rate, drive, continuous):
    robot = {"drive": drive, "continuous": continuous, "max_episode_steps": 200}
    assert measure_success_rate(DynamicWindow, 30, **robot) >= 0.9
    assert measure_success_rate(DynamicWindow, 30, world="office", unmapped=4, **robot) >= 0.7
