"""The datagrams in which a simulator streams depth frames to software cameras."""

import numpy as np

from omniloco_robot.common.camera_model import CameraSettings

DEPTH_UNIT_M = 0.001


def get_frame_dtype(camera_settings: CameraSettings) -> np.dtype:
    """Return the datagram's layout: a camera index, and depths in `DEPTH_UNIT_M`."""
    return np.dtype([("camera", "<u2"), ("depth", "<u2", camera_settings.shape[1:])])


def pack_frame(camera_index: int, depth_m: np.ndarray, camera_settings: CameraSettings) -> bytes:
    """Return the datagram for one camera's (rows, columns) `depth_m`."""
    return np.array(
        (camera_index, np.rint(depth_m / DEPTH_UNIT_M)), get_frame_dtype(camera_settings)
    ).tobytes()
