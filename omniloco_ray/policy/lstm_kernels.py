"""The element-wise part of an LSTM step and of its gradient, each as one pass over the gates.

Gates are (num_envs, 4 x width) float32, in torch's order: input, forget, candidate, output.
"""

from collections.abc import Callable
from functools import cache

import numpy as np

from omniloco_ray.sim.kernels import inline_function
from omniloco_ray.sim.kernels.compiler import KernelCompiler

_HALF, _ONE, _TWO = np.float32(0.5), np.float32(1), np.float32(2)
# Beyond this, tanh is 1 in float32.
_SATURATION = np.float32(9)
# Lambert's continued fraction for tanh, cut after seven terms, in ascending powers of x squared.
_NUMERATOR = tuple(np.array([135135, 17325, 378, 1], np.float32))
_DENOMINATOR = tuple(np.array([135135, 62370, 3150, 28], np.float32))


@inline_function
def _evaluate_cubic(coefficients: tuple[np.float32, ...], x: np.float32) -> np.float32:
    return coefficients[0] + x * (coefficients[1] + x * (coefficients[2] + x * coefficients[3]))


@inline_function
def _tanh(x: np.float32) -> np.float32:
    """Double the angle of a rational tanh(x / 2). Unlike libm's, it vectorises. NaN stays NaN."""
    x = _HALF * (_SATURATION if x > _SATURATION else -_SATURATION if x < -_SATURATION else x)
    numerator = x * _evaluate_cubic(_NUMERATOR, x * x)
    denominator = _evaluate_cubic(_DENOMINATOR, x * x)
    return _TWO * numerator * denominator / (numerator * numerator + denominator * denominator)


@inline_function
def _split_gates(row: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    width = len(row) // 4
    return row[:width], row[width : 2 * width], row[2 * width : 3 * width], row[3 * width :]


@inline_function
def _apply_sigmoid(values: np.ndarray) -> None:
    for unit in range(len(values)):
        values[unit] = _HALF + _HALF * _tanh(_HALF * values[unit])


@inline_function
def _advance_row(
    gates: np.ndarray,
    recurrent: np.ndarray,
    held: np.ndarray,
    cell: np.ndarray,
    next_cell: np.ndarray,
    output: np.ndarray,
) -> None:
    """Replace one environment's `gates` by the activations of `gates + recurrent + held`."""
    for unit in range(len(gates)):
        gates[unit] += recurrent[unit] + held[unit]
    input_gate, forget_gate, candidate, output_gate = _split_gates(gates)
    _apply_sigmoid(input_gate)
    _apply_sigmoid(forget_gate)
    _apply_sigmoid(output_gate)
    for unit in range(len(candidate)):
        candidate[unit] = _tanh(candidate[unit])
    for unit in range(len(cell)):
        next_cell[unit] = forget_gate[unit] * cell[unit] + input_gate[unit] * candidate[unit]
    for unit in range(len(cell)):
        output[unit] = output_gate[unit] * _tanh(next_cell[unit])


def advance_cells(
    gates: np.ndarray,
    recurrent_gates: np.ndarray,
    held_gates: np.ndarray,
    states: np.ndarray,
    next_states: np.ndarray,
    output_column: int,
    cell_column: int,
) -> None:
    """Write a layer's output and cell into (num_envs, ...) `next_states`, from those columns on.

    `held_gates` may have a single row.
    """
    width = gates.shape[1] // 4
    for row in range(len(gates)):
        _advance_row(
            gates[row],
            recurrent_gates[row],
            held_gates[row % len(held_gates)],
            states[row][cell_column : cell_column + width],
            next_states[row][cell_column : cell_column + width],
            next_states[row][output_column : output_column + width],
        )


def backpropagate_cells(
    gates: np.ndarray,
    states: np.ndarray,
    next_states: np.ndarray,
    output_gradients: np.ndarray,
    cell_gradients: np.ndarray,
    held_gradients: np.ndarray,
) -> None:
    """Replace the activations `gates` by their inputs' gradients; add those to `held_gradients`.

    A state is an output and then a cell. `cell_gradients` moves from the next cell to the first.
    """
    width = gates.shape[1] // 4
    for row in range(len(gates)):
        input_gate, forget_gate, candidate, output_gate = _split_gates(gates[row])
        cell, next_cell = states[row][width:], next_states[row][width:]
        output_gradient, cell_gradient = output_gradients[row], cell_gradients[row]
        # Short loops, since LLVM vectorises a loop only if few of its arrays may overlap.
        for unit in range(len(cell)):
            activation, gate = _tanh(next_cell[unit]), output_gate[unit]
            gradient = output_gradient[unit] * gate
            cell_gradient[unit] += gradient * (_ONE - activation * activation)
            output_gate[unit] = gradient * activation * (_ONE - gate)
        for unit in range(len(cell)):
            gate, value = input_gate[unit], candidate[unit]
            gradient = cell_gradient[unit] * gate
            input_gate[unit] = gradient * value * (_ONE - gate)
            candidate[unit] = gradient * (_ONE - value * value)
        for unit in range(len(cell)):
            gate = forget_gate[unit]
            cell_gradient[unit] = gradient = cell_gradient[unit] * gate
            forget_gate[unit] = gradient * cell[unit] * (_ONE - gate)
        total, held = gates[row], held_gradients[row % len(held_gradients)]
        for unit in range(len(total)):
            held[unit] += total[unit]


@cache
def compile_kernel(function: Callable[..., None]) -> Callable[..., None]:
    """Return `advance_cells` or `backpropagate_cells`, compiled."""
    return KernelCompiler({}).compile_entry_point(function)
