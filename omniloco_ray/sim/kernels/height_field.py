"""The height field primitive: its height, slope and bounds. Numbers are floats or `Lanes`.

Each cell is two triangles, split as MuJoCo splits them. Outside the grid the surface descends from
the border at `HEIGHT_FIELD_MAX_SLOPE`. Where it is not above 0, the field is absent.
"""

import numpy as np

from omniloco_ray.sim.kernels import Record, device_function, inline_function
from omniloco_ray.sim.kernels.box import Box
from omniloco_ray.sim.kernels.records import HEIGHT_FIELD_MAX_SLOPE
from omniloco_ray.sim.kernels.simd import gather_values, round_to_nearest, to_float32, where
from omniloco_ray.sim.kernels.vectors import Vec

# Half the span over which a slope is measured: half the radius of Cassie's foot.
_SLOPE_OFFSET_M = 0.01


@inline_function
def _locate_cell(field: Record, axis: int, position: float) -> Vec:
    """Return a cell's index, the fraction within it, and the distance beyond the grid in m."""
    last = to_float32(field.sample_counts[axis] - 1)
    unbounded = (position - field.corner_m[axis]) / field.cell_m[axis]
    # `where` also maps the NaN of a diverged robot into the grid.
    coordinate = min(where(unbounded > 0.0, unbounded, 0.0), last)
    index = min(max(round_to_nearest(coordinate - 0.5), 0.0), last - 1.0)
    return index, coordinate - index, abs(unbounded - coordinate) * field.cell_m[axis]


@device_function
def get_field_height(field: Record, heights: np.ndarray, x: float, y: float) -> float:
    """Return the height in m. `heights` holds all fields' samples."""
    column, x_fraction, x_excess = _locate_cell(field, 0, x)
    row, y_fraction, y_excess = _locate_cell(field, 1, y)
    samples, row_length = heights[field.offset :], to_float32(field.sample_counts[0])
    index, is_lower_triangle = row * row_length + column, x_fraction > y_fraction
    first = gather_values(samples, index)
    middle = gather_values(samples, index + where(is_lower_triangle, 1.0, row_length))
    last = gather_values(samples, index + row_length + 1.0)
    x_rise = where(is_lower_triangle, middle - first, last - middle)
    y_rise = where(is_lower_triangle, last - middle, middle - first)
    descent = HEIGHT_FIELD_MAX_SLOPE * (x_excess + y_excess)
    return first + x_fraction * x_rise + y_fraction * y_rise - descent


@inline_function
def limit_slope(slope: float) -> float:
    """Clip a slope along one axis: a steeper plane would touch limbs far above the field."""
    return min(max(slope, -HEIGHT_FIELD_MAX_SLOPE), HEIGHT_FIELD_MAX_SLOPE)


@device_function
def get_field_slopes(field: Record, heights: np.ndarray, x: float, y: float) -> tuple[float, float]:
    """Return the slopes along x and y that a contact uses.

    They are central differences, since one cell of a fine, quantised field can be nearly vertical.
    """
    offset_m = _SLOPE_OFFSET_M
    x_rise = get_field_height(field, heights, x + offset_m, y)
    x_rise -= get_field_height(field, heights, x - offset_m, y)
    y_rise = get_field_height(field, heights, x, y + offset_m)
    y_rise -= get_field_height(field, heights, x, y - offset_m)
    return limit_slope(x_rise / (2.0 * offset_m)), limit_slope(y_rise / (2.0 * offset_m))


@inline_function
def get_bounding_box(field: Record) -> Box:
    """Return a box that contains all of the field that is above 0."""
    margin_m = field.max_height_m / HEIGHT_FIELD_MAX_SLOPE
    x, y = field.corner_m[0], field.corner_m[1]
    x_end = x + field.cell_m[0] * to_float32(field.sample_counts[0] - 1)
    y_end = y + field.cell_m[1] * to_float32(field.sample_counts[1] - 1)
    top_m = field.max_height_m
    return Box(x - margin_m, x_end + margin_m, y - margin_m, y_end + margin_m, top_m, 0.0, 1.0, 0.0)
