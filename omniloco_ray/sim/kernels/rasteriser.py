"""Rasterise convex polyhedra into an image of inverse depths that is stored tile by tile.

A plane's inverse depth is affine in the image coordinates, so pixels need no division, and a whole
tile is culled by the same test as a pixel. Image coordinates run from -1 to 1, rightward and
downward.
"""

from typing import NamedTuple

import numpy as np

from omniloco_ray.sim.kernels import Record, inline_function
from omniloco_ray.sim.kernels.simd import (
    WIDTH,
    is_any_lane_set,
    load_packet,
    store_packet,
    to_float32,
    where,
)
from omniloco_ray.sim.kernels.vectors import Axes, Vec, dot, get_safe_reciprocal

TILE_SIDE = 4
"""In pixels. A tile is one packet."""
_MAX_PLANES = 6
POLYHEDRON = np.dtype(
    [
        ("front_count", np.int64),
        ("back_count", np.int64),
        # Each row is a plane's inverse depth at the image's centre, and its two gradients.
        ("front_planes", np.float32, (_MAX_PLANES, 3)),  # those that face the camera
        ("back_planes", np.float32, (_MAX_PLANES, 3)),
        ("tile_bounds", np.float32, WIDTH),  # written by `cull_tiles`
    ]
)


class TileGrid(NamedTuple):
    """The division of an image into tiles, which may extend past its right and bottom edges."""

    pixel_centres: np.ndarray
    """(2, tiles x WIDTH) image coordinates."""
    tile_centres: np.ndarray
    """(2, tiles rounded up to whole packets) image coordinates."""
    tile_half_size: np.ndarray
    """(2,) from a tile's centre to its outer pixels' centres."""
    pixel_indices: np.ndarray
    """(rows x columns,) each pixel's index in the tiled image."""


@inline_function
def add_plane(polyhedron: Record, basis: Axes, normal: Vec, offset: float) -> None:
    """Bound the polyhedron by `dot(normal, point) <= offset`, for points relative to the camera.

    The ray of the image coordinates (u, v) is `basis[0] + u basis[1] + v basis[2]`.
    """
    inverse = get_safe_reciprocal(offset)
    if inverse < 0.0:
        plane = polyhedron.front_planes[polyhedron.front_count]
        polyhedron.front_count += 1
    else:
        plane = polyhedron.back_planes[polyhedron.back_count]
        polyhedron.back_count += 1
    plane[0] = dot(normal, basis[0]) * inverse
    plane[1] = dot(normal, basis[1]) * inverse
    plane[2] = dot(normal, basis[2]) * inverse


@inline_function
def _get_entry_bound(
    polyhedron: Record, u: float, v: float, half_size: tuple[float, float], minimum: float
) -> float:
    """Bound from above the inverse depth at which rays within `half_size` of (u, v) enter.

    Return 0 if none can enter at an inverse depth above `minimum`.
    """
    enter, leave = to_float32(np.inf), minimum
    for index in range(polyhedron.front_count):
        plane = polyhedron.front_planes[index]
        margin = abs(plane[1]) * half_size[0] + abs(plane[2]) * half_size[1]
        enter = min(enter, plane[0] + margin + plane[1] * u + plane[2] * v)
    for index in range(polyhedron.back_count):
        plane = polyhedron.back_planes[index]
        margin = abs(plane[1]) * half_size[0] + abs(plane[2]) * half_size[1]
        leave = max(leave, plane[0] - margin + plane[1] * u + plane[2] * v)
    return where(enter >= leave, enter, 0.0)


@inline_function
def is_in_view(polyhedron: Record, far_m: float) -> bool:
    """Return false if no ray of the image can meet the polyhedron within `far_m`."""
    return _get_entry_bound(polyhedron, 0.0, 0.0, (1.0, 1.0), 1.0 / far_m) > 0.0


@inline_function
def cull_tiles(polyhedron: Record, grid: TileGrid, first_tile: int, far_m: float) -> int:
    """Fill `tile_bounds` for a packet of tiles. Return how many of them to visit."""
    packet, half_size = first_tile // WIDTH, (grid.tile_half_size[0], grid.tile_half_size[1])
    u, v = load_packet(grid.tile_centres[0], packet), load_packet(grid.tile_centres[1], packet)
    bounds = _get_entry_bound(polyhedron, u, v, half_size, 1.0 / far_m)
    store_packet(polyhedron.tile_bounds[:], 0, bounds)
    tile_count = min(grid.pixel_centres.shape[1] // WIDTH - first_tile, WIDTH)
    return tile_count if is_any_lane_set(bounds > 0.0) else 0


@inline_function
def is_tile_visible(polyhedron: Record, tile: int, image: np.ndarray) -> bool:
    """Return, after `cull_tiles`, whether the polyhedron can be nearer than a pixel of `tile`."""
    bound = polyhedron.tile_bounds[tile & (WIDTH - 1)]
    return bound > 0.0 and is_any_lane_set(load_packet(image, tile) < bound)


@inline_function
def draw_polyhedron(polyhedron: Record, grid: TileGrid, far_m: float, image: np.ndarray) -> None:
    """Raise the inverse depths of the tiled `image` to the polyhedron's, where that is nearer."""
    for first_tile in range(0, len(image) // WIDTH, WIDTH):
        for tile in range(first_tile, first_tile + cull_tiles(polyhedron, grid, first_tile, far_m)):
            if is_tile_visible(polyhedron, tile, image):
                u = load_packet(grid.pixel_centres[0], tile)
                v = load_packet(grid.pixel_centres[1], tile)
                enter, leave = to_float32(np.inf), load_packet(image, tile)
                previous = leave
                for index in range(polyhedron.front_count):
                    plane = polyhedron.front_planes[index]
                    enter = min(enter, plane[0] + plane[1] * u + plane[2] * v)
                for index in range(polyhedron.back_count):
                    plane = polyhedron.back_planes[index]
                    leave = max(leave, plane[0] + plane[1] * u + plane[2] * v)
                store_packet(image, tile, where(enter >= leave, enter, previous))
