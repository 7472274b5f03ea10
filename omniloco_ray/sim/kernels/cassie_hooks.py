"""Cassie's leg springs and Agility's safety layer. `rigid_hooks.py` documents the interface."""

import math

import numpy as np

from omniloco_ray.robots.cassie import CASSIE
from omniloco_ray.sim.kernels import Record, inline_function, model
from omniloco_ray.sim.kernels.kinematics import get_body_point
from omniloco_ray.sim.kernels.vectors import (
    Vec,
    clamp,
    cross,
    dot,
    load,
    load_axes,
    load_from,
    scale,
    subtract,
    to_world,
)
from omniloco_ray.sim.reduced_model import BASE_DOF_COUNT, get_reduced_model
from omniloco_robot.common.joints import FREE_PITCH_PLUS_KNEE_LOW_RAD, LEG_MOTORS, SIDES

# A stiff spring is made stable by adding this fraction of h^2 k to the inertia. Unlike backward
# Euler, that leaves the leg springs ringing as they do in the reference simulator.
_SPRING_INERTIA = 0.3
# Damping of the leg springs, in seconds of stiffness; it replaces that of the rod joints.
_SPRING_DAMPING_S = 0.0005

# The safety layer's gains for each motor of a leg, and the distance past a soft limit at which the
# PD torque has no authority left.
_SAFETY_STIFFNESS = (1000.0, 800.0, 1200.0, 1200.0, 100.0)
_SAFETY_DAMPING = (12.0, 12.0, 36.0, 36.0, 7.0)
_SAFETY_DEPTH_RAD = 0.15
_LEG_MOTOR_COUNT = len(LEG_MOTORS)
_PITCH_MOTOR, _KNEE_MOTOR = LEG_MOTORS.index("hip-pitch"), LEG_MOTORS.index("knee")

# Each array has a row for each leg. The shin and the tarsus are the two joints after the knee.
_reduced, _link_names = get_reduced_model(CASSIE), list(CASSIE.links_by_name)
_SHIN_LINK = np.array([_link_names.index(f"{side}-shin") for side in SIDES])
_HEEL_LINK = np.array([_link_names.index(f"{side}-heel-spring") for side in SIDES])
_KNEE_JOINT = np.array([_reduced.joint_names.index(f"{side}-knee") for side in SIDES])
_rods = [_reduced.capsule_links.index(f"{side}-achilles-rod") for side in SIDES]
_ROD_BODIES, _ROD_ENDS_M = _reduced.end_body[_rods], _reduced.end_point_m[_rods]
_ROD_LENGTH_M = CASSIE.capsules[_rods[0]].end_m[0]
# Motion of the rod's anchor for each radian of the heel spring, in the tarsus frame.
_HEEL_SWEEP_M = np.cross(
    _reduced.link_axes[_HEEL_LINK, 2], _ROD_ENDS_M[:, 1] - _reduced.link_origin_m[_HEEL_LINK]
)


@inline_function
def initialise_hook_fields(robot: Record, links: Record) -> None:
    """Copy the stiffness of the four leg springs."""
    for leg in range(2):
        robot.shin_stiffness[leg] = links.stiffness_nm[_SHIN_LINK[leg]]
        robot.heel_stiffness[leg] = links.stiffness_nm[_HEEL_LINK[leg]]


@inline_function
def _get_rod_rate(workspace: Record, dof: int, moment: Vec, direction: Vec) -> float:
    """Return the change of the rod's length for each radian of a joint, in m."""
    motion = workspace.motion[dof]
    return dot(load(motion[0]), moment) + dot(load(motion[1]), direction)


@inline_function
def _add_heel_spring(robot: Record, workspace: Record, leg: int, softening: float) -> None:
    """The spring deflects by the angle that lets the rigid achilles rod span thigh and heel."""
    thigh, tarsus = _ROD_BODIES[leg, 0], _ROD_BODIES[leg, 1]
    anchor = get_body_point(workspace, tarsus, load(_ROD_ENDS_M[leg, 1]))
    span = subtract(anchor, get_body_point(workspace, thigh, load(_ROD_ENDS_M[leg, 0])))
    length = math.sqrt(dot(span, span))
    direction = scale(span, 1.0 / length)
    sweep = to_world(load_axes(workspace.axes[tarsus]), load(_HEEL_SWEEP_M[leg]))
    lever = max(abs(dot(direction, sweep)), 0.02)
    moment, knee = cross(anchor, direction), BASE_DOF_COUNT + _KNEE_JOINT[leg]
    # Deflection for each radian of the knee, shin and tarsus.
    ratios = (
        _get_rod_rate(workspace, knee, moment, direction) / lever,
        _get_rod_rate(workspace, knee + 1, moment, direction) / lever,
        _get_rod_rate(workspace, knee + 2, moment, direction) / lever,
    )
    deflection = (length - _ROD_LENGTH_M) / lever
    deflection_rate = dot(ratios, load_from(robot.speeds, _KNEE_JOINT[leg]))
    stiffness = robot.heel_stiffness[leg]
    torque = stiffness * (deflection + _SPRING_DAMPING_S * deflection_rate)
    for row in range(3):
        workspace.force[knee + row] -= torque * ratios[row]
        for column in range(row + 1):
            inertia = stiffness * softening * ratios[row] * ratios[column]
            workspace.matrix[knee + row, knee + column] += inertia


@inline_function
def add_spring_forces(robot: Record, workspace: Record, step_s: float) -> None:
    """Add each leg's shin spring, and its achilles rod and heel spring as one spring."""
    softening = _SPRING_INERTIA * step_s**2 + _SPRING_DAMPING_S * step_s / 2.0
    for leg in range(2):
        shin, stiffness = _KNEE_JOINT[leg] + 1, robot.shin_stiffness[leg]
        deflection = robot.angles[shin] + _SPRING_DAMPING_S * robot.speeds[shin]
        workspace.force[BASE_DOF_COUNT + shin] -= stiffness * deflection
        workspace.matrix[BASE_DOF_COUNT + shin, BASE_DOF_COUNT + shin] += stiffness * softening
        _add_heel_spring(robot, workspace, leg, softening)


@inline_function
def _add_safety_torque(workspace: Record, motor: int, depth_rad: float) -> float:
    """Add the torque for `depth_rad` below a limit (negative: above); return the authority left."""
    excess, joint = abs(depth_rad) / _SAFETY_DEPTH_RAD, motor % _LEG_MOTOR_COUNT
    spring = _SAFETY_STIFFNESS[joint] * depth_rad * (1.0 + excess)
    damper = _SAFETY_DAMPING[joint] * min(excess, 1.0) * workspace.motor_speed[motor]
    workspace.motor_torque[motor] += spring - damper
    return 1.0 - min(excess, 1.0)


@inline_function
def apply_safety_layer(workspace: Record) -> float:
    """Enforce each motor's soft limits, and the limit on the sum of hip pitch and knee."""
    authority = 1.0
    for motor in range(model.motor_count):
        angle, limits = workspace.motor_angle[motor], model.soft_limits_rad[motor]
        authority *= _add_safety_torque(
            workspace, motor, clamp(angle, limits[0], limits[1]) - angle
        )
    for first_motor in (0, _LEG_MOTOR_COUNT):
        pitch, knee = first_motor + _PITCH_MOTOR, first_motor + _KNEE_MOTOR
        angle_sum = workspace.motor_angle[pitch] + workspace.motor_angle[knee]
        depth_rad = max(FREE_PITCH_PLUS_KNEE_LOW_RAD - angle_sum, 0.0)
        _add_safety_torque(workspace, pitch, depth_rad)
        authority *= _add_safety_torque(workspace, knee, depth_rad)
    return authority
