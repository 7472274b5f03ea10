"""The depth cameras of a batch of environments."""

import math

import numpy as np

from omniloco_ray.sim.env_batch import EnvBatch
from omniloco_ray.sim.kernels.depth import render_depth
from omniloco_ray.sim.kernels.depth_faults import add_depth_faults, clean_depth_images
from omniloco_ray.sim.kernels.rasteriser import TILE_SIDE, TileGrid
from omniloco_ray.sim.kernels.simd import WIDTH, round_up_to_packets
from omniloco_robot.common.camera_model import CameraSettings

# In half pixels. With it, rounding never culls a tile that has a hit.
_CULLING_MARGIN = 0.02


def _build_tile_grid(width: int, height: int) -> TileGrid:
    row_count, column_count = math.ceil(height / TILE_SIDE), math.ceil(width / TILE_SIDE)
    tile_row, tile_column, row, column = np.indices((row_count, column_count, TILE_SIDE, TILE_SIDE))
    pixels = np.stack([tile_column * TILE_SIDE + column, tile_row * TILE_SIDE + row]).reshape(2, -1)
    size = np.array([[width], [height]])
    pixel_centres = (2 * pixels + 1) / size - 1
    tile_centres = pixel_centres.reshape(2, -1, WIDTH).mean(axis=2)
    padding = round_up_to_packets(row_count * column_count) - row_count * column_count
    tiled_indices = np.empty((row_count * TILE_SIDE, column_count * TILE_SIDE), np.uint32)
    tiled_indices[pixels[1], pixels[0]] = np.arange(tiled_indices.size)
    half_size = (TILE_SIDE - 1 + _CULLING_MARGIN) / size[:, 0]
    return TileGrid(
        pixel_centres.astype(np.float32, "C"),
        np.pad(tile_centres, ((0, 0), (0, padding)), "edge").astype(np.float32, "C"),
        half_size.astype(np.float32),
        tiled_indices[:height, :width].flatten(),
    )


class DepthCameras:
    """Every method returns float32 images of shape (num_envs, cameras, rows, columns)."""

    def __init__(self, batch: EnvBatch, settings: CameraSettings) -> None:
        self._batch, self._shape = batch, (len(batch.envs), *settings.shape)
        self._grid = _build_tile_grid(settings.width, settings.height)

    def _render_flat_images(self, with_faults: bool) -> np.ndarray:
        images = np.empty((*self._shape[:2], len(self._grid.pixel_indices)), np.float32)
        workspace = np.empty((len(images), self._grid.pixel_centres.shape[1]), np.float32)
        self._batch.launch(render_depth, self._grid, workspace, images)
        if with_faults:
            self._batch.launch(add_depth_faults, images)
        return images

    def render_raw_images(self, with_faults: bool = True) -> np.ndarray:
        """Return depths along the optical axis in m, as a camera gives them; a hole is 0."""
        return self._render_flat_images(with_faults).reshape(self._shape)

    def render_clean_images(self) -> np.ndarray:
        """Return the encoder's input: depth over `far_m`, with small holes filled; 0 is unknown."""
        raw_images = self._render_flat_images(with_faults=True)
        images = np.empty_like(raw_images)
        self._batch.launch(clean_depth_images, raw_images, images)
        return images.reshape(self._shape)
