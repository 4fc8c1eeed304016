"""Measure the robot's C, from scan to velocity, on an emulated Arduino Uno and Cortex-M4.

    python benchmarks/robot_footprint.py runs/robot-distilled/*-student.somrl

It needs gcc-avr, avr-libc, simavr, gcc-arm-none-eabi, libnewlib-arm-none-eabi and `pip install
unicorn`. Flash includes the maths library, and is beyond an empty program's. RAM is the state and
the peak stack, without the ranges.
"""

import math
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import unicorn
from robot_distilled import OFFICE, SPEED
from unicorn import arm_const

import somrl
from somrl.envs import ENV_ID

sys.path.append(str(Path(__file__).parents[1] / "tests" / "helpers"))
from microcontrollers import (
    CORTEX_M4,
    SIZE_FLAGS,
    STACK_PATTERN,
    UNO,
    compile_source,
    measure_program_flash,
    run_in_simavr,
)

BEAM_COUNT, GOAL = 240, (2, 1)
ANGLES = math.tau / BEAM_COUNT * np.arange(BEAM_COUNT)
RANGES = np.float32(0.7 / abs(np.sin(ANGLES + 0.3))).clip(max=4)  # a corridor
SCAN = SimpleNamespace(
    ranges=RANGES, angle_min=0, angle_increment=ANGLES[1], range_min=0.1, range_max=4
)
SOURCE = f"""#include "robot.h"
float ranges[] = {{{", ".join(f"{value:.9}f" for value in RANGES.tolist())}}}, velocity[3];
robot_state state;
void drive(void)
{{
    const robot_scan scan = {{ranges, {BEAM_COUNT}, 0, {ANGLES[1]}f, 0.1f, 4}};
    const float goal[] = {{{GOAL[0]}, {GOAL[1]}}};
    robot_compute_command(&state, &scan, goal, 0.1f, velocity);
}}
"""
PROGRAMS = SOURCE + "int main(void) { drive(); return 0; }", "int main(void) { return 0; }"
TIMED_SOURCE = """static void run(void)
{
    TCCR1B = _BV(CS12); /* a tick is 16 microseconds */
    drive();
    print_float((float)TCNT1 * 0.016f);
    for (int axis = 0; axis < 3; axis++)
        print_float(velocity[axis]);
}
"""
MEMORY_BYTES, STACK_BYTES, STATE_BYTES = 2**20, 2**14, 12


def measure_uno(directory: Path) -> tuple[str, np.ndarray]:
    """Return a line of results, and the velocity."""
    sizes = [measure_program_flash(compile_source(directory, s, UNO), UNO) for s in PROGRAMS]
    (milliseconds, *velocity), ram_bytes = run_in_simavr(directory, SOURCE + TIMED_SOURCE)
    flash_bytes, ram_bytes = sizes[0] - sizes[1] - RANGES.nbytes, ram_bytes - RANGES.nbytes
    return f"Uno: flash {flash_bytes:,}, RAM {ram_bytes}, {milliseconds:.0f} ms", np.array(velocity)


def measure_cortex_m4(directory: Path) -> tuple[str, np.ndarray]:
    """Return a line of results, and the velocity."""
    program, image, sizes = directory / "program.elf", directory / "program.bin", []
    command = ["arm-none-eabi-gcc", "-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard", *SIZE_FLAGS]
    command += ["--specs=nano.specs", "--specs=nosys.specs", "-x", "c", "-", "-o", program, "-lm"]
    for source in reversed(PROGRAMS):
        subprocess.run(command, input=source, cwd=directory, text=True, check=True)
        sizes.append(measure_program_flash(program, CORTEX_M4))
    subprocess.run(["arm-none-eabi-objcopy", "-O", "binary", program, image], check=True)
    lines = subprocess.check_output(["arm-none-eabi-nm", "--defined-only", program], text=True)
    symbols = {name: int(address, 16) for address, _, name in map(str.split, lines.splitlines())}

    emulator, addresses = unicorn.Uc(unicorn.UC_ARCH_ARM, unicorn.UC_MODE_MCLASS), []
    emulator.ctl_set_cpu_model(arm_const.UC_CPU_ARM_CORTEX_M4)
    emulator.mem_map(0, MEMORY_BYTES)
    emulator.mem_write(symbols["_init"], image.read_bytes())  # the image starts with `_init`
    emulator.mem_write(MEMORY_BYTES - STACK_BYTES, bytes([STACK_PATTERN]) * STACK_BYTES)
    emulator.reg_write(arm_const.UC_ARM_REG_SP, MEMORY_BYTES)
    emulator.reg_write(arm_const.UC_ARM_REG_LR, symbols["exit"] | 1)
    emulator.hook_add(unicorn.UC_HOOK_CODE, lambda _, address, *__: addresses.append(address))
    emulator.emu_start(symbols["main"] | 1, symbols["exit"])
    stack = emulator.mem_read(MEMORY_BYTES - STACK_BYTES, STACK_BYTES)
    ram_bytes = STATE_BYTES + len(stack.lstrip(bytes([STACK_PATTERN])))
    flash_bytes = sizes[1] - sizes[0] - RANGES.nbytes
    text = f"Cortex-M4: flash {flash_bytes:,}, RAM {ram_bytes}, {len(addresses):,} instructions"
    return text, np.frombuffer(emulator.mem_read(symbols["velocity"], 12), np.float32)


if __name__ == "__main__":
    for path in sys.argv[1:]:
        controller = somrl.ScanController(somrl.load(path), gym.make(ENV_ID, **OFFICE), speed=SPEED)
        expected = controller.command(SCAN, GOAL)
        with tempfile.TemporaryDirectory() as directory:
            footprint = somrl.export(controller, Path(directory, "robot.h"))
            print(f"{path}\n  estimate: flash {footprint.flash_bytes:,}, RAM {footprint.ram_bytes}")
            for measure in measure_uno, measure_cortex_m4:
                text, velocity = measure(Path(directory))
                np.testing.assert_allclose(velocity, expected, atol=1e-6)
                print(f"  {text}")
