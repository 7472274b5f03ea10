"""Depth clean-up, applied to rendered frames in training and to camera frames on the robot."""

import numpy as np


def clean_depth(depth_m: np.ndarray, near_m: float, far_m: float) -> np.ndarray:
    """Convert raw frames to the encoder's input: float32, 1 at `far_m` or beyond, 0 for unknown.

    A pixel is a hole if it is zero (the RealSense convention), nearer than `near_m` or not
    finite. A hole takes the farthest of its four neighbours, as librealsense's default filter
    does, so isolated holes are filled while a large hole or a missing camera stays 0.

    Args:
        depth_m: (..., rows, columns) distance along the optical axis.
    """
    depth = np.asarray(depth_m, dtype=np.float32)
    valid = (depth >= near_m) & (depth < np.inf)
    depth = np.where(valid, np.minimum(depth, far_m), np.float32(0))
    farthest = np.zeros_like(depth)
    farthest[..., 1:, :] = depth[..., :-1, :]
    np.maximum(farthest[..., :-1, :], depth[..., 1:, :], out=farthest[..., :-1, :])
    np.maximum(farthest[..., 1:], depth[..., :-1], out=farthest[..., 1:])
    np.maximum(farthest[..., :-1], depth[..., 1:], out=farthest[..., :-1])
    np.copyto(depth, farthest, where=~valid)
    depth /= far_m
    return depth
