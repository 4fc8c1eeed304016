"""Build exported headers for AVR and Cortex-M4, and run them in simavr."""

import re
import shutil
import subprocess
from typing import NamedTuple

import numpy as np
import pytest
from export_runners import WARNING_FLAGS

from somrl.exporters.c_constants import format_c_array

UNO, MEGA = "atmega328p", "atmega2560"
CORTEX_M4 = "cortex-m4"
LANGUAGE_FLAGS = {"c": ["-x", "c", "-std=c99"], "c++": ["-x", "c++", "-std=c++11"]}
SIZE_FLAGS = ["-Os", "-ffunction-sections", "-fdata-sections", "-Wl,--gc-sections"]  # as Arduino's
STACK_PATTERN = 0xA5

requires_avr = pytest.mark.skipif(
    not (shutil.which("avr-gcc") and shutil.which("simavr")),
    reason="requires gcc-avr, avr-libc and simavr",
)
requires_arm = pytest.mark.skipif(
    not shutil.which("arm-none-eabi-gcc"), reason="requires gcc-arm-none-eabi"
)

# Around a `run` function that passes its results to `print_float`.
SIMAVR_SOURCE = """#include <avr/interrupt.h>
#include <avr/io.h>
#include <avr/pgmspace.h>
#include <avr/sleep.h>
#include <string.h>

extern unsigned char __heap_start;

static void print_character(char character)
{
    __builtin_avr_delay_cycles(200); /* one character; simavr sleeps if the status is polled */
    UDR0 = (unsigned char)character;
}

static void print_float(float value)
{
    unsigned char bytes[4];
    memcpy(bytes, &value, 4);
    print_character('=');
    for (int i = 0; i < 8; i++) {
        const int digit = (i & 1 ? bytes[i / 2] : bytes[i / 2] >> 4) & 15;
        print_character((char)(digit + (digit < 10 ? '0' : 'a' - 10)));
    }
    print_character('\\n');
}

%(source)s

int main(void)
{
    volatile unsigned char *byte;
    void (*volatile run_without_inlining)(void) = run;
    UCSR0B = _BV(TXEN0);
    for (byte = &__heap_start; byte < (unsigned char *)SP; byte++)
        *byte = %(pattern)d;
    run_without_inlining();
    for (byte = &__heap_start; *byte == %(pattern)d; byte++) {}
    print_float((float)((unsigned)(&__heap_start - byte) + RAMEND + 1 - RAMSTART));
    cli();
    sleep_mode(); /* ends the simulation */
}
"""
POLICY_SOURCE = """#include "policy.h"
%(observations)s
static void run(void)
{
    float observation[POLICY_FEATURES], action[POLICY_ACTION_SIZE];
    for (unsigned i = 0; i < sizeof observations / sizeof observation; i++) {
        memcpy_P(observation, observations[i], sizeof observation);
        policy_act(observation, action);
        for (int j = 0; j < POLICY_ACTION_SIZE; j++)
            print_float(action[j]);
        print_float(%(novelty)s);
    }
}
"""
CALLER_SOURCE = """#include "policy.h"
float observation[POLICY_FEATURES], action[POLICY_ACTION_SIZE];
int main(void) { %s; return 0; }
"""


class PolicyRun(NamedTuple):
    actions: np.ndarray
    novelty: np.ndarray
    ram_bytes: int


def compile_source(directory, source, target, *flags, language="c"):
    """Compile and link `source` without warnings, and return the program's path.

    Raises `ValueError` with the compiler's errors. A Cortex-M4 program has no start-up code, and
    its calls to the C library are unresolved.
    """
    command = ["avr-gcc", f"-mmcu={target}"]
    if target == CORTEX_M4:
        command = ["arm-none-eabi-gcc", f"-mcpu={target}", "-mthumb", "-mfloat-abi=hard"]
        command += ["-nostdlib", "-Wl,--entry=main,--unresolved-symbols=ignore-all"]
        flags += ("-lgcc",)
    command += [*LANGUAGE_FLAGS[language], *WARNING_FLAGS, *SIZE_FLAGS, "-fno-exceptions"]
    command += ["-", "-o", "program.elf", *flags]
    result = subprocess.run(
        command, input=source, cwd=directory, capture_output=True, text=True, check=False
    )
    if result.returncode or result.stderr:
        raise ValueError(result.stderr)
    return directory / "program.elf"


def measure_program_flash(program, target):
    tool = "arm-none-eabi-size" if target == CORTEX_M4 else "avr-size"
    text_size, data_size = subprocess.check_output([tool, program]).splitlines()[1].split()[:2]
    return int(text_size) + int(data_size)


def measure_flash(directory, target, has_novelty=False, language="c"):
    """Return the bytes that calling `policy.h` adds to a program, with arithmetic routines."""
    calls = (
        "policy_act(observation, action)" + "; *action = policy_novelty(observation)" * has_novelty
    )
    sizes = []
    for source in CALLER_SOURCE % calls, "int main(void) { return 0; }":
        program = compile_source(directory, source, target, language=language)
        sizes.append(measure_program_flash(program, target))
    return sizes[0] - sizes[1]


def run_in_simavr(directory, source, target=UNO, *flags, language="c"):
    """Call `static void run(void)` of `source`.

    Returns:
        The numbers that it passed to `print_float`, and the peak bytes of RAM, stack included.
    """
    source = SIMAVR_SOURCE % {"source": source, "pattern": STACK_PATTERN}
    program = compile_source(directory, source, target, *flags, language=language)
    command = ["simavr", "--mcu", target, "--freq", "16000000", program]
    output = subprocess.check_output(command, stderr=subprocess.STDOUT, text=True, timeout=120)
    numbers = np.frombuffer(bytes.fromhex("".join(re.findall("=([0-9a-f]{8})", output))), "<f4")
    return numbers[:-1], int(numbers[-1])


def run_policy_in_simavr(directory, features, target=UNO, has_novelty=True, language="c"):
    """Run `policy.h` on flattened observations."""
    observations = format_c_array("observations", np.float32(features), "PROGMEM")
    observations = re.sub(r"\b(nan|inf)f", r'__builtin_\1f("")', observations)
    source = POLICY_SOURCE % {
        "observations": observations.replace('inff("")', "inff()"),
        "novelty": "policy_novelty(observation)" if has_novelty else "0",
    }
    numbers, ram_bytes = run_in_simavr(directory, source, target, language=language)
    rows = numbers.reshape(len(features), -1)
    return PolicyRun(rows[:, :-1], rows[:, -1], ram_bytes)
