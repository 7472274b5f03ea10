"""Measure a robot against its terrain after a policy step."""

import math

from omniloco_ray.sim.kernels import Record, device_function, inline_function, model
from omniloco_ray.sim.kernels.records import TerrainView
from omniloco_ray.sim.kernels.terrain_queries import get_nearby_box_height, get_terrain_height
from omniloco_ray.sim.kernels.vectors import (
    Axes,
    Vec,
    add,
    add_scaled,
    clamp,
    convert_quaternion,
    dot,
    get_level_axes,
    load,
    normalise,
    scale,
    store,
    subtract,
    to_local,
    to_world,
)
from omniloco_robot.common.joints import POLICY_STEP_S

_FOOT_LOOKAHEAD_M = 0.12
# Distances from the pelvis at which edges are sought: closer together than the shortest tread.
_EDGE_SAMPLES_M = (-0.2, 0.0, 0.2, 0.4, 0.6, 0.8)
_HEADING_TIME_CONSTANT_S = 3.0
# A change of level counts from this height, and this far from the last one.
_CROSSING_HEIGHT_M, _CROSSING_SPACING_M = 0.03, 0.2


@inline_function
def get_capsule_points(robot: Record, capsule: int) -> tuple[Vec, Vec, Vec]:
    """Return a capsule's start, middle and end in the world: for a foot, toe to heel."""
    start, end = load(robot.capsules[capsule, 0]), load(robot.capsules[capsule, 1])
    return start, scale(add(start, end), 0.5), end


@inline_function
def _measure_foot_blocking(robot: Record, terrain: TerrainView, side: int, direction: Vec) -> float:
    """Return how far the sole is below a box just ahead of it along `direction`, in m."""
    capsule = model.foot_capsules[side]
    toe, _, heel = get_capsule_points(robot, capsule)
    leading = toe if dot(subtract(toe, heel), direction) > 0.0 else heel
    x, y, z = add_scaled(leading, direction, _FOOT_LOOKAHEAD_M)
    return max(get_nearby_box_height(terrain, x, y) - z + model.capsule_radius_m[capsule], 0.0)


@inline_function
def _measure_feet(robot: Record, gait: Record, terrain: TerrainView, level: Axes) -> None:
    lowest_z = math.inf
    for side in range(2):
        capsule = model.foot_capsules[side]
        toe, middle, heel = get_capsule_points(robot, capsule)
        under_toe = get_terrain_height(terrain, toe[0], toe[1])
        under_heel = get_terrain_height(terrain, heel[0], heel[1])
        axis_clearance = min(toe[2] - under_toe, heel[2] - under_heel)
        gait.foot_clearance[side] = axis_clearance - model.capsule_radius_m[capsule]
        if middle[2] < lowest_z:
            lowest_z, gait.height = middle[2], robot.position[2] - max(under_toe, under_heel)
        store(gait.foot_position[side], to_local(level, subtract(middle, load(robot.position))))
        x, y, z = to_local(level, normalise(subtract(toe, heel)))
        roll = gait.tilt[0] + model.foot_roll_offset_rad[side]
        for joint in range(model.joint_count):
            roll += model.foot_roll_factors[side, joint] * robot.angles[joint]
        store(gait.foot_angles[side], (roll, math.asin(clamp(-z, -1.0, 1.0)), math.atan2(y, x)))
        in_contact = robot.foot_contact[side]
        gait.landed_after[side] = gait.air_time[side] if in_contact else 0.0
        gait.air_time[side] = 0.0 if in_contact else gait.air_time[side] + POLICY_STEP_S
    single_stance = robot.foot_contact[0] != robot.foot_contact[1]
    gait.since_single_stance = 0.0 if single_stance else gait.since_single_stance + POLICY_STEP_S


@inline_function
def _measure_travel(robot: Record, gait: Record, terrain: TerrainView, level: Axes) -> None:
    """Fill the fields that depend on the commanded direction."""
    gait.edge_ahead_m = gait.foot_blocked[0] = gait.foot_blocked[1] = 0.0
    if not (gait.command[0] or gait.command[1]):
        return
    position = load(robot.position)
    local_direction = normalise((gait.command[0], gait.command[1], 0.0))
    displacement = to_local(level, subtract(position, load(gait.last_position)))
    gait.covered_m += dot(displacement, local_direction)
    direction, previous_height = to_world(level, local_direction), 0.0
    for side in range(2):
        if not robot.foot_contact[side]:
            gait.foot_blocked[side] = _measure_foot_blocking(robot, terrain, side, direction)
    for sample in range(len(_EDGE_SAMPLES_M)):
        x, y, _ = add_scaled(position, direction, _EDGE_SAMPLES_M[sample])
        height = get_terrain_height(terrain, x, y)
        if sample:
            gait.edge_ahead_m = max(gait.edge_ahead_m, abs(height - previous_height))
        previous_height = height


@inline_function
def _count_crossing(robot: Record, gait: Record, terrain: TerrainView) -> None:
    """A crossing needs the pelvis over a new level and a foot on it, so tapping does not count."""
    x, y = robot.position[0], robot.position[1]
    top = get_nearby_box_height(terrain, x, y)
    level_m = top if top > -math.inf else 0.0
    if abs(level_m - gait.level_m) < _CROSSING_HEIGHT_M:
        return
    if math.hypot(x - gait.crossed_at[0], y - gait.crossed_at[1]) < _CROSSING_SPACING_M:
        return
    for side in range(2):
        capsule = model.foot_capsules[side]
        sole_m = get_capsule_points(robot, capsule)[1][2] - model.capsule_radius_m[capsule]
        if robot.foot_contact[side] and abs(sole_m - level_m) < _CROSSING_HEIGHT_M:
            gait.crossings += 1
            gait.level_m, gait.crossed_at[0], gait.crossed_at[1] = level_m, x, y
            return


@device_function
def measure_gait(robot: Record, gait: Record, terrain: TerrainView, settings: Record) -> None:
    """Advance every field of `gait` but its command by one policy step."""
    axes = convert_quaternion(robot.orientation)
    level = get_level_axes(axes[0])
    position, velocity = load(robot.position), load(robot.velocity)
    store(gait.velocity, to_local(level, velocity))
    velocity_change = to_local(level, subtract(velocity, load(gait.last_velocity)))
    store(gait.acceleration, scale(velocity_change, 1.0 / POLICY_STEP_S))
    gait.yaw_rate = to_world(axes, load(robot.gyro))[2]
    error_rate = gait.yaw_rate - gait.command[2] - gait.heading_error / _HEADING_TIME_CONSTANT_S
    gait.heading_error += error_rate * POLICY_STEP_S
    gait.tilt[0] = math.atan2(axes[1][2], axes[2][2])
    gait.tilt[1] = math.asin(clamp(-axes[0][2], -1.0, 1.0))
    gait.headroom = position[2] - get_terrain_height(terrain, position[0], position[1])
    gait.standing = settings.zero_command_stands and load(gait.command) == (0.0, 0.0, 0.0)
    _measure_travel(robot, gait, terrain, level)
    _measure_feet(robot, gait, terrain, level)
    _count_crossing(robot, gait, terrain)
    store(gait.last_position, position)
    store(gait.last_velocity, velocity)
