"""Four kernels and the planner each compute the distance from the body to a point.

They are separate because a cached kernel misses edits in other files. For a point with the gaps
(forward, lateral) beyond the body's edges, `physics` gives their Euclidean norm, `laser_scan` the
distance along the ray from the centre, and the others their maximum. All are equal where the
point lies on an axis of the body.
"""

import math

import gymnasium as gym
import numpy as np
import pytest

from somrl.envs import ENV_ID, dynamic_window
from somrl.envs.navigation.deployment.laser_scan import compute_proximity
from somrl.envs.navigation.physics import compute_gap
from somrl.envs.navigation.robot_geometry import to_local_frame, transform_points
from somrl.envs.navigation.simulation.observations import (
    CLEARANCE_RANGE,
    PROBE_MOTIONS,
    compute_clearance,
)
from somrl.envs.planner import SAFETY_MARGIN, Planner

POINT_RADIUS = 1e-12  # makes `compute_gap` treat a point as a disc


@pytest.fixture
def env():
    return gym.make(ENV_ID, body_length=0.5, body_width=0.3).unwrapped


def compute_euclidean_gap(body, point, pose):
    return compute_gap((*point, 0.0, 0.0, POINT_RADIUS), pose, body.half_size)


def compute_radial_gap(body, point, pose):
    return np.nanmin(compute_proximity(np.array([point]), body, pose)) * body.sensor_range


def compute_arc_gap(body, point, motion):
    points, motion = np.array([point]), np.array(motion)
    return dynamic_window._simulate_arc(points, motion, 1.0, body.half_size, 0.0)[0]


def compute_end_pose(motion):
    forward, _, turn = motion
    chord = forward * np.sinc(turn / math.tau)
    return chord * math.cos(turn / 2), chord * math.sin(turn / 2), turn


@pytest.mark.parametrize("motion", PROBE_MOTIONS)
@pytest.mark.parametrize("gap", [0.01, 0.1])
@pytest.mark.parametrize("axis", [(1, 0), (-1, 0), (0, 1), (0, -1)])
def test_kernels_are_equal_on_body_axes(env, axis, gap, motion):
    body, pose = env.body, compute_end_pose(motion)
    point = transform_points(np.multiply(axis, np.add(body.half_size, gap)), pose).tolist()
    assert compute_euclidean_gap(body, point, pose) == pytest.approx(gap)
    assert compute_radial_gap(body, point, pose) == pytest.approx(gap, abs=1e-6)
    assert compute_arc_gap(body, point, motion) == pytest.approx(gap)


@pytest.mark.parametrize(("probe", "motion"), list(enumerate(PROBE_MOTIONS)))
@pytest.mark.parametrize("reading", [0.01, 0.05, 0.15, 0.22])
def test_kernels_agree_on_sensed_points(env, reading, probe, motion):
    body, pose, planner = env.body, compute_end_pose(motion), Planner(env)
    min_gap, max_gap = CLEARANCE_RANGE
    for sensor in range(body.sensors):
        proximity = np.ones((1, body.sensors), np.float32)
        proximity[0, sensor] = reading
        point = body.ray_ends(proximity)[0, sensor].tolist()
        gaps = np.abs(to_local_frame(point, pose)) - body.half_size
        gap = gaps.max()

        assert compute_arc_gap(body, point, motion) == pytest.approx(
            min(gap, dynamic_window.MAX_GAP)
        )
        # The observation takes the arc's length for its chord, which is 0.4 mm too long at most.
        observed = min_gap + (max_gap - min_gap) * compute_clearance(body, proximity)[0, probe]
        assert observed == pytest.approx(np.clip(gap, min_gap, max_gap), abs=5e-4)
        euclidean = compute_euclidean_gap(body, point, pose)
        assert euclidean == pytest.approx(np.hypot(*gaps.clip(0)), abs=1e-9)
        radial = compute_radial_gap(body, point, pose)
        assert radial >= euclidean - 1e-6
        assert (radial > 0) == (gap > 0)
        margin = SAFETY_MARGIN if motion[0] else 0
        cost = planner._compute_collision_cost(proximity, np.array([[pose]])).item()
        assert cost / 1000 == pytest.approx(max(margin - gap, 0), abs=1e-6)
