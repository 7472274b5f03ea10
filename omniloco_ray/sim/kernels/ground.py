"""The ground, a plane plus sine waves under any height fields: its height, slope and ray hits.

It is continuous, so contacts and MuJoCo use its tangent plane. Numbers are floats or `Lanes`.
"""

import math

from omniloco_ray.sim.kernels import device_function, inline_function
from omniloco_ray.sim.kernels.box import clip_to_footprint, intersect_box
from omniloco_ray.sim.kernels.height_field import (
    get_bounding_box,
    get_field_height,
    get_field_slopes,
)
from omniloco_ray.sim.kernels.records import TerrainView
from omniloco_ray.sim.kernels.simd import is_any_lane_set, to_float32, where
from omniloco_ray.sim.kernels.vectors import Vec, add_scaled, fast_sin, get_safe_reciprocal, load

# A ray is marched in strides over which the surface bends little, and its hit refined by false
# position. A height field's strides span only its bounding box.
_WAVE_STRIDES, _FIELD_STRIDES, _REFINEMENTS = 10, 32, 2
_WAVES = -1


@inline_function
def _evaluate_waves(terrain: TerrainView, x: float, y: float) -> Vec:
    header = terrain.header
    height, slope_x, slope_y = header.floor_m, 0.0, 0.0
    for wave in range(header.wave_count):
        amplitude, x_rate, y_rate = load(header.waves[wave])
        phase = x_rate * x + y_rate * y + header.waves[wave, 3]
        derivative = amplitude * fast_sin(to_float32(phase + math.pi / 2.0))
        height += amplitude * fast_sin(to_float32(phase))
        slope_x, slope_y = slope_x + derivative * x_rate, slope_y + derivative * y_rate
    return height, slope_x, slope_y


@inline_function
def get_ground_height(terrain: TerrainView, x: float, y: float) -> float:
    """Return the ground's height in m."""
    height = _evaluate_waves(terrain, x, y)[0]
    for index in range(terrain.header.field_count):
        field_height = get_field_height(terrain.header.fields[index], terrain.heights, x, y)
        height = where(field_height > max(height, 0.0), field_height, height)
    return height


@inline_function
def evaluate_ground(terrain: TerrainView, x: float, y: float) -> Vec:
    """Return the ground's height in m, and its slope along x and y."""
    height, slope_x, slope_y = _evaluate_waves(terrain, x, y)
    for index in range(terrain.header.field_count):
        field = terrain.header.fields[index]
        field_height = get_field_height(field, terrain.heights, x, y)
        slopes = get_field_slopes(field, terrain.heights, x, y)
        is_higher = field_height > max(height, 0.0)
        height = where(is_higher, field_height, height)
        slope_x = where(is_higher, slopes[0], slope_x)
        slope_y = where(is_higher, slopes[1], slope_y)
    return height, slope_x, slope_y


@inline_function
def get_ground_upper_bound(terrain: TerrainView, x: float, y: float) -> float:
    """Return a height that the ground does not exceed within 1 m of a point."""
    header, bound = terrain.header, _evaluate_waves(terrain, x, y)[0]
    for wave in range(header.wave_count):
        amplitude, x_rate, y_rate = load(header.waves[wave])
        bound += abs(amplitude) * math.sqrt(x_rate**2 + y_rate**2)
    for index in range(header.field_count):
        bound = max(bound, header.fields[index].max_height_m)
    return bound


@inline_function
def get_ground_lower_bound(terrain: TerrainView) -> float:
    """Return a height that the ground is nowhere below."""
    bound = terrain.header.floor_m
    for wave in range(terrain.header.wave_count):
        bound -= abs(terrain.header.waves[wave, 0])
    return bound


@inline_function
def _get_clearance(terrain: TerrainView, surface: int, point: Vec) -> float:
    x, y, z = point
    if surface == _WAVES:
        return z - _evaluate_waves(terrain, x, y)[0]
    return z - get_field_height(terrain.header.fields[surface], terrain.heights, x, y)


@device_function
def _march_rays(
    terrain: TerrainView, surface: int, origin: Vec, direction: Vec, start: float, end: float
) -> float:
    """Return the first hit in [start, end] of the waves or of height field `surface`, or inf."""
    stride_count = _WAVE_STRIDES if surface == _WAVES else _FIELD_STRIDES
    near, far, below = start, end, -1.0
    above = max(_get_clearance(terrain, surface, add_scaled(origin, direction, start)), 1e-12)
    is_valid = searching = (above > 0.0) & (start < end)
    for stride in range(1, stride_count + 1):
        if not is_any_lane_set(searching):
            break
        parameter = start + (end - start) * to_float32(stride) / to_float32(stride_count)
        clearance = _get_clearance(terrain, surface, add_scaled(origin, direction, parameter))
        hit = searching & (clearance <= 0.0)
        far, below = where(hit, parameter, far), where(hit, clearance, below)
        searching = searching & (clearance > 0.0)
        near, above = where(searching, parameter, near), where(searching, clearance, above)
    parameter = near + (far - near) * above / (above - below)
    for _ in range(_REFINEMENTS):
        clearance = _get_clearance(terrain, surface, add_scaled(origin, direction, parameter))
        outside = clearance > 0.0
        near, above = where(outside, parameter, near), where(outside, clearance, above)
        far, below = where(outside, far, parameter), where(outside, below, clearance)
        parameter = near + (far - near) * above / (above - below)
    return where(is_valid, where(searching, math.inf, parameter), math.inf)


@inline_function
def _intersect_plane(height_m: float, origin: Vec, direction: Vec) -> float:
    """Return the parameter at which descending rays reach `height_m`; inf for the others."""
    parameter = max((height_m - origin[2]) * get_safe_reciprocal(direction[2]), 0.0)
    return where(direction[2] < 0.0, parameter, where(origin[2] > height_m, math.inf, 0.0))


@device_function
def _intersect_height_field(
    terrain: TerrainView, index: int, origin: Vec, direction: Vec, limit: float
) -> float:
    box = get_bounding_box(terrain.header.fields[index])
    start = intersect_box(box, origin, direction, limit)
    leave = clip_to_footprint(box, origin, direction, limit)[1]
    end = min(leave, _intersect_plane(0.0, origin, direction))
    if not is_any_lane_set(start < end):
        return limit
    return min(_march_rays(terrain, index, origin, direction, start, end), limit)


@inline_function
def intersect_ground(terrain: TerrainView, origin: Vec, direction: Vec, limit: float) -> float:
    """Return the parameter at which a packet of rays first meets the ground, or `limit`."""
    if terrain.header.wave_count:
        parameter = min(_march_rays(terrain, _WAVES, origin, direction, 0.0, limit), limit)
    else:
        parameter = min(_intersect_plane(terrain.header.floor_m, origin, direction), limit)
    for index in range(terrain.header.field_count):
        parameter = _intersect_height_field(terrain, index, origin, direction, parameter)
    return parameter
