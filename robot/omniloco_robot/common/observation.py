"""The policy's proprioceptive input, built by this code in training and on the robot alike."""

import numpy as np

COMMAND = slice(35, 39)
SIZE = COMMAND.stop
EMBEDDING_SIZE = 128
"""The length of an encoder's output, for a height map or for depth frames."""


def compute_yaw(quaternion: np.ndarray) -> np.ndarray:
    """Return the heading of the pelvis's x axis in rad, for (..., 4) (w, x, y, z) quaternions."""
    w, x, y, z = (quaternion[..., axis] for axis in range(4))
    return np.arctan2(2 * (w * z + x * y), w * w + x * x - y * y - z * z)


def remove_yaw(quaternion: np.ndarray) -> np.ndarray:
    """Return the roll and pitch of (..., 4) orientations, as unit quaternions with w >= 0.

    The IMU's yaw has an arbitrary zero and its quaternion an arbitrary sign.
    """
    half_yaw = compute_yaw(quaternion) / 2
    cos, sin = np.cos(half_yaw), np.sin(half_yaw)
    w, x, y, z = (quaternion[..., axis] for axis in range(4))
    tilt = np.stack(
        [cos * w + sin * z, cos * x + sin * y, cos * y - sin * x, cos * z - sin * w], -1
    )
    length = np.sqrt(w * w + x * x + y * y + z * z)
    return tilt / np.copysign(length, tilt[..., 0])[..., None]


def build_observation(
    quaternion: np.ndarray,
    gyro_rad_s: np.ndarray,
    motor_rad: np.ndarray,
    motor_rad_s: np.ndarray,
    passive_rad: np.ndarray,
    passive_rad_s: np.ndarray,
    command: np.ndarray,
) -> np.ndarray:
    """Assemble (..., 39) float32 observations.

    Args:
        quaternion: (..., 4) pelvis to world, (w, x, y, z).
        gyro_rad_s: (..., 3) in the pelvis frame: x forward, y left, z up.
        motor_rad: (..., 10) in the order of `joints.MOTORS`; `motor_rad_s` likewise.
        passive_rad: (..., 4) in the order of `joints.PASSIVE_JOINTS`; `passive_rad_s` likewise.
        command: (..., 4) forward m/s, leftward m/s, yaw rad/s, pelvis height m.
    """
    parts = (gyro_rad_s, motor_rad, motor_rad_s, passive_rad, passive_rad_s, command)
    return np.concatenate((remove_yaw(quaternion), *parts), axis=-1, dtype=np.float32)
