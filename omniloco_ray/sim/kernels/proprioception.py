"""The joint encoders and the IMU, with their noise."""

import math

import numpy as np

from omniloco_ray.sim.kernels import Record, inline_function, kernel, model
from omniloco_ray.sim.kernels.random_numbers import (
    Key,
    Stream,
    get_stream_key,
    sample_normal,
)
from omniloco_ray.sim.kernels.records import TerrainView
from omniloco_ray.sim.kernels.vectors import (
    add_scaled,
    convert_quaternion,
    cross,
    dot,
    load,
    load_from,
    to_local,
)

Quaternion = tuple[float, float, float, float]


@inline_function
def _get_imu_mounting(env: Record) -> Quaternion:
    """Return the rotation from the IMU's frame to the pelvis's."""
    x, y = env.sensors.imu_rotation_rad[0], env.sensors.imu_rotation_rad[1]
    angle = math.hypot(x, y)
    factor = math.sin(angle / 2.0) / angle if angle else 0.0
    return math.cos(angle / 2.0), factor * x, factor * y, 0.0


@inline_function
def _multiply_quaternions(a: np.ndarray, b: Quaternion) -> Quaternion:
    a_axis, b_axis = load_from(a, 1), (b[1], b[2], b[3])
    x, y, z = add_scaled(add_scaled(cross(a_axis, b_axis), a_axis, b[0]), b_axis, a[0])
    return a[0] * b[0] - dot(a_axis, b_axis), x, y, z


@inline_function
def _write_tilt(orientation: Quaternion, key: Key, std: float, out: np.ndarray) -> None:
    """Write the noisy orientation without its yaw, as a unit quaternion with w >= 0."""
    w = orientation[0] + std * sample_normal(key, 0)
    x = orientation[1] + std * sample_normal(key, 1)
    y = orientation[2] + std * sample_normal(key, 2)
    z = orientation[3] + std * sample_normal(key, 3)
    half_yaw = math.atan2(2.0 * (w * z + x * y), w * w + x * x - y * y - z * z) / 2.0
    cos, sin = math.cos(half_yaw), math.sin(half_yaw)
    tilt = cos * w + sin * z, cos * x + sin * y, cos * y - sin * x, cos * z - sin * w
    length = math.copysign(math.sqrt(w * w + x * x + y * y + z * z), tilt[0])
    for column in range(4):
        out[column] = tilt[column] / length


@inline_function
def _write_joints(
    env: Record, noise: Record, key: Key, joints: np.ndarray, first_column: int, out: np.ndarray
) -> None:
    """Write the angles of `joints`, then their speeds."""
    strength = env.episode.strength
    for offset, joint in enumerate(joints):
        column = first_column + offset
        angle = env.robot.angles[joint] + env.sensors.encoder_offset_rad[joint]
        out[column] = angle + strength * noise.angle_noise_rad * sample_normal(key, column)
        column += len(joints)
        speed_noise = strength * noise.speed_noise_rad_s * sample_normal(key, column)
        out[column] = env.robot.speeds[joint] + speed_noise


@kernel
def write_observation(
    env: Record, terrain: TerrainView, settings: Record, index: int, observations: np.ndarray
) -> None:
    """Fill (num_envs, observation_size), as the runtime's `build_observation` does."""
    out, noise, strength = observations[index], settings.randomisation, env.episode.strength
    key = get_stream_key(env, Stream.PROPRIOCEPTION)
    mounting = _get_imu_mounting(env)
    orientation = _multiply_quaternions(env.robot.orientation, mounting)
    gyro = to_local(convert_quaternion(mounting), load(env.robot.gyro))
    # A quaternion turns by twice its components' error.
    _write_tilt(orientation, key, strength * noise.tilt_noise_rad / 2.0, out)
    for axis in range(3):
        gyro_noise = strength * noise.gyro_noise_rad_s * sample_normal(key, 4 + axis)
        out[4 + axis] = gyro[axis] + gyro_noise
    _write_joints(env, noise, key, model.motor_joints, 7, out)
    _write_joints(env, noise, key, model.passive_joints, 7 + 2 * model.motor_count, out)
    for column in range(4):
        out[len(out) - 4 + column] = env.gait.command[column]
