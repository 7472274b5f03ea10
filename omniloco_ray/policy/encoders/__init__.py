"""Encoders of the exteroceptive sensors."""

from collections.abc import Callable

import torch

from omniloco_ray.policy.encoders.base import Encoder
from omniloco_ray.policy.encoders.depth import DepthEncoder
from omniloco_ray.policy.encoders.depth_grid import DepthGridEncoder
from omniloco_ray.policy.encoders.height_map import MapEncoder
from omniloco_ray.policy.settings import PolicySpec
from omniloco_ray.policy.stages import EncoderSensor
from omniloco_ray.sim.kernels.height_map import COLUMNS, ROWS
from omniloco_ray.sim.registry import resolve_function
from omniloco_robot.common.observation import EMBEDDING_SIZE
from omniloco_robot.common.schema import UserError


def _build_depth_encoder(spec: PolicySpec) -> Encoder:
    if spec.network.depth_encoder == "grid":
        return DepthGridEncoder(spec.cameras, spec.network.grid_width)
    return DepthEncoder(spec.cameras, spec.network.resnet_width)


_FACTORIES: dict[EncoderSensor, Callable[[PolicySpec], Encoder]] = {
    "height_map": lambda spec: MapEncoder(spec.network),
    "depth": _build_depth_encoder,
}


def build_encoder(spec: PolicySpec, sensor: EncoderSensor) -> Encoder:
    """Build the user's encoder if `spec` names one, and otherwise the one for `sensor`."""
    if not (name := spec.network.encoder):
        return _FACTORIES[sensor](spec)
    encoder = resolve_function(name, {}, "encoder")(spec)
    if not isinstance(encoder, Encoder) or getattr(encoder, "sensor", None) != sensor:
        raise UserError(
            f"The encoder '{name}' must return an Encoder whose `sensor` is '{sensor}', "
            f"which the {spec.stage} reads."
        )
    shape = spec.cameras.shape if sensor == "depth" else (ROWS, COLUMNS)
    with torch.no_grad():
        actual = tuple(encoder(encoder.preprocess(torch.zeros(3, *shape))[None]).shape)
    if actual != (expected := (1, 3, EMBEDDING_SIZE)):
        raise UserError(
            f"For 1 reading of 3 robots, the encoder '{name}' returned the shape {actual}; "
            f"expected {expected}."
        )
    return encoder
