"""Poses of the bodies and their collision capsules."""

import math

import numpy as np

from omniloco_ray.sim.kernels import (
    Record,
    device_function,
    dtypes,
    inline_function,
    kernel,
    model,
)
from omniloco_ray.sim.kernels.memory import allocate_record
from omniloco_ray.sim.kernels.records import TerrainView
from omniloco_ray.sim.kernels.vectors import (
    Vec,
    add,
    add_scaled,
    convert_quaternion,
    fast_sin,
    load,
    load_axes,
    scale,
    store,
    store_axes,
    to_world,
)


@inline_function
def get_body_point(frames: Record, body: int, local_m: Vec) -> Vec:
    """Return a point of a body, relative to the pelvis origin."""
    return add(load(frames.origin[body]), to_world(load_axes(frames.axes[body]), local_m))


@device_function
def compute_forward_kinematics(orientation: np.ndarray, angles: np.ndarray, frames: Record) -> None:
    """Fill `frames.origin` and `frames.axes` from the pelvis quaternion and the joint angles."""
    store_axes(frames.axes[0], convert_quaternion(orientation))
    for joint in range(model.joint_count):
        parent = model.parent_body[joint]
        parent_axes = load_axes(frames.axes[parent])
        x = to_world(parent_axes, load(model.joint_axes[joint, 0]))
        y = to_world(parent_axes, load(model.joint_axes[joint, 1]))
        z = to_world(parent_axes, load(model.joint_axes[joint, 2]))
        cos, sin = fast_sin(angles[joint] + math.pi / 2.0), fast_sin(angles[joint])
        axes = add_scaled(scale(x, cos), y, sin), add_scaled(scale(y, cos), x, -sin), z
        store_axes(frames.axes[joint + 1], axes)
        origin = get_body_point(frames, parent, load(model.joint_position_m[joint]))
        store(frames.origin[joint + 1], origin)


@inline_function
def get_capsule_end(frames: Record, capsule: int, end: int) -> Vec:
    """Return end 0 or 1 of a capsule, relative to the pelvis origin."""
    body, local_m = model.end_body[capsule, end], load(model.end_point_m[capsule, end])
    host_axes = load_axes(frames.axes[model.capsule_host[capsule]])
    shift = to_world(host_axes, load(model.end_shift_m[capsule, end]))
    return add(get_body_point(frames, body, local_m), shift)


@device_function
def update_capsules(robot: Record, frames: Record) -> None:
    """Fill `frames` and `robot.capsules` from the robot's pose."""
    compute_forward_kinematics(robot.orientation, robot.angles, frames)
    for capsule in range(model.segment_count):
        for end in range(2):
            point = add(get_capsule_end(frames, capsule, end), load(robot.position))
            store(robot.capsules[capsule, end], point)


@inline_function
def refresh_capsules(robot: Record) -> None:
    """Fill `robot.capsules` from the robot's pose."""
    update_capsules(robot, allocate_record(dtypes.frames))


@kernel
def write_frames(
    env: Record, terrain: TerrainView, settings: Record, index: int, frames: np.ndarray
) -> None:
    """Fill (num_envs,) `dtypes.frames`, and the robot's capsules."""
    update_capsules(env.robot, frames[index])
