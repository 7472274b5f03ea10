"""Queries of a whole terrain, whose surface is the higher of the ground and the boxes."""

import math

import numpy as np

from omniloco_ray.sim.kernels import device_function, inline_function
from omniloco_ray.sim.kernels.box import (
    BOX_COLUMN_COUNT,
    get_box_height,
    get_footprint_distance_squared,
    intersect_box,
    load_box,
    to_box_frame,
)
from omniloco_ray.sim.kernels.ground import get_ground_height, intersect_ground
from omniloco_ray.sim.kernels.records import TerrainArrays, TerrainView
from omniloco_ray.sim.kernels.vectors import Vec

# Everything but the cameras looks at most this far from the pelvis: the height map's corner, plus
# its shifts and the distance walked during its delay.
NEAR_M = 2.3
_REPARTITION_M = 0.25


@device_function
def partition_nearby_boxes(terrain: TerrainView, position: Vec) -> None:
    """Move the boxes near `position` to the front, so that cost does not grow with the terrain."""
    header, boxes = terrain.header, terrain.boxes
    x, y, _ = position
    centre = header.partition_centre
    if (x - centre[0]) ** 2 + (y - centre[1]) ** 2 < _REPARTITION_M**2:
        return
    centre[0], centre[1], header.near_count = x, y, 0
    for index in range(header.box_count):
        box = load_box(boxes, index)
        distance_squared = get_footprint_distance_squared(box, to_box_frame(box, position))
        if distance_squared < (NEAR_M + _REPARTITION_M) ** 2:
            front, row = boxes[header.near_count], boxes[index]
            for column in range(BOX_COLUMN_COUNT):
                front[column], row[column] = row[column], front[column]
            header.near_count += 1


@device_function
def get_nearby_box_height(terrain: TerrainView, x: float, y: float) -> float:
    """Return the top of the highest nearby box over a point, or -inf."""
    height = -math.inf
    for index in range(terrain.header.near_count):
        box = load_box(terrain.boxes, index)
        height = max(height, get_box_height(box, to_box_frame(box, (x, y, 0.0))))
    return height


@device_function
def get_terrain_height(terrain: TerrainView, x: float, y: float) -> float:
    """Return the surface's height at a point, or a packet of points, near the robot."""
    return max(get_ground_height(terrain, x, y), get_nearby_box_height(terrain, x, y))


@inline_function
def intersect_terrain(terrain: TerrainView, origin: Vec, direction: Vec, limit: float) -> float:
    """Return the parameter at which a packet of rays near the robot hits, or `limit`."""
    parameter = intersect_ground(terrain, origin, direction, limit)
    for index in range(terrain.header.near_count):
        box = load_box(terrain.boxes, index)
        local_origin, local_direction = to_box_frame(box, origin), to_box_frame(box, direction)
        parameter = intersect_box(box, local_origin, local_direction, parameter)
    return parameter


def sample_terrain_heights(
    headers: np.ndarray, terrains: TerrainArrays, points: np.ndarray, heights: np.ndarray
) -> None:
    """Fill (n,) `heights` at (2, n) `points` of the first terrain of a batch."""
    terrain = TerrainView(headers[0], terrains[0][0], terrains[1])
    for index in range(len(heights)):
        heights[index] = get_terrain_height(terrain, points[0, index], points[1, index])
