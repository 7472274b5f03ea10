"""The convolutional depth encoder."""

import math

import torch
from torch import Tensor, nn

from omniloco_ray.policy.encoders.base import Encoder
from omniloco_robot.common.camera_model import CameraSettings
from omniloco_robot.common.observation import EMBEDDING_SIZE

_TYPICAL_PELVIS_M = 0.85
_SCALE_PER_M = 3.0
_INPUT_LIMIT = 3.0


class ResidualBlock(nn.Module):
    """A residual block that is initialised to the identity in place of batch normalisation.

    Batch statistics would differ between gradient shards, and between training and the robot.
    """

    def __init__(self, in_channels: int, out_channels: int, stride: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(in_channels, out_channels, 3, stride, 1)
        self.conv2 = nn.Conv2d(out_channels, out_channels, 3, 1, 1)
        self.shortcut = (
            nn.Conv2d(in_channels, out_channels, 1, stride) if stride > 1 else nn.Identity()
        )

    def forward(self, features: Tensor) -> Tensor:
        """Apply the block to (batch, channels, rows, columns) features."""
        return (self.conv2(self.conv1(features).relu_()) + self.shortcut(features)).relu_()


def build_resnet18(width: int) -> nn.Sequential:
    """Build a ResNet-18 without its final pooling, which would discard an edge's position."""
    layers: list[nn.Module] = [nn.Conv2d(1, width, 7, 2, 3), nn.MaxPool2d(3, 2, 1), nn.ReLU(True)]
    in_channels = width
    for group_index in range(4):
        out_channels = width * 2**group_index
        layers += [
            ResidualBlock(in_channels, out_channels, 2 if group_index else 1),
            ResidualBlock(out_channels, out_channels, 1),
        ]
        in_channels = out_channels
    network = nn.Sequential(*layers)
    for name, module in network.named_modules():
        if isinstance(module, nn.Conv2d):
            nn.init.kaiming_normal_(module.weight)
            for parameter in module.parameters():
                if parameter is module.bias or name.endswith("conv2"):
                    nn.init.zeros_(parameter)
    return network


class DepthEncoder(Encoder):
    """A shared ResNet-18, a linear layer for each camera, and a fusion layer."""

    sensor = "depth"
    # Batches of this size keep the convolutions in the CPU's cache.
    inference_batch_size = 32
    scale: Tensor
    offset: Tensor

    def __init__(self, cameras: CameraSettings, width: int) -> None:
        super().__init__(cameras.frame_steps)
        self.resnet = build_resnet18(width).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        feature_count = 8 * width * math.ceil(cameras.height / 32) * math.ceil(cameras.width / 32)
        self.per_camera = nn.ModuleList(
            nn.Linear(feature_count, EMBEDDING_SIZE) for _ in cameras.mounts
        )
        self.fusion = nn.Linear(len(cameras.mounts) * EMBEDDING_SIZE, EMBEDDING_SIZE)
        nn.init.zeros_(self.fusion.weight)
        nn.init.zeros_(self.fusion.bias)

        # The normaliser turns each row's depth into height in the pelvis frame, so that level
        # ground is a constant image and an obstacle looks the same anywhere in it.
        mounts = cameras.mounts.values()
        pitch_rad = torch.tensor([[[math.radians(mount.pitch_down_deg)]] for mount in mounts])
        downward = torch.tensor(cameras.compute_pixel_tangents()[1], dtype=torch.float32)[:, None]
        drop_per_depth = pitch_rad.sin() + downward * pitch_rad.cos()
        lens_height_m = torch.tensor([mount.position_m[2] for mount in mounts])[:, None, None]
        self.register_buffer("scale", -_SCALE_PER_M * cameras.far_m * drop_per_depth)
        self.register_buffer("offset", _SCALE_PER_M * (lens_height_m + _TYPICAL_PELVIS_M))

    def forward(self, frames: Tensor) -> Tensor:
        """Map (..., cameras, rows, columns) cleaned frames to (..., 128) embeddings."""
        heights = torch.addcmul(self.offset, frames, self.scale).clamp_(-_INPUT_LIMIT, _INPUT_LIMIT)
        features = self.resnet(heights.reshape(-1, *frames.shape[-2:], 1).permute(0, 3, 1, 2))
        views = features.permute(0, 2, 3, 1).reshape(*frames.shape[:-2], -1).unbind(-2)
        camera_embeddings = [
            layer(view) for layer, view in zip(self.per_camera, views, strict=True)
        ]
        return self.fusion(torch.cat(camera_embeddings, -1).relu_()).float()
