"""Rasterise the terrain into the teacher's height map, a packet of cells at a time."""

import math

import numpy as np

from omniloco_ray.sim.kernels import Record, inline_function, kernel
from omniloco_ray.sim.kernels.box import (
    Box,
    clip_to_footprint,
    get_box_height,
    grow_footprint,
    load_box,
    to_box_frame,
)
from omniloco_ray.sim.kernels.ground import get_ground_height
from omniloco_ray.sim.kernels.pose_history import get_delayed_pose
from omniloco_ray.sim.kernels.random_numbers import Stream, get_stream_key
from omniloco_ray.sim.kernels.randomisation import sample_vector
from omniloco_ray.sim.kernels.records import TerrainView
from omniloco_ray.sim.kernels.simd import WIDTH, load_packet, store_packet, to_float32
from omniloco_ray.sim.kernels.vectors import (
    Axes,
    Vec,
    add,
    add_scaled,
    convert_quaternion,
    get_level_axes,
    load,
    scale,
    to_world,
)

ROWS, COLUMNS, CELL_M = 60, 40, 0.05
_HALF_LENGTH_M, _HALF_WIDTH_M = CELL_M * (ROWS - 1) / 2, CELL_M * (COLUMNS - 1) / 2
# (2, cells) distances ahead and to the left of the map's centre, in m.
_CELLS_M = np.array(
    np.mgrid[:ROWS, :COLUMNS].reshape(2, -1) * CELL_M - [[_HALF_LENGTH_M], [_HALF_WIDTH_M]],
    np.float32,
)


@inline_function
def _get_cell_positions(centre: Vec, ahead: Vec, left: Vec, packet: int) -> Vec:
    row_point = add_scaled(centre, ahead, load_packet(_CELLS_M[0], packet))
    return add_scaled(row_point, left, load_packet(_CELLS_M[1], packet))


@inline_function
def _draw_box(box: Box, centre: Vec, level: Axes, out: np.ndarray) -> None:
    origin = to_box_frame(box, centre)
    ahead, left = to_box_frame(box, level[0]), to_box_frame(box, level[1])
    # The rows whose middle is within half a row's reach of the footprint.
    reach = _HALF_WIDTH_M * abs(left[0]), _HALF_WIDTH_M * abs(left[1])
    first_row_middle = add_scaled(origin, ahead, -_HALF_LENGTH_M)
    enter, leave = clip_to_footprint(
        grow_footprint(box, reach), first_row_middle, scale(ahead, CELL_M), to_float32(ROWS - 1)
    )
    if not enter <= leave:
        return
    first_row, end_row = int(enter), math.ceil(leave) + 1
    for packet in range(first_row * COLUMNS // WIDTH, (end_row * COLUMNS + WIDTH - 1) // WIDTH):
        height = get_box_height(box, _get_cell_positions(origin, ahead, left, packet)) - centre[2]
        store_packet(out, packet, max(load_packet(out, packet), height))


@inline_function
def _get_map_shift(env: Record, ranges: Record) -> Vec:
    """Return the map's error forward, leftward and in height: per episode, plus per step."""
    x, y, z = sample_vector(get_stream_key(env, Stream.HEIGHT_MAP), 0, env.episode.strength)
    jitter_m = ranges.map_shift_m * x, ranges.map_shift_m * y, ranges.map_height_jitter_m * z
    return add(load(env.sensors.map_shift_m), jitter_m)


@kernel
def draw_height_map(
    env: Record, terrain: TerrainView, settings: Record, index: int, exact: bool, maps: np.ndarray
) -> None:
    """Fill (num_envs, 60 x 40) ground heights relative to the pelvis, in m.

    Rows run from back to front and columns from right to left, turned with the pelvis yaw. Unless
    `exact`, the map is delayed and shifted.
    """
    pose, out = get_delayed_pose(env, 0 if exact else env.sensors.map_delay_steps), maps[index]
    level = get_level_axes(convert_quaternion(pose.orientation)[0])
    x, y, z = (0.0, 0.0, 0.0) if exact else _get_map_shift(env, settings.randomisation)
    centre = add(load(pose.position), to_world(level, (x, y, -z)))
    for packet in range(ROWS * COLUMNS // WIDTH):
        x_cells, y_cells, _ = _get_cell_positions(centre, level[0], level[1], packet)
        store_packet(out, packet, get_ground_height(terrain, x_cells, y_cells) - centre[2])
    for box_index in range(terrain.header.near_count):
        _draw_box(load_box(terrain.boxes, box_index), centre, level, out)
