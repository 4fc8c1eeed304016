"""Laser scans, and exported controllers for them."""

import math
import runpy
import subprocess
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
from export_runners import WARNING_FLAGS

import somrl
from somrl.envs import ENV_ID

EXAMPLE_DIRECTORY = Path(__file__).parents[2] / "envs" / "scanner"
CompiledController = runpy.run_path(str(EXAMPLE_DIRECTORY / "compiled_controller.py"))[
    "CompiledController"
]
# It replaces the header's weak `robot_act`.
RECORDING_POLICY_SOURCE = """
float recorded_observation[FEATURES], next_action[ACTION_SIZE];
void robot_act(const float *observation, float *action) {
    for (int f = 0; f < FEATURES; f++) recorded_observation[f] = observation[f];
    for (int i = 0; i < ACTION_SIZE; i++) action[i] = next_action[i];
}
"""


class RecordingPolicy:
    """Returns a constant action, and records the observation."""

    def __init__(self, action=0):
        self.action = action

    def predict(self, observation, deterministic):
        self.observation = observation
        return self.action, None


def make_scan(ranges, angle_min=-math.pi, span=math.tau, **fields):
    limits = {"range_min": 0.05, "range_max": 8.0} | fields
    increment = span / max(len(ranges), 1)
    return SimpleNamespace(ranges=ranges, angle_min=angle_min, angle_increment=increment, **limits)


def simulate_scan(discs, pose, beams=360, angle_min=-math.pi, span=math.tau):
    """Return the scan from `pose` of discs (x, y, radius)."""
    rays = np.exp(1j * (pose[2] + angle_min + span / beams * np.arange(beams)))[:, None]
    x, y, radius = np.reshape(discs, (-1, 3)).T
    centres = (x + 1j * y - complex(*pose[:2])) / rays
    hit = (abs(centres.imag) < radius) & (centres.real > 0)
    entries = centres.real - np.sqrt(abs(radius**2 - centres.imag**2))
    return make_scan(entries.min(axis=1, where=hit, initial=np.inf), angle_min, span)


def make_exportable_controller(env=None, actions=range(6), speed=0.4, mount=(0, 0, 0), **settings):
    """Return a controller on one map of six units, which take `actions` if those are discrete."""
    env = env or gym.make(ENV_ID, **settings)
    maps = {"maps": 1, "shape": (2, 3), "hierarchy": None, "seed": 0}
    if settings.get("continuous"):
        policy = somrl.train(env, 100, **maps)
    else:
        wrapped = somrl.SOMObservation(env, **maps)
        for seed in range(12):
            wrapped.reset(seed=seed)
            for _ in range(5):
                wrapped.step(5)  # turns on the spot
        policy = somrl.TablePolicy(wrapped, np.eye(env.action_space.n)[list(actions)])
    return somrl.ScanController(policy, env, speed=speed, mount=mount)


def build_library(controller, directory, is_recording=False):
    """Export `controller` as robot.h, and return the path of its shared library."""
    header, library = directory / "robot.h", directory / "robot.so"
    somrl.export(controller, header)
    command = ["gcc", "-std=c99", *WARNING_FLAGS, "-shared", "-fPIC", "-x", "c", header]
    if is_recording:
        (source := directory / "recording.c").write_text(RECORDING_POLICY_SOURCE)
        names = controller.agent.task.names
        sizes = f"-DFEATURES={len(names.features)}", f"-DACTION_SIZE={len(names.actions)}"
        command += [source, *sizes]
    subprocess.run([*command, "-o", library, "-lm"], check=True)
    return library
