import math

import numpy as np
import pytest

DIFFERENTIAL = {"drive": "differential", "guidance": "straight"}
WIDE_HALL = "......... " * 5


def test_sector_detects_obstacle_between_rays(make_text_env):
    rows = np.full((60, 60), ".")
    rows[27, 45] = "#"  # 0.05 m square, 0.78 m ahead and 9 degrees to the left
    settings = {"cell_size": 0.05, "start": (1.5, 1.5, 0), "goal": (1, 1), "sensor_range": 1}
    rows = " ".join(map("".join, rows))
    assert make_text_env(rows, **settings).reset()[0]["proximity"].min() == 1
    proximity = make_text_env(rows, **DIFFERENTIAL, **settings).reset()[0]["proximity"]
    assert proximity[1] == pytest.approx(0.75 - 0.21, abs=0.02)


def test_partial_view_is_ordered_right_to_left(make_text_env):
    env = make_text_env(WIDE_HALL, field_of_view=1.5 * math.pi, sensors=3, sensor_range=2)
    observation, _ = env.reset(options={"start": (0.3, 1, 0), "goal": (8, 1)})
    assert env.body.angles == pytest.approx([-math.pi / 2, 0, math.pi / 2])
    assert observation["proximity"] == pytest.approx([(1 - 0.165) / 2, 1, 1])
    assert make_text_env(WIDE_HALL, field_of_view=6.28).body.angles[0] == 0
