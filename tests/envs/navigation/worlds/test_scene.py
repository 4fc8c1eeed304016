import math

import pytest


@pytest.mark.parametrize("angle", [0, 0.3, 0.6, math.pi / 4])
def test_shortest_path_is_straight_in_free_space(make_text_env, angle):
    env = make_text_env("............ " * 12)
    env.reset(
        options={"start": (1, 1, 0), "goal": (1 + 9 * math.cos(angle), 1 + 9 * math.sin(angle))}
    )
    assert env.simulator.compute_shortest_path_length(0) == pytest.approx(9 - 0.4, rel=0.01)


def test_shortest_path_around_wall_matches_analytic_length(make_text_env):
    env = make_text_env("...... ####.. ......", start=(1, 0.5, 0), goal=(1, 2.5))
    env.reset()
    radius, to_corner = env.body.radius, math.hypot(3, 0.5)
    arc = math.pi / 2 - math.atan2(0.5, 3) + math.asin(radius / to_corner)
    exact = 2 * (math.sqrt(to_corner**2 - radius**2) + radius * arc) + 1 - 0.4
    assert env.simulator.compute_shortest_path_length(0) == pytest.approx(exact, rel=0.03)
