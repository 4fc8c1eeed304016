"""The C of an exported `ScanController`, against its `command`."""

import ctypes
import math
import re
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from microcontrollers import (
    CORTEX_M4,
    UNO,
    compile_source,
    measure_program_flash,
    requires_arm,
    requires_avr,
    run_in_simavr,
)
from scan_fixtures import (
    CompiledController,
    RecordingPolicy,
    build_library,
    make_exportable_controller,
    make_scan,
    simulate_scan,
)

import somrl
from somrl.envs import ENV_ID
from somrl.envs.dynamic_window import DynamicWindow
from somrl.exporters.c_constants import format_c_array

GOAL, STOP = (3.0, 0.0), (0, 0, 0)
SCANNERS = [  # beams, angle_min, span, range_min, range_max, the range of a beam that hit nothing
    (360, 0, math.tau, 0.12, 3.5, 0),
    (720, -math.pi, math.tau, 0.15, 12, math.inf),  # with beams on the edges of sectors
    (1081, -0.75 * math.pi, 1.5 * math.pi * 1081 / 1080, 0.023, 60, 65.533),
    (811, 0.75 * math.pi, -1.5 * math.pi, 0.05, 2.3, 2.3),  # inverted
    (640, -0.52, 1.04, 0.45, 10, math.nan),  # a depth camera
    (8, 0, math.tau, 0, math.inf, math.inf),  # a ring of sonars
]
SCAN_INTERVALS = [0.025, 0.1, 0.2, 0.03, 0.47, 0, -5, 1.0, 0.8]
INTERVAL_PROBABILITIES = [0.4, 0.2, 0.1, 0.1, 0.04, 0.07, 0.03, 0.03, 0.03]
SETTINGS = {
    "differential": {"drive": "differential"},
    "omni": {"mount": (-0.1, 0.05, math.pi), "sensors": 7, "body_length": 0.3},
    "partial view": {"drive": "differential", "field_of_view": 1.5 * math.pi, "pedestrians": 1},
    "continuous omni": {"continuous": True, "sense_change": True, "mount": (0.2, -0.1, 1)},
    "continuous differential": {"drive": "differential", "continuous": True, "sensor_range": 2},
    "one sensor": {"sensors": 1},
}

# Each row is angle_min, angle_increment, range_min, range_max, the goal, elapsed and the ranges.
REPLAY_SOURCE = """#include "robot.h"
%(rows)s
static robot_state state;
static void run(void)
{
    float row[sizeof rows[0] / sizeof(float)], velocity[3];
    for (unsigned i = 0; i < sizeof rows / sizeof row; i++) {
        memcpy_P(row, rows[i], sizeof row);
        const long beam_count = sizeof row / sizeof(float) - 7;
        const robot_scan scan = {row + 7, beam_count, row[0], row[1], row[2], row[3]};
        robot_compute_command(&state, &scan, row + 4, row[6], velocity);
        for (int axis = 0; axis < 3; axis++)
            print_float(velocity[axis]);
    }
}
"""
CALLER_SOURCE = """#include "robot.h"
robot_state state;
robot_scan scan;
float goal[2], velocity[3];
int main(void) { return robot_compute_command(&state, &scan, goal, *goal, velocity); }
"""


def generate_scans(scanner, rng, count):
    """Yield stamped scans of moving discs, with a driver's types, noise and faults."""
    beams, angle_min, span, range_min, range_max, miss_range = scanner
    angles, distances = rng.uniform(0, math.tau, 7), rng.uniform(0.45, 2, 7)
    discs = np.column_stack([distances * np.cos(angles), distances * np.sin(angles), [0.15] * 7])
    nanoseconds = 1_800_000_000 * 10**9
    for interval in rng.choice(SCAN_INTERVALS, count, p=INTERVAL_PROBABILITIES):
        discs[:, :2] += rng.normal(0, 0.02, (7, 2))
        ranges = simulate_scan(discs, (0, 0, 0), beams, angle_min, span).ranges
        ranges = np.where(ranges < range_max, ranges + rng.normal(0, 0.01, beams), miss_range)
        ranges[ranges < range_min] = -math.inf if miss_range else 0
        faults = rng.choice([math.nan, 0, -1, range_min / 2, range_max * 1.01], beams)
        ranges = np.where(rng.random(beams) < rng.choice([0, 0.05, 0.05, 0.9, 1]), faults, ranges)
        ranges[rng.integers(beams)] = rng.choice([math.nan, range_min, range_max, -math.inf])
        scan = make_scan(np.float32(ranges), angle_min, span)
        vars(scan).update(range_min=range_min, range_max=range_max, scan_time=0.1)
        for field in "angle_min", "angle_increment", "range_min", "range_max":
            setattr(scan, field, float(np.float32(getattr(scan, field))))
        nanoseconds += round(interval * 1e9)
        sec, nanosec = divmod(nanoseconds, 10**9)
        scan.header = SimpleNamespace(stamp=SimpleNamespace(sec=sec, nanosec=nanosec))
        yield scan


def iter_inputs(count_per_scanner, seed=0):
    """Yield scans with goals, some of which are within the braking distance or the tolerance."""
    rng = np.random.default_rng(seed)
    for scanner in SCANNERS:
        for scan in generate_scans(scanner, rng, count_per_scanner):
            yield scan, rng.normal(0, rng.choice([0.2, 3, 3]), 2).tolist()


def assert_observations_match(controller, directory, count_per_scanner=60):
    """Give both implementations the same actions, and compare observations and velocities."""
    task, library = controller.agent.task, build_library(controller, directory, is_recording=True)
    compiled, symbols = CompiledController(library), ctypes.CDLL(library)
    c_observation, c_action = (
        np.ctypeslib.as_array((ctypes.c_float * len(names)).in_dll(symbols, symbol))
        for symbol, names in [
            ("recorded_observation", task.names.features),
            ("next_action", task.names.actions),
        ]
    )
    controller.agent, observations = RecordingPolicy(), []
    task.action_space.seed(0)
    for scan, goal in iter_inputs(count_per_scanner):
        c_action[:] = controller.agent.action = task.action_space.sample()
        controller.agent.observation = None
        velocity = controller.command(scan, goal)
        assert compiled.command(scan, goal) == pytest.approx(velocity, abs=1e-6)
        if observation := controller.agent.observation:
            observations.append(spaces.flatten(task.observation_space, observation))
            np.testing.assert_allclose(c_observation, observations[-1], atol=2e-4)
    assert 4 * count_per_scanner < len(observations) < 6 * count_per_scanner  # the others stop
    assert (np.ptp(observations, axis=0) > 0).all()


@pytest.mark.parametrize("settings", SETTINGS.values(), ids=SETTINGS)
def test_c_observations_and_velocities_match_command(settings, tmp_path):
    assert_observations_match(make_exportable_controller(**settings), tmp_path)


def test_c_observation_has_keys_of_policy_in_its_order(tmp_path):
    env = gym.make(ENV_ID, drive="differential", pedestrians=1)
    space = spaces.Dict([(key, env.observation_space[key]) for key in ("clearance", "goal")])
    env = gym.wrappers.TransformObservation(env, lambda observation: observation, space)
    assert_observations_match(make_exportable_controller(env), tmp_path, 20)


@pytest.fixture(scope="module")
def controller():
    return make_exportable_controller(drive="differential", pedestrians=1, mount=(0.1, 0, 0))


@pytest.fixture(scope="module")
def library(controller, tmp_path_factory):
    return build_library(controller, tmp_path_factory.mktemp("robot"))


def test_c_command_matches_with_real_policy_and_independent_states(controller, library):
    compiled, other = CompiledController(library), CompiledController(library)
    velocities = []
    controller.reset()
    for (scan, goal), other_inputs in zip(iter_inputs(40), iter_inputs(40, seed=1), strict=True):
        velocities.append(controller.command(scan, goal))
        assert compiled.command(scan, goal) == pytest.approx(velocities[-1], abs=1e-6)
        other.command(*other_inputs)
    assert len({turn for _, _, turn in velocities}) > 2


@pytest.mark.parametrize("ranges", [[], *([value] * 90 for value in (math.nan, 0, -1, 0.01, 65.5))])
def test_c_command_stops_without_valid_reading(library, ranges):
    compiled = CompiledController(library)
    assert compiled.command(make_scan([math.inf] * 90), GOAL, 0.1) != STOP
    assert compiled.command(make_scan(ranges), GOAL, 0.1) == STOP


@pytest.mark.parametrize(
    ("scan", "goal", "elapsed", "cause"),
    [
        (make_scan([1] * 360, -180, 360), GOAL, 0.1, "radians"),
        (make_scan([1] * 9, math.nan), GOAL, 0.1, "angle_min=nan"),
        (make_scan([1] * 9, span=0), GOAL, 0.1, "angle_increment=0"),
        (make_scan([1] * 9, span=math.nan), GOAL, 0.1, "angle_increment=nan"),
        (make_scan([1] * 9, range_max=0), GOAL, 0.1, "range_max"),
        (make_scan([1] * 9, range_min=math.nan), GOAL, 0.1, "range_min"),
        (make_scan([1] * 9), (0, math.inf), 0.1, "goal.* finite"),
        (make_scan([1] * 9), GOAL, math.nan, "elapsed.* finite"),
    ],
)
def test_c_command_rejects_what_python_rejects(controller, library, scan, goal, elapsed, cause):
    for implementation in controller, CompiledController(library):
        with pytest.raises(ValueError, match=cause):
            implementation.command(scan, goal, elapsed)


def test_c_command_writes_zero_velocity_on_error(library):
    symbols, velocity = ctypes.CDLL(library), np.ones(3, np.float32)
    state, scan = (ctypes.create_string_buffer(symbols.robot_get_state_size()) for _ in range(2))
    goal, elapsed = np.float32(GOAL), ctypes.c_float(0.1)
    assert symbols.robot_compute_command(state, scan, goal.ctypes, elapsed, velocity.ctypes) == 4
    assert not velocity.any()


@requires_avr
@pytest.mark.parametrize(("target", "has_change"), [(UNO, False), ("atmega1284p", True)])
def test_avr_matches_command_within_estimated_footprint(target, has_change, tmp_path):
    controller = make_exportable_controller(drive="differential", sense_change=has_change)
    footprint, rng = somrl.export(controller, tmp_path / "robot.h"), np.random.default_rng(0)
    scanner, rows, expected = (120, math.pi, -math.tau, 0.15, 3, math.inf), [], []
    for _ in range(8):
        for scan in generate_scans(scanner, rng, 3):
            geometry = scan.angle_min, scan.angle_increment, scan.range_min, scan.range_max
            goal, elapsed = rng.normal(0, 0.5, 2), rng.uniform(0.05, 0.4)
            rows.append([*geometry, *goal, elapsed, *scan.ranges])
            expected.append(controller.command(scan, goal, elapsed))
    array = format_c_array("rows", np.float32(rows), "PROGMEM")
    array = re.sub(
        r"\b(nan|inf)f", lambda match: {"nan": "NAN", "inf": "INFINITY"}[match[1]], array
    )
    velocities, ram_bytes = run_in_simavr(tmp_path, REPLAY_SOURCE % {"rows": array}, target)
    np.testing.assert_allclose(velocities.reshape(-1, 3), expected, atol=1e-6)
    assert len({turn for _, _, turn in expected}) > 2
    assert 0.7 < (ram_bytes - 4 * len(rows[0])) / footprint.ram_bytes <= 1

    program = compile_source(tmp_path, CALLER_SOURCE, target, language="c++")
    assert 0.7 < measure_program_flash(program, target) / footprint.flash_bytes <= 1


@requires_arm
@pytest.mark.parametrize(("name", "language"), [("partial view", "c"), ("continuous omni", "c++")])
def test_header_builds_for_cortex_m4_in_single_precision(name, language, tmp_path):
    somrl.export(make_exportable_controller(**SETTINGS[name]), tmp_path / "robot.h")
    program = compile_source(tmp_path, CALLER_SOURCE, CORTEX_M4, language=language)
    assert b"__aeabi_d" not in program.read_bytes()  # the routines for double precision


def test_export_rejects_controller_that_c_cannot_reproduce(controller, tmp_path):
    class CautiousController(somrl.ScanController):
        def command(self, scan, goal, elapsed=None):
            return STOP

    env, header = gym.make(ENV_ID, drive="differential", pedestrians=1), tmp_path / "robot.h"
    with pytest.raises(ValueError, match=r"must end in \.h"):
        somrl.export(controller, tmp_path / "robot.onnx")
    with pytest.raises(TypeError, match=r"DynamicWindow: convert it with somrl\.distil_policy"):
        somrl.export(somrl.ScanController(DynamicWindow(env), env, speed=0.4), header)
    with pytest.raises(ValueError, match="CautiousController overrides `command`"):
        somrl.export(CautiousController(controller.agent, env, speed=0.4), header)
    with pytest.raises(ValueError, match=r"actions in Discrete\(7\)"):
        somrl.export(
            somrl.ScanController(make_exportable_controller().agent, env, speed=0.4), header
        )
    assert not list(tmp_path.iterdir())
