"""Action spaces, and the conversion of actions to motions.

A motion is the displacement of one step: (metres forward, metres left, radians anticlockwise).
"""

import math

import numpy as np
from gymnasium import spaces

from somrl.common.jit import jit

MAX_STEP_LENGTH = 0.2
MAX_MOTION = (MAX_STEP_LENGTH, 0.1, math.radians(20))  # for a continuous action of 1

# Few actions are exact inverses of each other, which makes it hard for a policy to oscillate.
DISCRETE_MOTIONS = {
    "omni": {
        "forward": (MAX_STEP_LENGTH, 0.0, 0.0),
        "veer left": (0.1, 0.0, math.radians(15)),
        "veer right": (0.1, 0.0, -math.radians(15)),
        "slide left": (0.05, 0.1, 0.0),
        "slide right": (0.05, -0.1, 0.0),
        "turn left": (0.0, 0.0, math.radians(20)),
        "turn right": (0.0, 0.0, -math.radians(20)),
    },
    "differential": {
        "forward": (MAX_STEP_LENGTH, 0.0, 0.0),
        "veer left": (0.15, 0.0, math.radians(10)),
        "veer right": (0.15, 0.0, -math.radians(10)),
        "swerve left": (0.08, 0.0, math.radians(20)),
        "swerve right": (0.08, 0.0, -math.radians(20)),
        "turn left": (0.0, 0.0, math.radians(15)),
        "turn right": (0.0, 0.0, -math.radians(15)),
        "back": (-0.08, 0.0, 0.0),
    },
}
# The motion axes that a continuous action controls, each with the scale of its negative values.
# A differential drive reverses slowly, or it might learn to drive where its scanner is blind.
CONTINUOUS_AXES = {"omni": {0: 1.0, 1: 1.0, 2: 1.0}, "differential": {0: 0.4, 2: 1.0}}


class Drive:
    """The action space of the "omni" or "differential" drive, and the motion of each action."""

    def __init__(self, name: str, is_continuous: bool) -> None:
        self.is_continuous = is_continuous
        self.is_differential = name == "differential"
        self.discrete_motions = np.array(list(DISCRETE_MOTIONS[name].values()))
        self.axes = np.array(list(CONTINUOUS_AXES[name]))
        self.reverse_scales = np.array(list(CONTINUOUS_AXES[name].values()))
        self.max_motion = np.where(np.isin(range(3), self.axes), MAX_MOTION, 0)
        if is_continuous:
            self.action_names = [("forward", "left", "turn")[axis] for axis in self.axes]
            self.action_space: spaces.Space = spaces.Box(-1, 1, self.axes.shape, np.float32)
        else:
            self.action_names = list(DISCRETE_MOTIONS[name])
            self.action_space = spaces.Discrete(len(self.action_names))

    def fill_motions(self, actions: np.ndarray, motions: np.ndarray) -> None:
        """Write the motion of each action into `motions`, of shape (num_envs, 3)."""
        if self.is_continuous:
            valid = actions.shape == (len(motions), len(self.axes)) and actions.dtype.kind in "fiu"
            actions = actions.astype(float) if valid else actions
            valid = valid and _scale_actions(actions, self.axes, self.reverse_scales, motions)
        else:
            valid = actions.shape == (len(motions),) and actions.dtype.kind in "iu"
            valid = valid and _look_up_motions(actions, self.discrete_motions, motions)
        if not valid:
            raise ValueError(f"expected one action in {self.action_space} per robot, got {actions}")


@jit
def _look_up_motions(actions: np.ndarray, table: np.ndarray, motions: np.ndarray) -> bool:
    """Return False if an action is out of range."""
    for env_index, action in enumerate(actions):
        if not 0 <= action < len(table):
            return False
        for axis in range(3):
            motions[env_index, axis] = table[action, axis]
    return True


@jit
def _scale_actions(
    actions: np.ndarray, axes: np.ndarray, reverse_scales: np.ndarray, motions: np.ndarray
) -> bool:
    """Return False if an action is not finite."""
    for env_index in range(len(actions)):
        for column, axis in enumerate(axes):
            if not math.isfinite(actions[env_index, column]):
                return False
            fraction = min(max(actions[env_index, column], -1.0), 1.0)
            fraction *= reverse_scales[column] if fraction < 0 else 1.0
            motions[env_index, axis] = fraction * MAX_MOTION[axis]
    return True
