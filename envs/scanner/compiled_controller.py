"""Runs an exported `ScanController` through ctypes. It needs only Python 3.12's standard library.

somrl export RUN --out robot.h --speed 0.3
cc -O2 -shared -fPIC -x c robot.h -o robot.so -lm   # on the robot
"""

import ctypes
from array import array
from ctypes import c_float, c_long, c_void_p
from pathlib import Path
from time import monotonic

GEOMETRY_FIELDS = "angle_min", "angle_increment", "range_min", "range_max"
ERROR_MESSAGES = {  # by the header's status code
    1: "goal must be finite, got {goal}",
    2: "elapsed must be finite, got {elapsed}",
    3: "the scan's angles must be in radians and span at most one turn, got {scan.beam_count} "
    "beams with angle_min={scan.angle_min} and angle_increment={scan.angle_increment}",
    4: "the scan needs 0 <= range_min < range_max, got {scan.range_min} and {scan.range_max}",
}


class Scan(ctypes.Structure):
    _fields_ = (
        ("ranges", c_void_p),
        ("beam_count", c_long),
        *((name, c_float) for name in GEOMETRY_FIELDS),
    )


class CompiledController:
    """Has the `command` and `reset` of `somrl.ScanController`, for ROS 2's `LaserScan`.

    `name` is the prefix of the header's functions, by default the stem of `library_path`.
    """

    def __init__(self, library_path, name=None):
        name = name or Path(library_path).stem.replace("-", "_")
        try:
            library = ctypes.CDLL(str(Path(library_path).resolve()))
            self._compute_command = library[f"{name}_compute_command"]
        except (OSError, AttributeError) as error:
            raise ValueError(
                f"expected a library with {name}_compute_command, got {library_path} ({error}): "
                "export the agent with `somrl export RUN --out robot.h --speed M/S`, and compile "
                "it with `cc -O2 -shared -fPIC -x c robot.h -o robot.so -lm`"
            ) from None
        self._compute_command.argtypes = c_void_p, c_void_p, c_void_p, c_float, c_void_p
        self._reset_state = library[f"{name}_reset_state"]
        self._state = ctypes.create_string_buffer(library[f"{name}_get_state_size"]())
        self._last_stamp, self._last_call_seconds = 0, monotonic()

    def reset(self):
        """Clear the scan history and the last velocity."""
        self._reset_state(self._state)

    def command(self, scan, goal, elapsed=None):
        """Return (forward, left, turn) in m/s, m/s and rad/s, or raise ValueError."""
        elapsed = self._measure_elapsed(scan) if elapsed is None else elapsed
        ranges, velocity = array("f", scan.ranges), (c_float * 3)()
        c_scan = Scan(*ranges.buffer_info(), *(getattr(scan, name) for name in GEOMETRY_FIELDS))
        arguments = self._state, ctypes.byref(c_scan), (c_float * 2)(*goal), elapsed, velocity
        if status := self._compute_command(*arguments):
            raise ValueError(ERROR_MESSAGES[status].format(scan=c_scan, goal=goal, elapsed=elapsed))
        return tuple(velocity)

    def _measure_elapsed(self, scan):
        """Return the seconds since the previous scan, which are negative if time went back."""
        previous_stamp, previous_call_seconds = self._last_stamp, self._last_call_seconds
        self._last_stamp = scan.header.stamp.sec * 10**9 + scan.header.stamp.nanosec
        self._last_call_seconds = monotonic()
        if self._last_stamp or previous_stamp:  # some drivers leave every stamp at 0
            return (self._last_stamp - previous_stamp) / 1e9
        return scan.scan_time or self._last_call_seconds - previous_call_seconds
