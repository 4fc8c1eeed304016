"""The environment's keyword arguments, and the types that validate them."""

import math
from collections.abc import Callable
from contextlib import suppress
from os import PathLike
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, InstanceOf, ValidationError, WrapValidator
from pydantic_core import PydanticCustomError

from somrl.common.settings import Configurable
from somrl.envs.navigation.robot_geometry import Body

FULL_VIEW_TOLERANCE = 0.01  # radians; makes 6.28 a full circle
MAX_BEAM_SPACING = math.radians(3)  # between the beams of a differential drive's scanner
MIN_GOAL_DISTANCE = 4.0  # from the start, if either is sampled
CELL_SIZE_RANGE = Field(ge=0.001, le=100)


def _expect(description: str) -> WrapValidator:
    """Return a validator that rejects text, and reports any error as "expected <description>"."""

    def validate(value: Any, handler: Callable[[Any], Any]) -> Any:
        if not isinstance(value, (str, bytes)):  # pydantic would parse "1" and "no"
            with suppress(ValidationError):
                return handler(value)
        raise PydanticCustomError("unexpected_value", f"expected {description}")

    return WrapValidator(validate)


# `validate_value` hashes its annotation, and a `type` alias hashes quickly, by identity.
type Number = Annotated[float, _expect("a finite number")]
type Integer = Annotated[int, _expect("an integer")]
type Boolean = Annotated[bool, _expect("a boolean")]
type PositiveNumber = Annotated[Number, Field(gt=0)]
type Duration = Annotated[Number, Field(ge=0)]
type PointArgument = Annotated[tuple[Number, Number], _expect("finite (x, y)")]
type PoseArgument = Annotated[tuple[Number, Number, Number], _expect("finite (x, y, heading)")]
type FieldOfView = Annotated[
    Number, Field(gt=0, le=math.tau + FULL_VIEW_TOLERANCE), _expect("radians, from 0 to 2 pi")
]
type WorldNames = Annotated[
    tuple[str | InstanceOf[PathLike], ...],
    Field(min_length=1),
    _expect("a name, a path or a list of them"),
    BeforeValidator(lambda world: world if isinstance(world, list | tuple) else [world]),
]


class NavigationSettings(Configurable):
    """The keyword arguments of `somrl/Navigation-v0`, which docs/robot.md describes."""

    world: WorldNames = ("clutter",)
    guidance: Literal["straight", "path"] | None = None
    start: PoseArgument | None = None
    goal: PointArgument | None = None
    goal_radius: Annotated[Number, Field(ge=0.001, le=1000)] = 0.4
    continuous: Boolean = False
    sparse_reward: Boolean = False
    dead_ends: Boolean = False
    cell_size: Annotated[Number, CELL_SIZE_RANGE] = 1.0
    body_length: Annotated[Number, Field(ge=0.01, le=10)] = Body.length
    body_width: Annotated[Number, Field(ge=0.01, le=10)] = Body.width
    sensors: Annotated[Integer, Field(ge=1, le=4096)] = Body.sensors
    sensor_range: Annotated[Number, Field(ge=0.01, le=1000)] = Body.sensor_range
    sensor_noise: Annotated[Number, Field(ge=0, le=1000)] = 0.0
    motion_noise: Annotated[Number, Field(ge=0, le=10)] = 0.0
    drive: Literal["omni", "differential"] = "omni"
    field_of_view: FieldOfView = Body.field_of_view
    unmapped: Annotated[Integer, Field(ge=0, le=100)] = 0
    pedestrians: Annotated[Integer, Field(ge=0, le=100)] = 0
    sense_change: Boolean | None = None

    @property
    def follows_path(self) -> bool:
        """Whether guidance is "path", which is the default if any world has inner walls."""
        if self.guidance is None:
            return any(name != "clutter" for name in self.world)
        return self.guidance == "path"

    @property
    def observes_change(self) -> bool:
        """Whether observations have the key "change"."""
        return self.pedestrians > 0 if self.sense_change is None else self.sense_change

    @property
    def body(self) -> Body:
        """The footprint and sensors that these settings describe."""
        view = self.field_of_view
        if view > math.tau - FULL_VIEW_TOLERANCE:
            view = math.tau
        beams = 1
        if self.drive == "differential":
            beams = max(math.ceil(view / self.sensors / MAX_BEAM_SPACING - 1e-9), 1)
        return Body(self.body_length, self.body_width, self.sensors, self.sensor_range, view, beams)
