"""Height maps and depth images in colour."""

from collections.abc import Iterable

import matplotlib
import numpy as np
from PIL import Image, ImageDraw

# The range of heights that the colours cover, centred on the ground under the robot.
_HEIGHT_SPAN_M = 2.0


def _apply_colour_map(values: np.ndarray, colour_map: str, width: int) -> Image.Image:
    """Return an image of (rows, columns) `values` from 0 to 1, scaled to `width` pixels."""
    image = Image.fromarray(matplotlib.colormaps[colour_map](values, bytes=True)[..., :3])
    height = max(1, width * image.height // image.width)
    return image.resize((width, height), Image.Resampling.NEAREST)


def draw_height_map(heights_m: np.ndarray, width: int) -> Image.Image:
    """Return a top view of (60, 40) `heights_m`, with the robot's heading up."""
    rises_m = heights_m - heights_m[len(heights_m) // 2, heights_m.shape[1] // 2]
    image = _apply_colour_map(0.5 + rises_m[::-1, ::-1] / _HEIGHT_SPAN_M, "viridis", width)
    marker = np.array([(0, -3), (-2, 2), (2, 2)]) * width / 64 + np.divide(image.size, 2)
    ImageDraw.Draw(image).polygon(marker.ravel().tolist(), fill="white")
    return image


def draw_depth_images(depths: Iterable[np.ndarray], width: int) -> list[Image.Image]:
    """Return an image of each camera's (rows, columns) input. Near is bright, and unknown black."""
    return [
        _apply_colour_map(np.where(depth > 0, 1 - 1.1 * depth, 0), "magma", width)
        for depth in depths
    ]
