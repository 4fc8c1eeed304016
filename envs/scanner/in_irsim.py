"""Train in somrl's simulator, export to C, and run that in another simulator.

pip install ir-sim; python in_irsim.py   # needs a C compiler
"""

import math
import subprocess
import tempfile
from pathlib import Path

import gymnasium as gym
import irsim
from compiled_controller import CompiledController

import somrl

ROBOT = {"drive": "differential", "field_of_view": math.radians(270)}
MOUNT = (0.1, 0, 0)  # the scanner's offset in room.yaml


def compile_controller(controller):
    """Return the same controller, as the C that a robot would run."""
    with tempfile.TemporaryDirectory() as directory:
        header, library = Path(directory, "robot.h"), Path(directory, "robot.so")
        somrl.export(controller, header)
        command = ["cc", "-O2", "-shared", "-fPIC", "-x", "c", header, "-o", library, "-lm"]
        subprocess.run(command, check=True)
        return CompiledController(library)


def run_episode(controller, sim, timeout_seconds=120):
    """Return "arrived", "collided" or "timed out"."""
    robot = sim.robot
    while not (robot.arrive or robot.collision) and sim.time < timeout_seconds:
        x, y, heading = robot.state.ravel()
        dx, dy = robot.goal.ravel()[:2] - (x, y)
        cos, sin = math.cos(heading), math.sin(heading)
        goal = dx * cos + dy * sin, dy * cos - dx * sin
        scan = sim.get_msg(use_inf=True).robots[0].scan
        forward, _, turn = controller.command(scan, goal, elapsed=sim.step_time)
        sim.step([forward, turn])
        sim.render()
    return "collided" if robot.collision else "arrived" if robot.arrive else "timed out"


def main(steps=300_000, headless=False):
    env = gym.make_vec("somrl/Navigation-v0", 32, **ROBOT)
    controller = somrl.ScanController(somrl.train(env, steps, seed=0), env, speed=0.4, mount=MOUNT)
    world = str(Path(__file__).with_name("room.yaml"))
    sim = irsim.make(world, headless=headless, log_level="ERROR", seed=0)
    return run_episode(compile_controller(controller), sim)  # `controller` itself works too


if __name__ == "__main__":
    print(main())
