"""The height-map encoder."""

import itertools

import torch
from torch import Tensor, nn

from omniloco_ray.policy.encoders.base import Encoder
from omniloco_ray.policy.linear import apply_linear, runs_in_numpy, to_array
from omniloco_ray.policy.mirror import mirror_map
from omniloco_ray.policy.settings import NetworkSettings
from omniloco_ray.sim.kernels.height_map import CELL_M, COLUMNS, ROWS
from omniloco_robot.common.observation import EMBEDDING_SIZE

_HIDDEN_SIZE = 256
_TYPICAL_HEIGHT_M = 0.85
_SCALE_PER_M = 4.0
# The bias of the readout's ReLUs, which keeps them linear down to a 1.5 m drop.
_ACTIVATION_OFFSET = 6.0
# Edges of the patches that the readout averages, in m from the pelvis: finest where feet land.
_AHEAD_M = (-0.8, -0.5, -0.3, -0.2, -0.1, 0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.7, 1.0)
_LEFT_M = (-0.7, -0.5, -0.3, -0.2, -0.1, 0.0, 0.1, 0.2, 0.3, 0.5, 0.7)
_OUTER_PATCHES_M = (
    ((1.0, 1.5), (-0.7, -0.2)),
    ((1.0, 1.5), (-0.2, 0.2)),
    ((1.0, 1.5), (0.2, 0.7)),
    ((-1.2, -0.8), (-0.5, 0.0)),
    ((-1.2, -0.8), (0.0, 0.5)),
    ((-0.4, 0.4), (-1.0, -0.7)),
    ((-0.4, 0.4), (0.7, 1.0)),
)
_UNDERFOOT_M = ((-0.2, 0.2), (-0.2, 0.2))


class MapEncoder(Encoder):
    """An MLP of 256 and 128 ReLUs over a pooled height map."""

    sensor = "height_map"
    supports_mirroring = True
    activation_offset: Tensor

    def __init__(self, settings: NetworkSettings) -> None:
        super().__init__(settings.map_steps)
        self.pool_size = settings.map_pool
        self.hidden = nn.Linear(ROWS * COLUMNS // self.pool_size**2, _HIDDEN_SIZE)
        self.output = nn.Linear(_HIDDEN_SIZE, EMBEDDING_SIZE)
        self.register_buffer("activation_offset", torch.zeros(()))
        if settings.map_start == "near_ground":
            self._initialise_as_readout()

    def preprocess(self, readings: Tensor) -> Tensor:
        """Pool and normalise (..., 60, 40) height maps in m."""
        if self.pool_size == 2:
            readings = readings[..., ::2, :] + readings[..., 1::2, :]
            readings = readings[..., ::2] + readings[..., 1::2]
        return readings * (_SCALE_PER_M / self.pool_size**2) + _SCALE_PER_M * _TYPICAL_HEIGHT_M

    def forward(self, pooled: Tensor) -> Tensor:
        """Map (..., rows, columns) pooled maps to (..., 128) embeddings."""
        unit_count = _HIDDEN_SIZE
        # The readout leaves half the hidden units unread, until training changes their weights.
        if runs_in_numpy(pooled) and not torch.is_grad_enabled():
            is_read = to_array(self.output.weight)[:, EMBEDDING_SIZE:].any()
            unit_count = _HIDDEN_SIZE if is_read else EMBEDDING_SIZE
        hidden = self.hidden.weight[:unit_count], self.hidden.bias[:unit_count]
        features = apply_linear(pooled.flatten(-2), *hidden).relu()
        outputs = apply_linear(features, self.output.weight[:, :unit_count], self.output.bias)
        return outputs.relu() - self.activation_offset

    def mirror(self, inputs: Tensor) -> Tensor:
        """Swap the left and right of pooled maps."""
        return mirror_map(inputs)

    def compute_metrics(self, embeddings: Tensor) -> dict[str, float]:
        """Return the fraction of the output ReLUs that are active."""
        return {"encoder_alive": float((embeddings > -self.activation_offset).float().mean())}

    @torch.no_grad()
    def _initialise_as_readout(self) -> None:
        """Output the height under the robot, and 127 patches' heights relative to it.

        This solves "reconstruct the ground near the robot" exactly. A random encoder trained by PPO
        alone ends with nearly all its ReLUs inactive.
        """
        ahead, left = (
            (torch.arange(cells // self.pool_size) + 0.5) * CELL_M * self.pool_size
            - cells * CELL_M / 2
            for cells in (ROWS, COLUMNS)
        )

        def make_averaging_weights(
            ahead_m: tuple[float, float], left_m: tuple[float, float]
        ) -> Tensor:
            rows = (ahead_m[0] < ahead) & (ahead < ahead_m[1])
            columns = (left_m[0] < left) & (left < left_m[1])
            return torch.outer(rows, columns).flatten() / (rows.sum() * columns.sum())

        grid = itertools.product(itertools.pairwise(_AHEAD_M), itertools.pairwise(_LEFT_M))
        underfoot = make_averaging_weights(*_UNDERFOOT_M)
        patches = [
            make_averaging_weights(*patch) - underfoot for patch in (*grid, *_OUTER_PATCHES_M)
        ]
        self.hidden.weight[:EMBEDDING_SIZE] = torch.stack([*patches, underfoot])
        self.hidden.bias[:EMBEDDING_SIZE] = _ACTIVATION_OFFSET
        self.output.weight.copy_(torch.eye(EMBEDDING_SIZE, _HIDDEN_SIZE))
        self.output.bias.zero_()
        self.activation_offset.fill_(_ACTIVATION_OFFSET)
