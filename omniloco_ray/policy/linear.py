"""Linear layers in float32, in torch or on numpy views of torch's weights.

numpy costs a fraction of torch for each call, and its BLAS is over twice as fast as torch's MKL on
recent AMD processors.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn


def runs_in_numpy(inputs: Tensor) -> bool:
    """Return whether numpy can compute on `inputs`: in float32, on a CPU, and not in an export."""
    return inputs.is_cpu and inputs.dtype == torch.float32 and not torch.compiler.is_compiling()


def to_array(tensor: Tensor) -> np.ndarray:
    """Return a view of a CPU tensor, which follows its later updates."""
    return tensor.detach().numpy()


def apply_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Apply a layer outside autocast, whose rounding would be a sizeable part of a PPO step."""
    if runs_in_numpy(inputs) and not torch.is_grad_enabled():
        outputs = to_array(inputs).reshape(-1, inputs.shape[-1]) @ to_array(weight).T
        if bias is not None:
            outputs += to_array(bias)
        return torch.from_numpy(outputs.reshape(*inputs.shape[:-1], -1))
    with torch.autocast(inputs.device.type, enabled=False):
        return nn.functional.linear(inputs.to(weight.dtype), weight, bias)


def make_linear_step(layer: nn.Linear) -> Callable[[np.ndarray], np.ndarray]:
    """Return `layer` as a function of (num_envs, inputs) arrays, on live views of its weights."""
    transposed, bias = to_array(layer.weight).T, to_array(layer.bias)
    return lambda inputs: inputs @ transposed + bias
