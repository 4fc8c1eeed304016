"""Write a policy as a `.somrl` file."""

from pathlib import Path
from typing import Any

import numpy as np

from somrl.common.serialisation import SaveFileError, read_archive, write_archive
from somrl.encoding.history import serialise_layout
from somrl.exporters.policy_spec import PolicySpec, SlopeSpec
from somrl.training.normalisation import ObservationStatistics

MIN_PACKED_SLOPES = 2**17  # so many dominate the file size, and are rounded to 16 bits
SAVED_KEYS = {  # the fields of `PolicySpec` and its parts that have another key in a file
    "masked": "barred",
    "clip_bounds": "fences",
    "novelty": "ranges",
    "known_ranges": "known",
    "quantiles": "marks",
    "novelty_scores": "shares",
}


def is_export(path: Path) -> bool:
    try:
        with read_archive(path) as saved:
            return "policy" in saved
    except SaveFileError:
        return False


def write_policy(spec: PolicySpec, path: Path) -> None:
    write_archive(path, serialise_policy(spec))


def serialise_policy(spec: PolicySpec) -> dict[str, Any]:
    """Return the content of a `.somrl` export, which `TablePolicy.from_saved` reads."""
    policy = _to_dictionaries(spec)
    task = policy.pop("task").to_saved()
    if indexer := spec.task.indexer:
        task["layout"] = serialise_layout(indexer.layout)
    if spec.slopes:
        policy["slopes"] |= _pack_slopes(spec.slopes)
    if statistics := spec.task.normalisation and spec.task.statistics:
        # The policy takes raw observations, so `evaluate` must make the wrapper pass them on.
        zeros = np.zeros_like(statistics.mean)
        task["normalisation"] = ObservationStatistics(zeros, zeros + 1, 1.0, 0.0)._asdict()
    return task | {"indexer": None, "policy": policy}


def _to_dictionaries(value: Any) -> Any:
    """Convert nested named tuples to dictionaries with the keys of the file format."""
    if hasattr(value, "_asdict"):
        fields = value._asdict().items()
        return {SAVED_KEYS.get(name, name): _to_dictionaries(item) for name, item in fields}
    return list(map(_to_dictionaries, value)) if isinstance(value, list) else value


def _pack_slopes(spec: SlopeSpec) -> dict[str, np.ndarray]:
    """Round a large array of slopes to multiples of `steps`, one step per unit and column."""
    if spec.slopes.size < MIN_PACKED_SLOPES:
        return {}
    steps = (abs(spec.slopes).max(axis=3, keepdims=True) / np.iinfo(np.int16).max).clip(1e-30)
    return {"slopes": (spec.slopes / steps).round().astype(np.int16), "steps": steps}
