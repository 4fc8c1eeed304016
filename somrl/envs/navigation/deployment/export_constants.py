"""Collects the constants of a `ScanController` for exporters/scan_controller.h.jinja."""

from typing import Any

import numpy as np
from gymnasium.spaces import flatdim

from somrl.common.flattening import describe_mismatch, iter_leaves
from somrl.envs.navigation.deployment import laser_scan, scan_history
from somrl.envs.navigation.kinematics import MAX_MOTION, Drive
from somrl.envs.navigation.robot_geometry import Body, Pose
from somrl.envs.navigation.simulation import observations
lazy from somrl.agents import BasePolicy
lazy from somrl.training.inference import Predictor


def collect_constants(policy: Predictor, body: Body, drive: Drive, mount: Pose) -> dict[str, Any]:
    """Return the constants of the scan processing, the observation and the drive."""
    if not isinstance(policy, BasePolicy):
        raise TypeError(
            "only a controller with a somrl policy can be exported, got one with a "
            f"{type(policy).__name__}: convert it with somrl.distil_policy"
        )
    if message := describe_mismatch("actions", policy.task.action_space, drive.action_space):
        raise ValueError(f"cannot export this controller: its agent {message}")
    # The order of the keys is the policy's, which may differ from the environment's.
    offsets, feature_count = {}, 0
    for leaf in iter_leaves(policy.task.observation_space):
        offsets[leaf.name] = feature_count
        feature_count += flatdim(leaf.space)
    return {
        "offsets": offsets,
        "body": body,
        "drive": drive,
        "mount": mount,
        "start_angle": laser_scan.compute_start_angle(body),
        "miss_distance": laser_scan.compute_miss_distance(mount, body),
        "probes": np.array(observations.PROBE_TRANSFORMS),
        "MAX_MOTION": MAX_MOTION,
        "laser_scan": laser_scan,
        "scan_history": scan_history,
        "observations": observations,
    }
