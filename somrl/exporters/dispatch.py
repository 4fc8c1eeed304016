"""Export a policy in the format that the file's suffix selects."""

import os
from pathlib import Path

import numpy as np

from somrl.agents import BasePolicy
from somrl.common.optional_dependencies import require_module
from somrl.exporters import native
from somrl.exporters.controller import Controller, split_controller
from somrl.exporters.folding import iter_foldings
from somrl.exporters.footprint import Footprint
from somrl.exporters.policy_spec import build_policy_spec
from somrl.exporters.verification import NativeCandidate, select_verified
lazy from somrl.exporters import c_header, onnx_model


def export(
    agent: BasePolicy | Controller, path: str | os.PathLike, *, novelty: bool = True
) -> Footprint | None:
    """Write an agent's greedy policy and novelty estimate, without its training state.

    The export takes raw observations: it includes the statistics of `NormalizeObservation`.

    Args:
        agent: A trained agent or a `TablePolicy`, on prototypes or on discrete observations. Or
            a `ScanController` of one, whose header also has `NAME_compute_command`.
        path: The output file. `.h` gives a C99 header, `.onnx` an ONNX model (with the `onnx`
            extra), and `.somrl` a file for `somrl.load`.
        novelty: Whether to include the novelty estimate. Without it, a header is shorter and an
            ONNX model faster. A `.somrl` file always has it.

    Returns:
        For a header, the `flash_bytes` and `ram_bytes` that acting needs on a microcontroller, and
        the `novelty_flash_bytes` that the novelty estimate adds. Otherwise None.

    Raises:
        TypeError: If `agent` is neither a somrl agent nor a `TablePolicy`, nor their controller.
        ValueError: If the suffix is unknown, `novelty` is False for a `.somrl` file, or the export
            would not act as `predict` does. The message gives the reason.
        FileExistsError: If `path` holds anything but an earlier export.
    """
    path, (agent, controller) = Path(path), split_controller(agent)
    if isinstance(agent, BasePolicy) and agent.is_export:
        raise ValueError("agent is an export already: export from the agent's own file")
    match suffix := path.suffix.lower():
        case ".h":
            is_export = c_header.is_export
        case _ if controller:
            raise ValueError(f"path must end in .h for a controller, got {path}")
        case ".onnx":
            require_module("onnx", "onnx")
            is_export = onnx_model.is_export
        case ".somrl" if not novelty:
            raise ValueError(f"novelty=False requires a path that ends in .h or .onnx, got {path}")
        case ".somrl":
            is_export = native.is_export
        case _:
            raise ValueError(f"path must end in .h, .onnx or .somrl, got {path}")
    if path.is_file() and path.stat().st_size and not is_export(path):
        raise FileExistsError(f"{path} exists and is not a somrl export: choose another name")
    spec = build_policy_spec(agent)
    if suffix == ".h":
        folded = select_verified(agent, iter_foldings(spec))
        return c_header.write_header(folded, path, novelty, controller)
    if suffix == ".onnx":
        has_int64_output = np.dtype(agent.task.action_space.dtype).kind != "f"
        output_dtype = np.float64 if has_int64_output else np.float32
        foldings = iter_foldings(spec, gates_start_at_zero=True)
        folded = select_verified(agent, foldings, output_dtype=output_dtype)
        onnx_model.write_model(folded, path, novelty)
    else:
        select_verified(agent, [NativeCandidate(spec)], np.float64, np.float64)
        native.write_policy(spec, path)
    return None
