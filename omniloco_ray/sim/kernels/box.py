"""The box primitive: its height, closest point, ray intersection and MuJoCo geom.

A box has a rectangular footprint and a planar top, and extends downward without end. Its frame is
the world's, turned about z. Points and vectors are in that frame unless a docstring says otherwise.
"""

import math
from typing import NamedTuple

import numpy as np

from omniloco_ray.sim.kernels import inline_function
from omniloco_ray.sim.kernels.simd import where
from omniloco_ray.sim.kernels.vectors import (
    Vec,
    add_scaled,
    clamp,
    dot,
    get_safe_reciprocal,
    normalise,
    subtract,
)

_BOTTOM_M = -1e3


class Box(NamedTuple):
    """Lengths are in m."""

    x_min: float
    x_max: float
    y_min: float
    y_max: float
    top: float
    """At `x_min`."""
    slope: float
    """Rise of the top for each metre of x."""
    cos: float
    """Of the frame's yaw, as is `sin`."""
    sin: float


BOX_COLUMN_COUNT = len(Box._fields)


@inline_function
def load_box(boxes: np.ndarray, index: int) -> Box:
    """Return row `index` by value, so that loops over pixels keep it in registers."""
    row = boxes[index]
    return Box(row[0], row[1], row[2], row[3], row[4], row[5], row[6], row[7])


@inline_function
def to_box_frame(box: Box, vector: Vec) -> Vec:
    """Convert a point or vector from the world."""
    x, y, z = vector
    return box.cos * x + box.sin * y, box.cos * y - box.sin * x, z


@inline_function
def from_box_frame(box: Box, vector: Vec) -> Vec:
    """Convert a point or vector to the world."""
    x, y, z = vector
    return box.cos * x - box.sin * y, box.cos * y + box.sin * x, z


@inline_function
def get_top(box: Box, x: float) -> float:
    """Return the height of the top's plane at `x`."""
    return box.top + box.slope * (x - box.x_min)


@inline_function
def get_highest_top(box: Box) -> float:
    """Return the height of the highest point."""
    return max(box.top, get_top(box, box.x_max))


@inline_function
def get_footprint_extent(box: Box, direction: Vec) -> tuple[float, float]:
    """Return the minimum and maximum over the footprint of the projection on `direction`."""
    x_first, x_last = direction[0] * box.x_min, direction[0] * box.x_max
    y_first, y_last = direction[1] * box.y_min, direction[1] * box.y_max
    return min(x_first, x_last) + min(y_first, y_last), max(x_first, x_last) + max(y_first, y_last)


@inline_function
def grow_footprint(box: Box, margins_m: tuple[float, float]) -> Box:
    """Return the box with its footprint extended on both sides along x and y."""
    x, y = margins_m
    top = get_top(box, box.x_min - x)
    return Box(
        box.x_min - x, box.x_max + x, box.y_min - y, box.y_max + y, top, box.slope, box.cos, box.sin
    )


@inline_function
def get_footprint_distance_squared(box: Box, point: Vec) -> float:
    """Return the squared horizontal distance from `point`; 0 over the footprint."""
    x, y, _ = point
    return max(box.x_min - x, x - box.x_max, 0.0) ** 2 + max(box.y_min - y, y - box.y_max, 0.0) ** 2


@inline_function
def get_box_height(box: Box, point: Vec) -> float:
    """Return the height of the top over `point`, or -inf beside the box."""
    x, y, _ = point
    inside = (box.x_min <= x) & (x <= box.x_max) & (box.y_min <= y) & (y <= box.y_max)
    return where(inside, get_top(box, x), -math.inf)


@inline_function
def _get_offset(box: Box, point: Vec) -> Vec:
    """Return the vector from the box's closest point to `point`."""
    x, y, z = point
    closest_x, closest_z = clamp(x, box.x_min, box.x_max), z
    if z > get_top(box, closest_x):
        shift = box.slope * (z - get_top(box, x)) / (1.0 + box.slope**2) if box.slope else 0.0
        closest_x = clamp(x + shift, box.x_min, box.x_max)
        closest_z = get_top(box, closest_x)
    return x - closest_x, y - clamp(y, box.y_min, box.y_max), z - closest_z


@inline_function
def find_closest_point(box: Box, start: Vec, end: Vec) -> tuple[Vec, Vec]:
    """Return the point of a segment that is closest to the box, and its offset from the box."""
    span = subtract(end, start)
    # The distance is convex along the segment, so bisect on its slope.
    low, high = 0.0, 1.0
    if dot(_get_offset(box, start), span) >= 0.0:
        high = 0.0
    elif dot(_get_offset(box, end), span) <= 0.0:
        low = 1.0
    while high - low > 0.002:
        middle = (low + high) / 2.0
        rising = dot(_get_offset(box, add_scaled(start, span, middle)), span) > 0.0
        low, high = (low, middle) if rising else (middle, high)
    point = add_scaled(start, span, (low + high) / 2.0)
    return point, _get_offset(box, point)


@inline_function
def is_beside_top(box: Box, offset: Vec) -> bool:
    """Return whether an offset from the box starts at an edge or a side, not inside the top."""
    return abs(offset[0] + box.slope * offset[2]) + abs(offset[1]) > 1e-3


@inline_function
def get_exit_normal(box: Box, point: Vec) -> tuple[Vec, float]:
    """Return the normal of the nearest face to a point over the footprint, and its distance.

    The distance is negative inside the box.
    """
    normal = normalise((-box.slope, 0.0, 1.0)) if box.slope else (0.0, 0.0, 1.0)
    distance = (point[2] - get_top(box, point[0])) * normal[2]
    if distance < 0.0:
        for side_normal, side_distance in (
            ((-1.0, 0.0, 0.0), box.x_min - point[0]),
            ((1.0, 0.0, 0.0), point[0] - box.x_max),
            ((0.0, -1.0, 0.0), box.y_min - point[1]),
            ((0.0, 1.0, 0.0), point[1] - box.y_max),
        ):
            if side_distance > distance:
                normal, distance = side_normal, side_distance
    return normal, distance


@inline_function
def _intersect_slab(start: float, step: float, low: float, high: float) -> tuple[float, float]:
    inverse = get_safe_reciprocal(step)
    first, second = (low - start) * inverse, (high - start) * inverse
    return min(first, second), max(first, second)


@inline_function
def clip_to_footprint(box: Box, origin: Vec, direction: Vec, limit: float) -> tuple[float, float]:
    """Return the parameters in [0, limit] at which a ray enters and leaves the footprint.

    The first exceeds the second if the ray misses it.
    """
    enter_x, leave_x = _intersect_slab(origin[0], direction[0], box.x_min, box.x_max)
    enter_y, leave_y = _intersect_slab(origin[1], direction[1], box.y_min, box.y_max)
    return max(max(enter_x, enter_y), 0.0), min(min(leave_x, leave_y), limit)


@inline_function
def intersect_box(box: Box, origin: Vec, direction: Vec, limit: float) -> float:
    """Return the parameter at which a ray first meets the box, or `limit` if that is less."""
    enter, leave = clip_to_footprint(box, origin, direction, limit)
    clearance, rate = origin[2] - get_top(box, origin[0]), direction[2] - box.slope * direction[0]
    enter_z, leave_z = _intersect_slab(clearance, rate, _BOTTOM_M, 0.0)
    enter = max(enter, enter_z)
    return where(enter <= min(leave, leave_z), enter, limit)


@inline_function
def get_proxy_geom(
    box: Box, point: Vec, offset: Vec, half_size_m: float
) -> tuple[Vec, Vec, tuple[float, float, float, float]]:
    """Return a MuJoCo box for the part within `half_size_m` of `point`, which is `offset` away.

    Returns:
        The geom's centre in the world, its half sizes and its quaternion.
    """
    x, y, z = point
    x_min, x_max = max(box.x_min, x - half_size_m), min(box.x_max, x + half_size_m)
    y_min, y_max = max(box.y_min, y - half_size_m), min(box.y_max, y + half_size_m)
    x_middle, top, pitch = (x_min + x_max) / 2.0, get_top(box, clamp(x, x_min, x_max)), 0.0
    # A tilted geom has tilted end faces, so a limb that faces an end gets an upright one.
    faces_high_end = offset[0] * box.slope > abs(offset[2] * box.slope)
    faces_low_end = offset[0] * box.slope < 0.0 and offset[2] <= 0.0
    if faces_high_end or faces_low_end:
        top = min(get_top(box, x_max if offset[0] > 0.0 else x_min), z + half_size_m)
    elif box.slope and top < z + half_size_m:
        top, pitch = get_top(box, x_middle), -math.atan(box.slope)
    else:
        top = min(top, z + half_size_m)
    half_height = (top - min(top, z) + half_size_m) / 2.0
    centre = (
        x_middle - half_height * math.sin(pitch),
        (y_min + y_max) / 2.0,
        top - half_height * math.cos(pitch),
    )
    half_sizes = (x_max - x_min) / 2.0 / math.cos(pitch), (y_max - y_min) / 2.0, half_height
    half_yaw = math.atan2(box.sin, box.cos) / 2.0
    yaw_cos, yaw_sin = math.cos(half_yaw), math.sin(half_yaw)
    cos, sin = math.cos(pitch / 2.0), math.sin(pitch / 2.0)
    quaternion = yaw_cos * cos, -yaw_sin * sin, yaw_cos * sin, yaw_sin * cos
    return from_box_frame(box, centre), half_sizes, quaternion
