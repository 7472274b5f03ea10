"""Conversion between one flat vector and arrays by parameter name."""

from collections.abc import Mapping

import numpy as np
from torch import Tensor

from omniloco_robot.common.schema import UserError


def split_vector(vector: np.ndarray, parameters: Mapping[str, Tensor]) -> dict[str, np.ndarray]:
    """Split a vector that is in the order of `parameters` into arrays of their shapes."""
    ends = np.cumsum([parameter.numel() for parameter in parameters.values()])
    parts = zip(parameters.items(), np.split(vector, ends[:-1]), strict=True)
    return {name: part.reshape(parameter.shape) for (name, parameter), part in parts}


def join_arrays(arrays: Mapping[str, np.ndarray], parameters: Mapping[str, Tensor]) -> np.ndarray:
    """Invert `split_vector`, whatever the order of `arrays`."""
    for name, parameter in parameters.items():
        if name not in arrays or arrays[name].shape != parameter.shape:
            raise UserError(
                f"The checkpoint has no parameter {name} of shape {tuple(parameter.shape)}."
            )
    return np.concatenate([arrays[name].ravel() for name in parameters])
