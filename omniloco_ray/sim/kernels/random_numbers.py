"""Counter-based random numbers: each value is a hash of a key and an index.

An environment's draws therefore depend neither on the other environments nor on the order of calls.
"""

import math
from enum import IntEnum
from typing import Any

import numpy as np

from omniloco_ray.sim.kernels import Record, inline_function
from omniloco_ray.sim.kernels.simd import to_float32
from omniloco_ray.sim.kernels.vectors import fast_sin

Key = Any
"""A 64-bit integer."""
# The constants of SplitMix64 (Steele, Lea and Flood, 2014).
_INCREMENT = np.uint64(0x9E3779B97F4A7C15)
_FIRST_MULTIPLIER, _SECOND_MULTIPLIER = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)


class Stream(IntEnum):
    """The independent uses of random numbers within a step."""

    DYNAMICS = 0
    SENSOR_ERRORS = 1
    PUSH = 2
    PROPRIOCEPTION = 3
    HEIGHT_MAP = 4
    CAMERA_JITTER = 5
    DEPTH_FAULTS = 6
    LASTING_HOLES = 7


@inline_function
def derive_key(key: Key, index: int) -> Key:
    """Return output number `index` of a SplitMix64 generator seeded with `key`."""
    bits = np.uint64(key) + np.uint64(index + 1) * _INCREMENT
    bits = (bits ^ (bits >> np.uint64(30))) * _FIRST_MULTIPLIER
    bits = (bits ^ (bits >> np.uint64(27))) * _SECOND_MULTIPLIER
    return bits ^ (bits >> np.uint64(31))


@inline_function
def get_stream_key(env: Record, stream: Stream) -> Key:
    """Return the key of `stream` for the environment's current step."""
    return derive_key(derive_key(env.episode.seed, env.episode.random_counter), stream.value)


@inline_function
def _convert_to_fraction(bits: Key) -> float:
    return to_float32(np.int32(bits & np.uint64(0xFFFFFF))) * 2.0**-24


@inline_function
def sample_fraction(key: Key, index: int) -> float:
    """Return a uniform value in [0, 1)."""
    return _convert_to_fraction(derive_key(key, index))


@inline_function
def sample_signed(key: Key, index: int) -> float:
    """Return a uniform value in [-1, 1)."""
    return 2.0 * sample_fraction(key, index) - 1.0


@inline_function
def sample_in_range(key: Key, index: int, value_range: np.ndarray) -> float:
    """Return a uniform value between the two elements of `value_range`."""
    return value_range[0] + (value_range[1] - value_range[0]) * sample_fraction(key, index)


@inline_function
def sample_integer(key: Key, index: int, count: int) -> int:
    """Return a uniform integer from 0 to `count` - 1."""
    product = (derive_key(key, index) >> np.uint64(32)) * np.uint64(count)
    return int(np.int64(product >> np.uint64(32)))


@inline_function
def sample_normal(key: Key, index: int) -> float:
    """Return a standard normal value, by the Box-Muller transform."""
    bits = derive_key(key, index)
    radius = math.sqrt(-2.0 * math.log(to_float32(1.0 - _convert_to_fraction(bits))))
    return radius * fast_sin(math.tau * _convert_to_fraction(bits >> np.uint64(32)))
