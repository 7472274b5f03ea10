"""A depth encoder that projects the frames on a grid of heights, which an MLP then reads.

The projection has no parameters, so a frame is projected once, and replays store only the grid.
"""

import numpy as np
import torch
from torch import Tensor, nn

from omniloco_ray.policy.encoders.base import Encoder
from omniloco_ray.sim.kernels.height_map import CELL_M, COLUMNS, ROWS
from omniloco_robot.common.camera_model import CameraSettings, compute_lens_axes
from omniloco_robot.common.observation import EMBEDDING_SIZE

_TYPICAL_PELVIS_M = 0.85
_SCALE_PER_M = 4.0
_HEIGHT_LIMIT = 4.0
# Edges of the patches that the cells are averaged over, in m from the pelvis.
_AHEAD_M = (-1.3, -1.0, -0.8, -0.65, *np.linspace(-0.5, 0.7, 13), 0.85, 1.0, 1.25, 1.5)
_LEFT_M = (-1.0, -0.7, *np.linspace(-0.5, 0.5, 11), 0.7, 1.0)
GRID_SHAPE = 2, len(_AHEAD_M) - 1, len(_LEFT_M) - 1
"""Channels, rows from back to front, and columns from right to left."""
# Depths and rays are rounded to these steps, so that a pixel's cell is computed exactly in float32.
# Otherwise a runtime that rounds differently would move pixels across the cells' borders.
_DEPTH_STEPS, _CELL_STEPS = 2**10, 2**16
_BLOCK_COUNT = 3
# Frames are projected in batches of about this many pixels, which stay in the CPU's cache.
_BATCH_PIXELS = 2**18


def _build_patch_matrix(edges_m: tuple[float, ...], cell_count: int) -> Tensor:
    """Return (patches, cells + 2) weights that average a patch and ignore the border cells."""
    centres_m = (np.arange(-1, cell_count + 1) + 0.5 - cell_count / 2) * CELL_M
    edges = np.array(edges_m)[:, None]
    is_inside = (edges[:-1] < centres_m) & (centres_m < edges[1:])
    return torch.tensor(is_inside / is_inside.sum(1, keepdims=True), dtype=torch.float32)


def _build_zero_layer(input_size: int, output_size: int) -> nn.Linear:
    layer = nn.Linear(input_size, output_size)
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


class GridProjection(nn.Module):
    """Maps (batch, pixels) cleaned frames to (batch, *GRID_SHAPE) patches in the pelvis frame.

    Channel 0 is the mean height of a patch's seen cells, and channel 1 the fraction unseen. A cell
    takes its lowest point, which is the ground wherever a leg is seen above it.
    """

    origins: Tensor
    rays: Tensor
    row_weights: Tensor
    column_weights: Tensor

    def __init__(self, cameras: CameraSettings) -> None:
        super().__init__()
        mounts = cameras.mounts.values()
        axes = compute_lens_axes(np.radians([(m.yaw_deg, m.pitch_down_deg, 0) for m in mounts]))
        rays_m = cameras.far_m * np.einsum("rck,nkj->jnrc", cameras.compute_pixel_rays(), axes)
        origins_m = np.repeat([m.position_m for m in mounts], cameras.height * cameras.width, 0).T
        # Each is (3, pixels): a row and a column in cells, and a normalised height. The cells have
        # a border, which receives the points beyond them.
        scale = np.array([[1 / CELL_M], [1 / CELL_M], [_SCALE_PER_M]])
        offset = [[ROWS / 2 + 1], [COLUMNS / 2 + 1], [_SCALE_PER_M * _TYPICAL_PELVIS_M]]
        origins, rays = scale * origins_m + offset, scale * rays_m.reshape(3, -1)
        rays[:2] /= _DEPTH_STEPS
        buffers = {
            name: torch.tensor(np.rint(values * _CELL_STEPS) / _CELL_STEPS, dtype=torch.float32)
            for name, values in (("origins", origins), ("rays", rays))
        }
        buffers["row_weights"] = _build_patch_matrix(_AHEAD_M, ROWS)
        buffers["column_weights"] = _build_patch_matrix(_LEFT_M, COLUMNS).T.contiguous()
        for name, values in buffers.items():
            self.register_buffer(name, values.contiguous(), persistent=False)

    def forward(self, frames: Tensor) -> Tensor:
        """Project the frames. A pixel of 0 is unknown, and marks no cell as seen."""
        steps = (frames * _DEPTH_STEPS).round_()
        rows, columns = (
            torch.addcmul(self.origins[axis], steps, self.rays[axis]).clamp_(0, count + 1).floor_()
            for axis, count in enumerate((ROWS, COLUMNS))
        )
        # Unknown pixels go to cell 0, which is in the border.
        cell_indices = columns.add_(rows, alpha=COLUMNS + 2).mul_(steps.clamp_(max=1)).long()
        heights = torch.addcmul(self.origins[2], frames, self.rays[2])
        heights.clamp_(-_HEIGHT_LIMIT, _HEIGHT_LIMIT)
        # A cell that no pixel falls in keeps this value.
        unseen_height = 2 * _HEIGHT_LIMIT
        cells = frames.new_full((len(frames), (ROWS + 2) * (COLUMNS + 2)), unseen_height)
        cells = cells.scatter_reduce_(1, cell_indices, heights, "amin")
        is_seen = (unseen_height - cells).clamp_(max=1)
        channels = torch.stack([cells * is_seen, is_seen], 1).unflatten(2, (ROWS + 2, -1))
        height, seen_fraction = (self.row_weights @ (channels @ self.column_weights)).unbind(1)
        return torch.stack([height / seen_fraction.clamp(min=1e-6), 1 - seen_fraction], 1)


class DepthGridEncoder(Encoder):
    """The projection, and a residual MLP whose blocks start as the identity."""

    sensor = "depth"

    def __init__(self, cameras: CameraSettings, width: int) -> None:
        super().__init__(cameras.frame_steps)
        self.projection = GridProjection(cameras)
        self.input = nn.Linear(int(np.prod(GRID_SHAPE)), width)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Linear(width, width), nn.ReLU(True), _build_zero_layer(width, width))
            for _ in range(_BLOCK_COUNT)
        )
        self.output = _build_zero_layer(width, EMBEDDING_SIZE)

    def preprocess(self, readings: Tensor) -> Tensor:
        """Map (..., cameras, rows, columns) cleaned frames to (..., *GRID_SHAPE) patches."""
        pixel_count = self.projection.rays.shape[1]
        batches = readings.reshape(-1, pixel_count).split(max(_BATCH_PIXELS // pixel_count, 1))
        with torch.autocast(readings.device.type, enabled=False):
            patches = torch.cat([self.projection(frames) for frames in batches])
        return patches.reshape(*readings.shape[:-3], *GRID_SHAPE)

    def forward(self, patches: Tensor) -> Tensor:
        """Map (..., *GRID_SHAPE) patches to (..., 128) embeddings."""
        features = self.input(patches.flatten(-3))
        for block in self.blocks:
            features = features + block(features)
        return self.output(features).float()
