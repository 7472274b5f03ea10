"""The depth cameras' mounts and pinhole model."""

from typing import Annotated

import numpy as np
from pydantic import Field

from omniloco_robot.common.schema import Count, Positive, SettingsModel

FRAME_HZ = 90


class Mount(SettingsModel):
    """A camera's pose in the pelvis frame."""

    position_m: tuple[float, float, float]
    yaw_deg: float
    pitch_down_deg: float = 60


class CameraSettings(SettingsModel):
    """The depth cameras: D455 optics, scaled down."""

    mounts: dict[str, Mount] = Field(
        {
            "front": Mount(position_m=(0.1856, 0, 0.24), yaw_deg=0),
            "back": Mount(position_m=(-0.16, 0, 0.24), yaw_deg=180),
            "left": Mount(position_m=(0.02, 0.19, 0.24), yaw_deg=90),
            "right": Mount(position_m=(0.02, -0.19, 0.24), yaw_deg=-90),
        },
        min_length=1,
        max_length=8,
    )
    width: Annotated[int, Field(ge=8, le=848)] = 64
    height: Annotated[int, Field(ge=8, le=480)] = 36
    vertical_fov_deg: Annotated[float, Field(gt=10, lt=150)] = 58
    near_m: Positive = 0.2
    """A D455 measures nothing nearer at 480 x 270."""
    far_m: Annotated[float, Field(gt=0.5, le=20)] = 3.0
    frame_steps: Count = 2
    """Policy steps for each frame."""

    @property
    def shape(self) -> tuple[int, int, int]:
        """Cameras, rows and columns."""
        return len(self.mounts), self.height, self.width

    def compute_focal_length_px(self, row_count: int) -> float:
        """Return the focal length of an image with this field of view and `row_count` rows."""
        return row_count / self._image_plane_height

    @property
    def _image_plane_height(self) -> float:
        return float(2 * np.tan(np.radians(self.vertical_fov_deg) / 2))

    def compute_pixel_tangents(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the rays' (columns,) rightward and (rows,) downward offsets at unit depth."""
        pixel_size = self._image_plane_height / self.height
        columns, rows = (np.arange(size) - (size - 1) / 2 for size in (self.width, self.height))
        return pixel_size * columns, pixel_size * rows

    def compute_pixel_rays(self) -> np.ndarray:
        """Return (rows, columns, 3) rays as forward, right and down components at unit depth."""
        rightward, downward = np.meshgrid(*self.compute_pixel_tangents())
        return np.stack([np.ones_like(rightward), rightward, downward], -1)


def compute_lens_axes(angles_rad: np.ndarray) -> np.ndarray:
    """Return (..., 3, 3) forward, right and down axes for (..., 3) yaw, downward pitch, roll."""
    cos, sin = np.moveaxis(np.cos(angles_rad), -1, 0), np.moveaxis(np.sin(angles_rad), -1, 0)
    forward = np.stack([cos[1] * cos[0], cos[1] * sin[0], -sin[1]], -1)
    right = np.stack([sin[0], -cos[0], np.zeros_like(cos[0])], -1)
    down = np.stack([-sin[1] * cos[0], -sin[1] * sin[0], -cos[1]], -1)
    cos_roll, sin_roll = cos[2][..., None], sin[2][..., None]
    return np.stack(
        [forward, cos_roll * right + sin_roll * down, cos_roll * down - sin_roll * right], -2
    )
