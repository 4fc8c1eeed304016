"""Serialise Gymnasium spaces. A Dict keeps its key order, which determines the feature order."""

from typing import Any

import numpy as np
from gymnasium import spaces


def serialise_space(space: spaces.Space) -> dict[str, Any]:
    """Return `space` as JSON values and arrays."""
    match space:
        case spaces.Box():
            return {"box": [space.low, space.high]}
        case spaces.Discrete():
            return {"discrete": [space.n, space.start, str(space.dtype)]}
        case spaces.MultiDiscrete():
            return {"multi_discrete": [space.nvec, space.start]}
        case spaces.MultiBinary():
            return {"multi_binary": space.n}
        case spaces.Tuple():
            return {"tuple": [serialise_space(item) for item in space.spaces]}
        case spaces.Dict():
            return {"dict": [[key, serialise_space(item)] for key, item in space.spaces.items()]}
    raise TypeError(f"{space} is not supported")


def deserialise_space(saved: dict[str, Any]) -> spaces.Space:
    """Invert `serialise_space`."""
    match saved:
        case {"box": [low, high]}:
            return spaces.Box(low, high, dtype=low.dtype)
        case {"discrete": [count, start, dtype]}:
            return spaces.Discrete(count, start=start, dtype=dtype)
        case {"multi_discrete": [counts, start]}:
            return spaces.MultiDiscrete(counts, dtype=counts.dtype, start=np.asarray(start))
        case {"multi_binary": shape}:
            return spaces.MultiBinary(shape)
        case {"tuple": items}:
            return spaces.Tuple([deserialise_space(item) for item in items])
        case {"dict": items}:
            return spaces.Dict([(key, deserialise_space(item)) for key, item in items])
    raise ValueError(f"unknown space {saved}")
