"""Depth frames: the content check of one camera's, and the merging of all cameras' newest."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from omniloco_robot.common.camera_model import CameraSettings
from omniloco_robot.vision.depth_health import find_frame_fault
from omniloco_robot.vision.embeddings import MAX_EMBEDDING_AGE_S

# Shorter than an embedding's maximum age, so that one lost camera does not make it stale.
_CAMERA_TIMEOUT_S = MAX_EMBEDDING_AGE_S / 2


@dataclass(frozen=True)
class Frame:
    """One camera's image, and the time at which it reached this computer."""

    depth_m: np.ndarray
    """(rows, columns) along the rays of the policy's image; 0 is a hole."""
    taken_s: float


def make_blank_frame(camera_settings: CameraSettings) -> Frame:
    """Return the frame of a camera that has not yet delivered one."""
    return Frame(np.zeros(camera_settings.shape[1:], np.float32), -math.inf)


class FrameChecker:
    """Applies the content check to the consecutive frames of one camera."""

    def __init__(self, camera_settings: CameraSettings) -> None:
        self._near_m = camera_settings.near_m
        self._previous = make_blank_frame(camera_settings)

    def find_fault(self, frame: Frame) -> str | None:
        """Return why `frame` is unusable, or None. The next frame is compared with this one."""
        previous, self._previous = self._previous, frame
        return find_frame_fault(frame.depth_m, previous.depth_m, self._near_m)


@dataclass(frozen=True)
class FrameSet:
    """The input of one embedding."""

    depth_m: np.ndarray
    """(cameras, rows, columns); a missing camera's is all holes, as in training."""
    taken_s: float
    """The time of the oldest frame that is not missing."""
    missing_mounts: list[str]


def merge_frames(frames: Mapping[str, Frame]) -> FrameSet:
    """Stack each mount's newest usable frame, and blank those that have timed out.

    At least one camera must have delivered a frame.
    """
    newest_s = max(frame.taken_s for frame in frames.values())
    times_s = {
        mount: frame.taken_s
        for mount, frame in frames.items()
        if newest_s - frame.taken_s <= _CAMERA_TIMEOUT_S
    }
    return FrameSet(
        np.stack([frame.depth_m * (mount in times_s) for mount, frame in frames.items()]),
        min(times_s.values()),
        [mount for mount in frames if mount not in times_s],
    )
