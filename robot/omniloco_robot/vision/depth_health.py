"""Detect a covered, saturated or frozen depth camera from the content of its frames."""

import numpy as np

# Below what remains when the far half of an image has no return, as at a deep drop.
MIN_VALID_FRACTION = 0.25
# From the pelvis, terrain is farther than this. Only a cover can fill the image at less.
MIN_TERRAIN_DEPTH_M = 0.3
# Stereo noise changes a large part of the pixels in every frame, even of a static scene.
MIN_CHANGED_FRACTION = 0.02

OCCLUDED = f"under {MIN_VALID_FRACTION:.0%} of its pixels have a valid depth"
FROZEN = f"under {MIN_CHANGED_FRACTION:.0%} of its pixels change between frames"


def find_frame_fault(depth_m: np.ndarray, previous_m: np.ndarray, near_m: float) -> str | None:
    """Return `OCCLUDED`, `FROZEN`, or None for a usable frame.

    Args:
        depth_m: (rows, columns) frame; 0 is a hole. Depths beyond the far limit are valid.
        previous_m: (rows, columns) preceding frame of the same camera.
        near_m: the camera's minimum range.
    """
    min_depth_m = max(near_m, MIN_TERRAIN_DEPTH_M)
    valid = depth_m >= min_depth_m
    if valid.mean() < MIN_VALID_FRACTION:
        return OCCLUDED
    # A pixel that only alternates with a hole carries no new measurement.
    changed = valid & (previous_m >= min_depth_m) & (depth_m != previous_m)
    return FROZEN if changed.mean() < MIN_CHANGED_FRACTION else None
