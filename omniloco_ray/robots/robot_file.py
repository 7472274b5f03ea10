"""Build a `RobotModel` from a robot file and its MJCF model."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from omniloco_ray.robots.cassie import CASSIE
from omniloco_ray.robots.file_schema import RobotFile
from omniloco_ray.robots.mjcf import MjcfRobot, compile_mjcf
from omniloco_ray.robots.mjcf_geoms import build_capsules
from omniloco_ray.robots.mjcf_support import check_supported
from omniloco_ray.robots.model import Link, Motor, RobotModel, compute_standing_frames
from omniloco_ray.robots.stance import Stance
from omniloco_ray.robots.symmetry import add_mirror_links
from omniloco_robot.common.schema import (
    UserError,
    expand_user_path,
    prefix_errors,
    read_toml,
    validate_model,
)

# Stands for no limit, since JSON has no infinity.
_UNLIMITED = 1e6
# The soft limits lie this fraction of the range inside it, and at most this far.
_SOFT_LIMIT_FRACTION, _SOFT_LIMIT_RAD = 0.05, 0.1
# The lowest height command, as a fraction of the standing height.
_MIN_HEIGHT_FRACTION = 0.7
_ANGLE_STD_RAD, _SPEED_STD_RAD_S = 0.2, 2.0


def _check_feet(robot: MjcfRobot) -> None:
    left, right = (set(robot.list_driven_chain(foot)) for foot in robot.foot_ids)
    if not (left - right and right - left):
        raise UserError(
            f"feet: '{robot.file.feet[0]}' and '{robot.file.feet[1]}' must be on different legs, "
            "each with a joint that is listed under [joints]."
        )
    x_m, y_m, z_m = np.subtract(*robot.data.xpos[robot.foot_ids])
    if y_m <= 0 or y_m < 0.1 * math.hypot(x_m, z_m):
        raise UserError(
            f"feet: '{robot.file.feet[0]}' is not on the +y side of '{robot.file.feet[1]}'. List "
            "the left foot first, and model the robot facing +x with z up."
        )


def _build_motor(robot: MjcfRobot, joint_id: int, links: dict[str, Link]) -> Motor:
    name = robot.model.joint(joint_id).name
    joint = robot.file.joints[name]
    torque_nm = joint.torque_nm or robot.find_torque_limit_nm(joint_id)
    if not 0 < torque_nm < math.inf:
        raise UserError(
            f"joints.{name}: the model gives this joint no torque limit. Add torque_nm = ..."
        )
    low_rad, high_rad = np.radians(links[name].range_deg or (-_UNLIMITED, _UNLIMITED)).tolist()
    margin_rad = min(_SOFT_LIMIT_FRACTION * (high_rad - low_rad), _SOFT_LIMIT_RAD)
    soft_limits_rad = (
        min(low_rad + margin_rad, joint.default_rad),
        max(high_rad - margin_rad, joint.default_rad),
    )
    speed_rad_s = joint.speed_rad_s or _UNLIMITED
    return Motor(name, joint.kp, joint.kd, torque_nm, torque_nm, speed_rad_s, soft_limits_rad)


def _build_normalisation(
    file: RobotFile, typical_height_m: float
) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Return an observation's centre and deviation. The IMU's and the command's are Cassie's."""
    centre, std, count = CASSIE.observation_centre, CASSIE.observation_std, len(file.joints)
    angles_rad = [joint.default_rad for joint in file.joints.values()]
    return (
        (*centre[:7], *angles_rad, *[0] * count, *centre[-4:-1], typical_height_m),
        (*std[:7], *[_ANGLE_STD_RAD] * count, *[_SPEED_STD_RAD_S] * count, *std[-4:]),
    )


def _build_robot(file: RobotFile, name: str, directory: Path) -> RobotModel:
    if name == CASSIE.name:
        raise UserError(f"the name '{name}' is the built-in robot's. Set name = '...' to another.")
    robot = MjcfRobot(compile_mjcf(directory / expand_user_path(file.mjcf)), file)
    check_supported(robot)
    links, body_links = robot.build_links()
    links = add_mirror_links(links, file.joints)
    _check_feet(robot)
    links_by_name = {link.name: link for link in links}
    motors = [_build_motor(robot, joint, links_by_name) for joint in robot.driven_ids]
    capsules = build_capsules(robot, body_links, compute_standing_frames(links))
    stance = Stance(links, capsules)
    stance.check_standing(motors)

    standing_m = file.standing_height_m or stance.height_m
    if standing_m < stance.height_m - 0.01:
        raise UserError(
            f"standing_height_m = {standing_m:g} starts the feet in the ground. "
            f"Give at least {stance.height_m:.3f}."
        )
    scale = standing_m / CASSIE.standing_height_m
    low_m, high_m = file.height_m or (
        round(stance.find_lowest_height_m(_MIN_HEIGHT_FRACTION * stance.height_m), 2),
        round(stance.height_m, 2),
    )
    min_headroom_m = file.min_headroom_m or round(scale * CASSIE.min_headroom_m, 3)
    if min_headroom_m >= low_m:
        raise UserError(
            f"min_headroom_m = {min_headroom_m:g} counts the lowest height command, {low_m:g} m, "
            "as a fall. Lower min_headroom_m, or raise height_m."
        )
    typical_height_m = (low_m + 2 * high_m) / 3
    centre, std = _build_normalisation(file, typical_height_m)
    return RobotModel(
        name=name,
        links=(replace(links[0], position_m=(0, 0, standing_m)), *links[1:]),
        capsules=tuple(capsules),
        motors=tuple(motors),
        feet=(stance.build_foot(0), stance.build_foot(1)),
        observation_centre=centre,
        observation_std=std,
        typical_height_m=typical_height_m,
        height_range_m=(low_m, high_m),
        min_headroom_m=min_headroom_m,
        terrain_scale=file.terrain_scale or min(round(scale, 2), 2),
        camera_mounts=tuple((file.cameras or stance.build_camera_mounts()).items()),
    )


def read_robot_file(path: Path) -> RobotModel:
    """Return the robot that the TOML file at `path` describes, or raise `UserError`."""
    file = validate_model(RobotFile, read_toml(path), str(path))
    with prefix_errors(str(path)):
        return _build_robot(file, file.name or path.stem, path.parent)
