"""What only training observes: the critic's inputs, and the actor's auxiliary targets."""

import math

import numpy as np

from omniloco_ray.robots.model import RobotModel
from omniloco_ray.sim.kernels import Record, inline_function, kernel, model
from omniloco_ray.sim.kernels.gait import get_capsule_points
from omniloco_ray.sim.kernels.memory import allocate_record
from omniloco_ray.sim.kernels.records import TerrainView
from omniloco_ray.sim.kernels.simd import (
    WIDTH,
    load_packet,
    round_up_to_packets,
    store_packet,
    to_float32,
)
from omniloco_ray.sim.kernels.terrain_queries import get_terrain_height, intersect_terrain
from omniloco_ray.sim.kernels.vectors import (
    Vec,
    add_scaled,
    clamp,
    get_level_axes,
    scale,
    subtract,
)

# Each foot has a square map that turns with it, and rangefinders.
FOOT_MAP_SIDE, _FOOT_MAP_CELL_M = 5, 0.125
RANGEFINDER_COUNT, RANGEFINDER_LIMIT_M = 8, 1.0
_CELL_COUNT, _RAY_COUNT = 2 * FOOT_MAP_SIDE**2, 2 * RANGEFINDER_COUNT
FOOT_MAPS_START = 5
RANGES_START = FOOT_MAPS_START + _CELL_COUNT
_FEET_START = RANGES_START + _RAY_COUNT
_ACTION_START = _FEET_START + 14
_SCALAR_COUNT = 7

# A column for each cell or ray, so that packets can be loaded from the rows.
_PROBES = np.dtype(
    [
        ("cells", np.float32, (3, round_up_to_packets(_CELL_COUNT))),
        ("heights", np.float32, round_up_to_packets(_CELL_COUNT)),
        ("origins", np.float32, (3, round_up_to_packets(_RAY_COUNT))),
        ("directions", np.float32, (3, round_up_to_packets(_RAY_COUNT))),
        ("ranges", np.float32, round_up_to_packets(_RAY_COUNT)),
    ],
    align=True,
)


def get_privileged_size(robot: RobotModel) -> int:
    """Return the length of a privileged observation."""
    return _ACTION_START + robot.action_size + _SCALAR_COUNT


def get_predicted_columns(robot: RobotModel, predict_heading: bool) -> list[tuple[int, ...]]:
    """Return the groups of columns that the actor predicts: motion, foot contact and foot maps.

    The heading error replaces the vertical speed, so one head serves with it or without.
    """
    heading_column = _ACTION_START + robot.action_size + 3
    motion = [(0, 1), (heading_column,)] if predict_heading else [(0, 1, 2)]
    return [*motion, (3, 4), tuple(range(FOOT_MAPS_START, RANGES_START))]


@inline_function
def _store_column(rows: np.ndarray, column: int, vector: Vec) -> None:
    rows[0, column], rows[1, column], rows[2, column] = vector


@inline_function
def _load_vectors(rows: np.ndarray, packet: int) -> Vec:
    return load_packet(rows[0], packet), load_packet(rows[1], packet), load_packet(rows[2], packet)


@inline_function
def _compute_probe_positions(robot: Record, side: int, probes: Record) -> None:
    """The rays point ahead from the toe, to each side, and back from the heel and the rear link."""
    toe, middle, heel = get_capsule_points(robot, model.foot_capsules[side])
    ahead, left, up = get_level_axes(subtract(toe, heel))
    for row in range(FOOT_MAP_SIDE):
        line = add_scaled(middle, ahead, to_float32(row - FOOT_MAP_SIDE // 2) * _FOOT_MAP_CELL_M)
        for column in range(FOOT_MAP_SIDE):
            cell = add_scaled(
                line, left, to_float32(column - FOOT_MAP_SIDE // 2) * _FOOT_MAP_CELL_M
            )
            _store_column(probes.cells, (side * FOOT_MAP_SIDE + row) * FOOT_MAP_SIDE + column, cell)
    rear, behind = get_capsule_points(robot, model.rear_capsules[side])[1], scale(ahead, -1.0)
    # 30 degrees below the horizontal.
    down_ahead = add_scaled(scale(ahead, math.sqrt(0.75)), up, -0.5)
    down_behind = add_scaled(scale(behind, math.sqrt(0.75)), up, -0.5)
    rays = (
        (toe, ahead),
        (toe, down_ahead),
        (middle, left),
        (middle, scale(left, -1.0)),
        (heel, behind),
        (heel, down_behind),
        (rear, behind),
        (rear, down_behind),
    )
    for ray in range(RANGEFINDER_COUNT):
        origin, direction = rays[ray]
        _store_column(probes.origins, side * RANGEFINDER_COUNT + ray, origin)
        _store_column(probes.directions, side * RANGEFINDER_COUNT + ray, direction)


@inline_function
def _write_terrain_probes(robot: Record, terrain: TerrainView, out: np.ndarray) -> None:
    probes = allocate_record(_PROBES)
    for side in range(2):
        _compute_probe_positions(robot, side, probes)
    for packet in range(len(probes.heights) // WIDTH):
        x, y, z = _load_vectors(probes.cells, packet)
        store_packet(probes.heights, packet, get_terrain_height(terrain, x, y) - z)
    for packet in range(len(probes.ranges) // WIDTH):
        origin = _load_vectors(probes.origins, packet)
        direction = _load_vectors(probes.directions, packet)
        distance_m = intersect_terrain(terrain, origin, direction, RANGEFINDER_LIMIT_M)
        store_packet(probes.ranges, packet, distance_m)
    for cell in range(_CELL_COUNT):
        out[FOOT_MAPS_START + cell] = clamp(5.0 * probes.heights[cell], -4.0, 4.0)
    for ray in range(_RAY_COUNT):
        out[RANGES_START + ray] = 2.0 * probes.ranges[ray] - 1.0


@kernel
def write_privileged_observation(
    env: Record, terrain: TerrainView, settings: Record, index: int, observations: np.ndarray
) -> None:
    """Fill (num_envs, privileged size), scaled so that each value varies by about one."""
    robot, gait, out = env.robot, env.gait, observations[index]
    for axis in range(3):
        out[axis] = 2.5 * gait.velocity[axis]
    _write_terrain_probes(robot, terrain, out)
    for side in range(2):
        out[3 + side] = 1.0 if robot.foot_contact[side] else -1.0
        for axis in range(3):
            centre_m = -model.typical_height_m if axis == 2 else 0.0
            out[_FEET_START + 3 * side + axis] = 5.0 * (gait.foot_position[side, axis] - centre_m)
        out[_FEET_START + 6 + side] = 10.0 * clamp(gait.foot_clearance[side], -0.3, 0.3)
        out[_FEET_START + 8 + side] = 4.0 * min(gait.air_time[side], 1.0)
        out[_FEET_START + 10 + side] = robot.toe_hit[side] | robot.conrod_hit[side]
    for axis in range(2):
        out[_FEET_START + 12 + axis] = 10.0 * gait.tilt[axis]
    for motor in range(model.motor_count):
        out[_ACTION_START + motor] = 2.0 * env.progress.action[motor]
    scalars = (
        5.0 * (gait.height - model.typical_height_m),
        5.0 * (gait.headroom - model.typical_height_m),
        5.0 * min(gait.since_single_stance, 0.4),
        5.0 * gait.heading_error,
        3.0 * (robot.friction - 1.0),
        100.0 * robot.latency_s,
        0.4 * (robot.mass[0] - model.rounded_base_mass_kg),
    )
    for offset in range(_SCALAR_COUNT):
        out[_ACTION_START + model.motor_count + offset] = scalars[offset]
