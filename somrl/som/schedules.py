"""Decay schedules for the learning rate and the neighbourhood width."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from somrl.common.settings import Fraction, NonNegative

Decay = Literal["linear", "exponential", "inverse-time"]
RateSchedule = Fraction | tuple[Fraction, Fraction] | tuple[Fraction, Fraction, Fraction]
WidthSchedule = (
    NonNegative | tuple[NonNegative, NonNegative] | tuple[NonNegative, NonNegative, NonNegative]
)

ORDERING_FRACTION = 0.3


def evaluate_schedule(
    values: float | tuple[float, ...], decay: Decay, progress: ArrayLike
) -> np.ndarray:
    """Return the value of a schedule, which is constant from `progress` = 1 on.

    Within a phase from v0 to v1:

        linear        v0 + (v1 - v0) t / T
        exponential   v0 (v1 / v0)^(t / T)
        inverse-time  v0 / (1 + (v0 / v1 - 1) t / T)

    Args:
        values: A constant, (start, end), or (start, middle, end) for an ordering phase followed by
            a fine-tuning phase.
        decay: The interpolation within a phase.
        progress: The elapsed fraction of the schedule, of any shape.
    """
    knots, progress = np.atleast_1d(values), np.asarray(progress, float)
    times = {1: [0.0], 2: [0.0, 1.0], 3: [0.0, ORDERING_FRACTION, 1.0]}[len(knots)]
    if decay == "linear" or not knots.any():
        return np.interp(progress, times, knots)
    if not knots.all():
        raise ValueError(f"{decay=} never reaches 0, but the schedule is {values}: use 'linear'")
    if decay == "exponential":
        return np.exp(np.interp(progress, times, np.log(knots)))
    return 1 / np.interp(progress, times, 1 / knots)
