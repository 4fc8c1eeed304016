import itertools
import math
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from scan_fixtures import RecordingPolicy, make_scan, simulate_scan

import somrl
from somrl.envs import ENV_ID
from somrl.envs.dynamic_window import DynamicWindow
from somrl.envs.navigation.deployment.scan_history import MAX_POINTS, MAX_RECORDS
from somrl.envs.navigation.kinematics import MAX_MOTION
from somrl.envs.navigation.robot_geometry import transform_points

GOAL = (3.0, 0.0)
STOP = (0, 0, 0)


def make_controller(action=0, mount=(0, 0, 0), **settings):
    env = gym.make(ENV_ID, **{"drive": "differential"} | settings)
    return somrl.ScanController(RecordingPolicy(action), env, speed=0.4, mount=mount)


def read_proximity(controller, scan):
    controller.command(scan, GOAL)
    return controller.agent.observation["proximity"]


@pytest.mark.parametrize(
    ("beams", "angle_min", "span", "mount"),
    [
        (1080, -math.pi, math.tau, (0, 0, 0)),
        (720, 0, math.tau, (0.1, -0.05, math.pi)),
        (450, math.pi, -math.tau, (-0.1, 0, 1.0)),
    ],
)
@pytest.mark.parametrize("view", [math.tau, 4.0])
def test_scan_readings_match_simulator(beams, angle_min, span, mount, view):
    env = gym.make(ENV_ID, drive="differential", field_of_view=view).unwrapped
    controller, errors = make_controller(mount=mount, field_of_view=view), []
    for seed in range(30):
        env.reset(seed=seed, options={"start": (5, 5, seed), "goal": (1, 1)})
        obstacles = env.simulator._obstacles.data[0, 4:]
        obstacles[obstacles[:, 4] == 0, :2] = -9  # only the discs stay
        observation = env.step(5)[0]
        scanner = *transform_points(np.array(mount[:2]), env.pose), env.pose[2] + mount[2]
        scan = simulate_scan(
            obstacles[obstacles[:, 4] > 0][:, [0, 1, 4]], scanner, beams, angle_min, span
        )
        near = observation["proximity"] < 1
        errors += list(abs(read_proximity(controller, scan) - observation["proximity"])[near])
    assert len(errors) > 20
    assert np.median(errors) < 0.015
    assert np.quantile(errors, 0.9) < 0.08


@pytest.mark.parametrize("drive", ["omni", "differential"])
def test_scan_detects_thin_obstacle_between_rays(drive):
    disc = 0.8 * math.cos(0.12), 0.8 * math.sin(0.12), 0.01
    readings = read_proximity(make_controller(drive=drive), simulate_scan(disc, (0, 0, 0), 1080))
    assert readings[0] == pytest.approx((0.79 - 0.21) / 1.2, abs=0.01)
    assert (readings[1:] == 1).all()


@pytest.mark.parametrize("invalid_range", [math.nan, 0, -1, 0.01, 65.5])
def test_scan_ignores_invalid_ranges(invalid_range):
    ranges = np.full(360, 0.81)
    expected = read_proximity(make_controller(), make_scan(ranges))
    ranges[::2] = ranges[170:190] = invalid_range
    assert read_proximity(make_controller(), make_scan(ranges)) == pytest.approx(expected, abs=0.02)
    assert make_controller().command(make_scan([invalid_range] * 360), GOAL) == STOP


def test_scan_handles_infinities_and_range_limits():
    assert make_controller().command(make_scan([]), GOAL) == STOP
    assert make_controller().command(make_scan([0] * 90, range_min=0), GOAL) == STOP
    assert make_controller().command(make_scan([math.inf] * 90), GOAL) == pytest.approx((0.4, 0, 0))
    assert (
        read_proximity(make_controller(), make_scan(np.float32([0.9] * 90), range_max=0.9)) == 1
    ).all()
    too_close = make_scan([math.inf] * 180 + [-math.inf] + [math.inf] * 179, range_min=0.12)
    assert read_proximity(make_controller(), too_close).tolist() == [0] + [1] * 23


def test_scan_fills_empty_sectors_and_clears_those_out_of_view():
    assert read_proximity(make_controller(), make_scan([0.8] * 8)).max() < 0.55
    readings = read_proximity(make_controller(), make_scan([0.8] * 180, -math.pi / 2, math.pi))
    assert readings[:7].max() < 0.55
    assert (readings[9:16] == 1).all()


def test_command_scales_velocities_and_stops_at_goal():
    empty_scan, turn = make_scan([math.inf] * 90), 2 * MAX_MOTION[2]
    omni = make_controller([1, -1, 0.5], drive="omni", continuous=True)
    assert omni.command(empty_scan, (3, -4)) == pytest.approx((0.4, -0.2, turn / 2))
    assert omni.agent.observation["goal"] == pytest.approx([0.6, -0.8])
    differential = make_controller([0.5, -7], continuous=True)
    assert differential.command(empty_scan, GOAL) == pytest.approx((0.2, 0, -turn))
    differential.command(empty_scan, GOAL)
    assert differential.agent.observation["turning"] == pytest.approx(-1)
    assert differential.command(empty_scan, (0, 0)) == STOP


def simulate_drive(controller, rate, seconds, get_discs):
    """Yield each position of a robot whose goal is (5, 0)."""
    x = y = heading = 0.0
    for step in range(int(seconds * rate)):
        goal = transform_points(np.array([5 - x, -y]), (0, 0, -heading))
        scan = simulate_scan(get_discs(step / rate), (x, y, heading))
        scan.scan_time = 1 / rate
        forward, _, turn = controller.command(scan, goal)
        yield x, y
        x, y = transform_points(np.array([forward / rate, 0]), (x, y, heading + turn / rate / 2))
        heading += turn / rate


@pytest.mark.parametrize("rate", [5, 10, 40])
def test_controller_avoids_thin_obstacle_at_any_rate(rate):
    env = gym.make(ENV_ID, drive="differential")
    controller = somrl.ScanController(DynamicWindow(env), env, speed=0.4)
    trail = np.array(list(simulate_drive(controller, rate, 25, lambda time: (2, 0.05, 0.02))))
    assert math.dist(trail[-1], (5, 0)) < 0.1
    assert np.hypot(*(trail - (2, 0.05)).T).min() > 0.185


@pytest.mark.parametrize("rate", [5, 10, 40])
def test_change_excludes_ego_motion_at_any_rate(rate):
    def measure_change(speed):
        controller = make_controller([0.5, 0.3], continuous=True, pedestrians=1)
        list(
            simulate_drive(
                controller, rate, 1 + 1 / rate, lambda time: (1.1 + speed * (time - 1), 0, 0.2)
            )
        )
        return controller.agent.observation["change"]

    assert measure_change(0) == pytest.approx([0, 0, 0], abs=0.02)
    assert measure_change(-0.16) == pytest.approx([-0.27, 0.05, -0.27], abs=0.08)


def test_history_is_bounded_for_dense_and_fast_scans():
    controller = make_controller(pedestrians=1)
    for _ in range(300):
        controller.command(make_scan(np.ones(1441)), GOAL, 0.004)
        assert len(controller._history.records) <= MAX_RECORDS
    assert len(controller._history.records[0].points) <= MAX_POINTS
    assert controller._history.records[0].age > 0.99


@pytest.mark.parametrize("rounding_error", [-1e-6, 1e-6])
def test_beam_on_edge_belongs_to_anticlockwise_sector(rounding_error):
    scan = make_scan([0.8] + [math.inf] * 359, math.radians(7.5) + rounding_error)
    assert np.flatnonzero(read_proximity(make_controller(), scan) < 1).tolist() == [1]


@pytest.mark.parametrize(
    ("scan", "goal", "cause"),
    [
        (make_scan([1] * 360, -180, 360), GOAL, "radians"),
        (make_scan([1] * 9, span=0), GOAL, "angle_increment=0"),
        (make_scan([1] * 9, range_max=0), GOAL, "range_max"),
        (make_scan([[1] * 9]), GOAL, "one-dimensional"),
        (make_scan([1] * 9), (math.nan, 0), "goal=.* finite"),
    ],
)
def test_command_rejects_invalid_arguments(scan, goal, cause):
    with pytest.raises(ValueError, match=cause):
        make_controller().command(scan, goal)


def test_controller_rejects_invalid_arguments():
    env = gym.make(ENV_ID)
    agent = somrl.QLearning(somrl.SOMObservation(env, maps=1))
    with pytest.raises(ValueError, match="speed"):
        somrl.ScanController(agent, env, speed=0)
    with pytest.raises(ValueError, match="must be the robot"):
        somrl.ScanController(agent, gym.make("CartPole-v1"), speed=1)
    with pytest.raises(ValueError, match="proximity"):
        somrl.ScanController(agent, gym.make(ENV_ID, sensors=8), speed=1)


def make_ros2_stamp(seconds):
    sec, nanosec = divmod(1_800_000_000 * 10**9 + round(seconds * 1e9), 10**9)
    return SimpleNamespace(sec=sec, nanosec=nanosec)


def sense_changes(times, make_stamp=None, scan_time=0.0, elapsed=None):
    """Return `change` after each scan of an approaching pedestrian, from a robot at rest."""
    controller, changes = make_controller([0, 0], continuous=True, pedestrians=1), []
    for time in times:
        scan = simulate_scan((1.1 - 0.16 * time, 0, 0.2), (0, 0, 0))
        scan.scan_time = scan_time
        if make_stamp:
            scan.header = SimpleNamespace(stamp=make_stamp(time))
        controller.command(scan, GOAL, elapsed)
        changes.append(controller.agent.observation["change"])
    return np.array(changes)


@pytest.mark.parametrize("scan_time", [0.0, 0.05])
@pytest.mark.parametrize(
    "make_stamp",
    [make_ros2_stamp, float, lambda time: SimpleNamespace(secs=7, nsecs=round(time * 1e9))],
)
def test_elapsed_time_comes_from_stamps(make_stamp, scan_time):
    times = np.arange(5) * 0.2
    changes = sense_changes(times, make_stamp, scan_time)
    assert not changes[0].any()
    assert changes[-1, 0] < -0.1
    np.testing.assert_allclose(changes, sense_changes(times, elapsed=0.2), atol=1e-6)


def test_repeated_stamp_keeps_history_and_backward_stamp_clears_it():
    expected = sense_changes([0, 0.2, 0.4], make_ros2_stamp)
    changes = sense_changes([0, 0.2, 0.2, 0.4, 0, 0.2], make_ros2_stamp)
    np.testing.assert_array_equal(changes, expected[[0, 1, 1, 2, 0, 1]])


def test_elapsed_time_without_stamps_is_scan_time_or_clock(monkeypatch):
    times = np.arange(5) * 0.25
    expected = sense_changes(times, elapsed=0.25)
    np.testing.assert_array_equal(sense_changes(times, lambda time: 0.0, 0.25), expected)
    monkeypatch.setattr(
        "somrl.envs.navigation.deployment.scan_controller.monotonic",
        itertools.count(0, 0.25).__next__,
    )
    np.testing.assert_array_equal(sense_changes(times), expected)
