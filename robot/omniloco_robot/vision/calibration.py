"""Fit a camera's height, pitch and roll to its view of a flat floor."""

from dataclasses import dataclass

import numpy as np

from omniloco_robot.common.camera_model import CameraSettings, compute_lens_axes

_RANSAC_ITERATIONS = 100
_INLIER_TOLERANCE = 0.02
_MIN_INLIER_FRACTION = 0.4


@dataclass(frozen=True)
class CameraPose:
    """A camera's height, pitch and roll relative to the floor."""

    height_m: float
    pitch_down_deg: float
    roll_deg: float = 0.0
    """Positive when the image's right side dips."""


def compute_floor_depth_m(pose: CameraPose, camera_settings: CameraSettings) -> np.ndarray:
    """Return the (rows, columns) depth of an empty floor, clipped to `far_m`."""
    axes = compute_lens_axes(np.radians([0, pose.pitch_down_deg, pose.roll_deg]))
    drop_per_depth = camera_settings.compute_pixel_rays() @ -axes[:, 2]
    return pose.height_m / np.maximum(drop_per_depth, pose.height_m / camera_settings.far_m)


def fit_floor(depth_m: np.ndarray, camera_settings: CameraSettings) -> CameraPose | None:
    """Fit a plane by RANSAC, which excludes legs and harness. None if it has too few inliers."""
    is_valid = (depth_m >= camera_settings.near_m) & (depth_m < camera_settings.far_m)
    # The floor's points satisfy point . down / height = 1.
    points = camera_settings.compute_pixel_rays()[is_valid] * depth_m[is_valid][:, None]
    if len(points) < _MIN_INLIER_FRACTION * depth_m.size:
        return None
    triples = points[np.random.default_rng(0).integers(len(points), size=(_RANSAC_ITERATIONS, 3))]
    planes = np.linalg.pinv(triples).sum(axis=2)
    plane = planes[(np.abs(planes @ points.T - 1) < _INLIER_TOLERANCE).sum(axis=1).argmax()]
    for _ in range(3):
        inliers = points[np.abs(points @ plane - 1) < _INLIER_TOLERANCE]
        plane = np.linalg.lstsq(inliers, np.ones(len(inliers)), rcond=None)[0]
    if len(inliers) < _MIN_INLIER_FRACTION * depth_m.size:
        return None
    forward, right, down = plane
    return CameraPose(
        float(1 / np.linalg.norm(plane)),
        float(np.degrees(np.arctan2(forward, np.hypot(right, down)))),
        float(np.degrees(np.arctan2(right, down))),
    )
