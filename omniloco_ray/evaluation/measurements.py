"""Measurements of one episode's trajectory: collisions, energy, gait and command tracking."""

import re
from typing import Any

import numpy as np

from omniloco_ray.robots import RobotModel
from omniloco_ray.sim.vec_env import LocomotionVecEnv
from omniloco_robot.common.joints import POLICY_HZ

EpisodeRecord = dict[str, Any]
"""The measurements of one episode. Its scalar values are a row of `episodes.csv`."""

Trajectory = dict[str, np.ndarray]
"""The `read_step` values and the `command` of one episode, with the steps on axis 0."""

TRAVEL_DIRECTIONS = ("forward", "sideways", "backward", "in place")
TRACKING_ERROR_KEYS = ("speed_error_m_s", "yaw_rate_error_rad_s", "height_error_m")
_MIN_TRAVEL_SPEED_M_S = 0.1
# A fall is attributed to a collision within this many steps before it.
_COLLISION_WINDOW_STEPS = 100
# Contacts at most this many steps apart are one event that bounces or slides.
_DEBOUNCE_STEPS = 5
# Tracking errors are averaged over about one stride, from one second after each new command.
_STRIDE_STEPS = 40
_SETTLING_STEPS = POLICY_HZ
_PATH_STRIDE_STEPS = 10


def read_step(env: LocomotionVecEnv) -> dict[str, np.ndarray]:
    """Return copies of the last step's values, with the environments on axis 0."""
    states = env.robot_states
    gaits = env.gaits
    return {
        "motion": np.column_stack([gaits["velocity"][:, :2], gaits["yaw_rate"], gaits["height"]]),
        "position": states["position"][:, :2].copy(),
        "foot_contact": states["foot_contact"] > 0,
        "foot_clearance": gaits["foot_clearance"].copy(),
        "action": env.actions.copy(),
        "toe_hit": states["toe_hit"] > 0,
        "conrod_hit": states["conrod_hit"] > 0,
        "work_j": states["work_j"].copy(),
        "peak_torque": states["peak_torque"].copy(),
        "safety_active": states["safety_cut"] > 0,
    }


def _find_contact_onsets(in_contact: np.ndarray) -> np.ndarray:
    steps = np.flatnonzero(in_contact)
    return steps[np.diff(steps, prepend=-np.inf) > _DEBOUNCE_STEPS]


def find_hit_steps(in_contact: np.ndarray) -> np.ndarray:
    """Return the first step of each debounced contact event in (steps, 2) flags."""
    return np.concatenate([_find_contact_onsets(leg_flags) for leg_flags in in_contact.T])


def count_hits(in_contact: np.ndarray) -> int:
    """Count the debounced contact events in (steps, 2) flags."""
    return len(find_hit_steps(in_contact))


def measure_gait(foot_contacts: np.ndarray, actions: np.ndarray) -> EpisodeRecord:
    """Measure the gait from (steps, 2) contact flags and (steps, motors) actions in rad."""
    # Each foot's first contact is the initial stance, not a footfall.
    footfalls = sorted(
        (step, side)
        for side, in_contact in enumerate(foot_contacts.T)
        for step in _find_contact_onsets(in_contact)[1:].tolist()
    )
    sides = np.array([side for _, side in footfalls])
    second_differences = np.diff(actions, 2, axis=0) if len(actions) > 2 else np.zeros(1)
    return {
        "footfalls": len(sides),
        "repeated_footfalls": int((sides[1:] == sides[:-1]).sum()),
        "airborne_share": float((~foot_contacts.any(axis=1)).mean()),
        "chatter_rad": float(np.sqrt((second_differences**2).mean())),
    }


def _classify_travel(commands: np.ndarray) -> np.ndarray:
    """Return the index in `TRAVEL_DIRECTIONS` of each of the (steps, 4) commands."""
    forward = commands[:, 0]
    lateral = np.abs(commands[:, 1])
    conditions = {
        "in place": np.hypot(forward, lateral) < _MIN_TRAVEL_SPEED_M_S,
        "forward": forward >= lateral,
        "backward": -forward >= lateral,
    }
    indices = [TRAVEL_DIRECTIONS.index(direction) for direction in conditions]
    return np.select(list(conditions.values()), indices, TRAVEL_DIRECTIONS.index("sideways"))


def _measure_tracking(commands: np.ndarray, motion: np.ndarray) -> EpisodeRecord:
    """Return mean errors of the stride-averaged (steps, 4) `motion`; None if no stride settled."""
    change_steps = np.flatnonzero((np.diff(commands, axis=0) != 0).any(axis=1)) + 1
    segments = zip(np.split(commands, change_steps), np.split(motion, change_steps), strict=True)
    errors = []
    height_errors = []
    for target, actual in segments:
        for start in range(_SETTLING_STEPS, len(actual) - _STRIDE_STEPS + 1, _STRIDE_STEPS):
            error = actual[start : start + _STRIDE_STEPS].mean(axis=0) - target[0]
            errors.append((np.hypot(error[0], error[1]), abs(error[2]), abs(error[3])))
            height_errors.append((float(target[0, 3]), float(abs(error[3]))))
    means = np.mean(errors, axis=0).tolist() if errors else [None] * len(TRACKING_ERROR_KEYS)
    return dict(zip(TRACKING_ERROR_KEYS, means, strict=True)) | {"height_errors": height_errors}


def _measure_peak_torques(torques_nm: np.ndarray, robot: RobotModel) -> EpisodeRecord:
    """Return the maxima of (steps, motors) magnitudes, over the left and right motor together."""
    peaks: EpisodeRecord = {}
    for motor, peak_nm in zip(robot.motors, torques_nm.max(axis=0).tolist(), strict=True):
        key = f"peak_{re.sub('^(left|right)[-_]', '', motor.joint)}_nm"
        peaks[key] = max(peak_nm, peaks.get(key, 0.0))
    return peaks


def extract_gait_trace(trajectory: Trajectory) -> dict[str, list[Any]]:
    """Return the part of `trajectory` that the gait plot shows, as lists."""
    keys = "foot_contact", "foot_clearance", "motion", "command"
    has_hit = trajectory["toe_hit"] | trajectory["conrod_hit"]
    return {key: trajectory[key].tolist() for key in keys} | {"hit": has_hit.tolist()}


def measure_trajectory(
    trajectory: Trajectory, terminated: bool, robot: RobotModel
) -> EpisodeRecord:
    """Measure one episode from its trajectory."""
    has_hit = (trajectory["toe_hit"] | trajectory["conrod_hit"]).max(axis=1)
    directions = _classify_travel(trajectory["command"])
    direction_steps = np.bincount(directions, minlength=len(TRAVEL_DIRECTIONS))
    positions_m = trajectory["position"]
    return {
        "seconds": len(has_hit) / POLICY_HZ,
        "travel_at_end": TRAVEL_DIRECTIONS[directions[-1]],
        "travel_seconds": (direction_steps / POLICY_HZ).tolist(),
        "toe_hits": count_hits(trajectory["toe_hit"]),
        "conrod_hits": count_hits(trajectory["conrod_hit"]),
        "collided": bool(has_hit.any()),
        "fell_after_collision": terminated and bool(has_hit[-_COLLISION_WINDOW_STEPS:].any()),
        "energy_kj": float(trajectory["work_j"].sum() / 1000),
        "safety_share": float(trajectory["safety_active"].mean()),
        **_measure_peak_torques(trajectory["peak_torque"], robot),
        **measure_gait(trajectory["foot_contact"], trajectory["action"]),
        **_measure_tracking(trajectory["command"], trajectory["motion"]),
        "displacement_m": float(np.hypot(*positions_m[-1])),
        "path_m": positions_m[::-_PATH_STRIDE_STEPS][::-1].round(3).tolist(),
    }
