"""The base of PPO's and DAgger's networks: a loss, and its gradient on a shard."""

import warnings
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from omniloco_ray.config.settings import LearnerSettings
from omniloco_ray.learn.communicator import Communicator
from omniloco_ray.policy.networks import Policy
from omniloco_ray.sim.registry import resolve_function
from omniloco_robot.common.schema import UserError

Batch = dict[str, np.ndarray]
"""Arrays of shape (steps, chunks, ...). Values at a chunk's start have a single step."""
Tensors = dict[str, Tensor]
"""A batch on the learner's device."""
MetricTotals = dict[str, float]
"""Totals, which add up over workers and shards without weighting."""


def sum_totals(parts: list[MetricTotals]) -> MetricTotals:
    """Add up totals by name."""
    total: MetricTotals = {}
    for part in parts:
        for name, value in part.items():
            total[name] = total.get(name, 0.0) + value
    return total


def should_use_bf16(settings: LearnerSettings, device: torch.device) -> bool:
    """Return whether to autocast on `device`. Raise if the requested bf16 is unsupported."""
    if settings.precision == "fp32":
        return False
    if device.type == "cuda":
        has_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        features = torch.cpu.get_capabilities()
        has_bf16 = bool(features.get("avx512_bf16") or features.get("amx_bf16"))
    if settings.precision == "bf16" and not has_bf16:
        raise UserError("This processor has no bf16 instructions. Set learner.precision to auto.")
    # Autocast would run cuDNN's LSTM in fp16, and networks this small gain little on a GPU.
    return has_bf16 and device.type == "cpu"


def as_tensor(array: np.ndarray) -> Tensor:
    """Wrap `array` without a copy. Object store arrays are read-only, and are never written."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return torch.from_numpy(array)


class LossInputs(NamedTuple):
    """What a user's extra loss receives."""

    policy: Policy
    batch: Tensors
    """The minibatch. Every algorithm's has "observation" and "valid"."""
    actions: Tensor
    """(steps, chunks, motors) mean actions in rad, with gradients."""
    embedding: Tensor
    """(readings, chunks, 128), with gradients if the encoder trains. A blind policy's is empty."""


def resolve_extra_losses(settings: LearnerSettings) -> dict[str, Callable[[LossInputs], Tensor]]:
    """Return the function of each extra loss."""
    return {name: resolve_function(name, {}, "loss") for name in settings.extra_losses}


class LossModule(nn.Module):
    """A policy, the other networks that an algorithm needs, and its loss."""

    policy: Policy

    def __init__(self, settings: LearnerSettings) -> None:
        super().__init__()
        self._learner_settings = settings
        self._extra_losses = resolve_extra_losses(settings)

    def compute_loss(self, batch: Tensors, samples: int) -> tuple[Tensor, Tensors]:
        """Return the loss and the metrics, each summed over the valid steps."""
        raise NotImplementedError

    def _add_extra_losses(
        self, loss: Tensor, totals: Tensors, inputs: LossInputs
    ) -> tuple[Tensor, Tensors]:
        valid = inputs.batch["valid"]
        for name, function in self._extra_losses.items():
            values = function(inputs)
            if not torch.is_tensor(values) or values.shape != valid.shape:
                actual = tuple(values.shape) if torch.is_tensor(values) else type(values).__name__
                raise UserError(
                    f"The loss '{name}' must return a tensor of (steps, chunks) = "
                    f"{tuple(valid.shape)}, but it returned {actual}."
                )
            total = values[valid].sum()
            totals = totals | {f"loss/{name}": total}
            loss = loss + self._learner_settings.extra_losses[name] * total
        return loss, totals

    def get_parameter_group(self, name: str) -> str:
        """Return the learning-rate group of the parameter `name`."""
        raise NotImplementedError

    def prepare(self, shard: Tensors, communicator: Communicator) -> Tensors:
        """Apply the transformations that depend on all ranks' shards."""
        return shard

    @cached_property
    def trainable_parameters(self) -> dict[str, nn.Parameter]:
        """The parameters that are not frozen, by name, in the order of the flat vectors."""
        return {name: weight for name, weight in self.named_parameters() if weight.requires_grad}

    @cached_property
    def _weights(self) -> list[nn.Parameter]:
        return list(self.trainable_parameters.values())

    @torch.no_grad()
    def get_flat_weights(self) -> np.ndarray:
        """Return the trainable parameters as one vector."""
        return torch.cat([weight.reshape(-1) for weight in self._weights]).cpu().numpy()

    @torch.no_grad()
    def set_flat_weights(self, flat: np.ndarray) -> None:
        """Copy one vector into the trainable parameters."""
        parts = as_tensor(flat).split([weight.numel() for weight in self._weights])
        for weight, part in zip(self._weights, parts, strict=True):
            weight.copy_(part.view(weight.shape))

    def concatenate_batches(self, parts: list[Batch]) -> Tensors:
        """Concatenate on the module's device, which spares a GPU's host the copies."""
        device = self._weights[0].device
        moved = {name: [as_tensor(part[name]).to(device) for part in parts] for name in parts[0]}
        return {
            name: torch.cat(tensors, 1) if len(tensors) > 1 else tensors[0]
            for name, tensors in moved.items()
        }

    def compute_gradient(
        self, batch: Tensors, rows: Tensor, samples: int
    ) -> tuple[Tensor, MetricTotals]:
        """Return the flat gradient of the loss summed over the chunks `rows`, and the totals."""
        weights = self._weights
        device = weights[0].device
        shard = {name: values.index_select(1, rows) for name, values in batch.items()}
        bf16 = should_use_bf16(self._learner_settings, device)
        with torch.autocast(device.type, torch.bfloat16, enabled=bf16):
            loss, metrics = self.compute_loss(shard, samples)
        parts = torch.autograd.grad(loss, weights, materialize_grads=True)
        totals = {name: float(value.detach()) for name, value in metrics.items()}
        totals["steps"] = float(shard["valid"].sum())
        return torch.cat([part.reshape(-1) for part in parts]), totals
