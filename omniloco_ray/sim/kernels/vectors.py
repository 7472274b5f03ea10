"""Three-vectors as tuples, which stay in registers. Their numbers are floats or `Lanes`."""

import math
from typing import Any

import numpy as np

from omniloco_ray.sim.kernels import inline_function
from omniloco_ray.sim.kernels.simd import round_to_nearest, where

_F = np.float32
Vec = tuple[float, float, float]
Axes = tuple[Vec, Vec, Vec]
"""A frame's x, y and z axes in the world."""


@inline_function
def load(array: np.ndarray) -> Vec:
    """Return the first three elements of `array`."""
    return array[0], array[1], array[2]


@inline_function
def load_from(array: np.ndarray, first: int) -> Vec:
    """Return three elements of `array`, starting at `first`."""
    return array[first], array[first + 1], array[first + 2]


@inline_function
def store_from(array: np.ndarray, first: int, a: Vec) -> None:
    """Write `a` to `array`, starting at `first`."""
    array[first], array[first + 1], array[first + 2] = a


@inline_function
def store(array: np.ndarray, a: Vec) -> None:
    """Write `a` to the first three elements of `array`."""
    array[0], array[1], array[2] = a


@inline_function
def load_axes(array: np.ndarray) -> Axes:
    """Return the first three rows of `array`."""
    return load(array[0]), load(array[1]), load(array[2])


@inline_function
def store_axes(array: np.ndarray, axes: Axes) -> None:
    """Write `axes` to the first three rows of `array`."""
    store(array[0], axes[0])
    store(array[1], axes[1])
    store(array[2], axes[2])


@inline_function
def add(a: Vec, b: Vec) -> Vec:
    """Return a + b."""
    return a[0] + b[0], a[1] + b[1], a[2] + b[2]


@inline_function
def subtract(a: Vec, b: Vec) -> Vec:
    """Return a - b."""
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@inline_function
def scale(a: Vec, k: float) -> Vec:
    """Return k a."""
    return a[0] * k, a[1] * k, a[2] * k


@inline_function
def add_scaled(a: Vec, b: Vec, k: float) -> Vec:
    """Return a + k b."""
    return a[0] + k * b[0], a[1] + k * b[1], a[2] + k * b[2]


@inline_function
def dot(a: Vec, b: Vec) -> float:
    """Return the scalar product."""
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inline_function
def cross(a: Vec, b: Vec) -> Vec:
    """Return the vector product."""
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@inline_function
def normalise(a: Vec) -> Vec:
    """Return `a` scaled to length 1."""
    return scale(a, 1.0 / math.sqrt(dot(a, a)))


@inline_function
def to_world(axes: Axes, local: Vec) -> Vec:
    """Convert a vector from the frame `axes` to the world."""
    return add_scaled(add_scaled(scale(axes[0], local[0]), axes[1], local[1]), axes[2], local[2])


@inline_function
def to_local(axes: Axes, world: Vec) -> Vec:
    """Convert a vector from the world to the frame `axes`."""
    return dot(axes[0], world), dot(axes[1], world), dot(axes[2], world)


@inline_function
def convert_quaternion(q: Any) -> Axes:
    """Return the axes of a unit quaternion (w, x, y, z)."""
    w, x, y, z = q[0], q[1], q[2], q[3]
    return (
        (1.0 - 2.0 * (y * y + z * z), 2.0 * (x * y + w * z), 2.0 * (x * z - w * y)),
        (2.0 * (x * y - w * z), 1.0 - 2.0 * (x * x + z * z), 2.0 * (y * z + w * x)),
        (2.0 * (x * z + w * y), 2.0 * (y * z - w * x), 1.0 - 2.0 * (x * x + y * y)),
    )


@inline_function
def get_heading(forward: Vec) -> tuple[float, float]:
    """Return the cosine and sine of a direction's yaw."""
    length = math.sqrt(forward[0] ** 2 + forward[1] ** 2) + 1e-12
    return forward[0] / length, forward[1] / length


@inline_function
def clamp(x: float, low: float, high: float) -> float:
    """Return `x` limited to [low, high]."""
    return min(max(x, low), high)


@inline_function
def fast_sin(phase: Any) -> Any:
    """Return the sine to within 1e-5, as a polynomial that the compiler can vectorise."""
    turns = phase * _F(1 / math.tau)
    x = (turns - round_to_nearest(turns)) * _F(math.tau)
    square = x * x
    series = _F(1.9263083e-04) - square * _F(2.1470054e-06)
    series = _F(0.99997911) - square * (
        _F(0.16662400) - square * (_F(8.3088443e-03) - square * series)
    )
    return x * series


@inline_function
def get_level_axes(forward: Vec) -> Axes:
    """Return the world's axes turned about z to the yaw of `forward`."""
    cos, sin = get_heading(forward)
    return (cos, sin, 0.0), (-sin, cos, 0.0), (0.0, 0.0, 1.0)


@inline_function
def get_safe_reciprocal(x: float) -> float:
    """Return 1 / x, kept finite so that its product with zero is zero."""
    return 1.0 / where(abs(x) > 1e-12, x, 1e-12)
