"""What an export needs from `ScanController`, whose package lies above this one."""

from typing import Any, Protocol, cast, runtime_checkable

from somrl.agents import BasePolicy
from somrl.exporters.footprint import Footprint
from somrl.training.inference import Predictor

type ControllerConstants = dict[str, Any]  # the variables of scan_controller.h.jinja

# Upper estimates for AVR and Cortex-M4, with the routines of the maths library.
CODE_BYTES, FRAME_BYTES = 7_300, 240
KEY_CODE_BYTES = {"clearance": 700, "change": 2_200}  # by the observation key that it computes


@runtime_checkable
class Controller(Protocol):
    """A policy with the processing from a laser scan to its observation, and on to a velocity."""

    agent: Predictor

    def get_c_constants(self) -> ControllerConstants:
        """Return the constants of the processing, or raise `TypeError` for a foreign `agent`."""


def split_controller(
    exported: BasePolicy | Controller,
) -> tuple[BasePolicy, ControllerConstants | None]:
    """Return the policy, and the controller's constants if there is a controller."""
    if isinstance(exported, Controller):
        return cast(BasePolicy, exported.agent), exported.get_c_constants()
    return exported, None


def add_controller_footprint(footprint: Footprint, controller: ControllerConstants) -> Footprint:
    """Add `NAME_compute_command` and its state, but not the scan's ranges, to a policy's."""
    sensor_bytes, flash_bytes = 4 * controller["body"].sensors, CODE_BYTES
    ram_bytes = FRAME_BYTES + sensor_bytes * (1 + ("proximity" not in controller["offsets"]))
    for key in KEY_CODE_BYTES.keys() & controller["offsets"]:
        flash_bytes += KEY_CODE_BYTES[key] + 3 * sensor_bytes
    if "change" in controller["offsets"]:
        history = controller["scan_history"]
        ram_bytes += FRAME_BYTES + 2 * sensor_bytes + 8 * history.MAX_RECORDS * history.MAX_POINTS
    return footprint._replace(
        flash_bytes=footprint.flash_bytes + flash_bytes, ram_bytes=footprint.ram_bytes + ram_bytes
    )
