"""A stacked LSTM that runs on a CPU as matrix products and one kernel call for each step.

torch's own reorders its weights on every call, which dominates a single step, and multiplies out
inputs that are constant or need no gradient. It still runs on a GPU and in exports.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from omniloco_ray.policy.linear import runs_in_numpy, to_array
from omniloco_ray.policy.lstm_kernels import advance_cells, backpropagate_cells, compile_kernel

_LAYER_COUNT = 2

CoreStep = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
"""Takes one step's inputs, a policy's hidden state and the next one to fill; returns features."""


class Projection(NamedTuple):
    """A layer's input, as `inputs @ weight.T + held_gates[step // hold_steps]`."""

    inputs: Tensor
    """(steps, num_envs, input_size)"""
    weight: Tensor
    held_gates: Tensor
    """(readings, num_envs or 1, 4 x width), with the biases."""
    hold_steps: int


def _to_rows(sequence: np.ndarray) -> np.ndarray:
    return sequence.reshape(-1, sequence.shape[-1])


class _Layer(torch.autograd.Function):
    """One layer over a sequence. It advances the (num_envs, 2, width) `state` in place.

    Autocast applies only to the gradients' large products, so actions do not depend on it.
    """

    @staticmethod
    def forward(context: Any, state: np.ndarray, recurrent_weight: Tensor, *parts: Any) -> Tensor:
        *tensors, hold_steps = parts
        inputs, weight, held_gates = map(to_array, tensors)
        step_count, num_envs, _ = inputs.shape
        width = state.shape[-1]
        gates = (_to_rows(inputs) @ weight.T).reshape(step_count, num_envs, -1)
        # Each row is an output and then a cell.
        states = np.empty((1 + step_count, num_envs, 2 * width), np.float32)
        states[0] = state.reshape(num_envs, -1)
        transposed = to_array(recurrent_weight).T
        advance = compile_kernel(advance_cells)
        for step in range(step_count):
            recurrent = states[step, :, :width] @ transposed
            held = held_gates[step // hold_steps]
            advance(gates[step], recurrent, held, states[step], states[step + 1], 0, width)
        state[:] = states[-1].reshape(state.shape)
        context.save_for_backward(recurrent_weight, *tensors)
        context.saved = gates, states, hold_steps, torch.is_autocast_enabled("cpu")
        return torch.from_numpy(states[1:, :, :width])

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        recurrent_weight, inputs, weight, held_gates = context.saved_tensors
        # The gates are overwritten, so a second backward pass must fail.
        gates, states, hold_steps, in_bf16 = vars(context).pop("saved")
        output_gradients, recurrent = to_array(gradients[0]), to_array(recurrent_weight)
        held_gradients = np.zeros(held_gates.shape, np.float32)
        carried, cell_gradients = np.zeros((2, *output_gradients.shape[1:]), np.float32)
        backpropagate = compile_kernel(backpropagate_cells)
        for step in reversed(range(len(gates))):
            carried += output_gradients[step]
            held = held_gradients[step // hold_steps]
            backpropagate(gates[step], *states[step : step + 2], carried, cell_gradients, held)
            if step:
                np.matmul(gates[step], recurrent, out=carried)
        dtype = torch.bfloat16 if in_bf16 else torch.float32
        rows = torch.from_numpy(_to_rows(gates)).to(dtype)
        outputs = torch.from_numpy(_to_rows(states[:-1])[:, : carried.shape[1]])
        # Autograd converts each gradient to its input's type.
        return (
            None,
            rows.T @ outputs.to(dtype),
            (rows @ weight.to(dtype)).view(inputs.shape) if inputs.requires_grad else None,
            rows.T @ inputs.flatten(0, 1).to(dtype),
            torch.from_numpy(held_gradients),
            None,
        )


class Lstm(nn.LSTM):
    """Two layers. A hidden state has both layers' outputs and then their cells in each row."""

    weight_ih_l0: nn.Parameter
    bias_ih_l0: nn.Parameter
    bias_hh_l0: nn.Parameter

    def __init__(self, input_size: int, width: int) -> None:
        super().__init__(input_size, width, _LAYER_COUNT)
        self.hidden_state_size = 2 * _LAYER_COUNT * width

    def forward(self, inputs: Tensor, hidden_state: Tensor) -> tuple[Tensor, Tensor]:  # type: ignore[override]
        """Map (steps, num_envs, input_size) inputs to the last layer's outputs, and the state."""
        if runs_in_numpy(inputs):
            return self.run_layers(self._project(0, inputs), hidden_state)
        layers = hidden_state.unflatten(1, (2, _LAYER_COUNT, -1))
        outputs, cells = layers.permute(1, 2, 0, 3).contiguous()
        features, state = super().forward(inputs, (outputs, cells))
        return features, torch.cat(state).transpose(0, 1).flatten(1)

    def _project(self, layer: int, inputs: Tensor) -> Projection:
        weight, _, input_bias, recurrent_bias = self.all_weights[layer]
        return Projection(inputs, weight, (input_bias + recurrent_bias).view(1, 1, -1), len(inputs))

    def run_layers(self, projection: Projection, hidden_state: Tensor) -> tuple[Tensor, Tensor]:
        """Do as `forward`, given the first layer's `projection`. The state has no gradient."""
        next_state = to_array(hidden_state).copy()
        states = next_state.reshape(len(next_state), 2, _LAYER_COUNT, -1)
        features = _Layer.apply(states[:, :, 0], self.weight_hh_l0, *projection)
        features = _Layer.apply(states[:, :, 1], self.weight_hh_l1, *self._project(1, features))
        return features, torch.from_numpy(next_state)

    def make_step(self, first_column: int) -> CoreStep:
        """Return a single step on live views of the weights, for a state from `first_column` on."""
        width = self.hidden_size
        layers = [[to_array(weight) for weight in weights] for weights in self.all_weights]
        advance = compile_kernel(advance_cells)

        def step(features: np.ndarray, state: np.ndarray, next_state: np.ndarray) -> np.ndarray:
            column = first_column
            for weight, recurrent_weight, input_bias, recurrent_bias in layers:
                recurrent = state[:, column : column + width] @ recurrent_weight.T
                bias = (input_bias + recurrent_bias)[None]
                cell_column = column + _LAYER_COUNT * width
                advance(
                    features @ weight.T, recurrent, bias, state, next_state, column, cell_column
                )
                features = next_state[:, column : column + width]
                column += width
            return features

        return step
