"""Find the contacts of the robot's capsules with the terrain and with each other."""

import math

import numpy as np

from omniloco_ray.sim.kernels import Record, device_function, inline_function, model
from omniloco_ray.sim.kernels.box import (
    Box,
    clip_to_footprint,
    find_closest_point,
    from_box_frame,
    get_exit_normal,
    get_footprint_extent,
    get_highest_top,
    is_beside_top,
    load_box,
    to_box_frame,
)
from omniloco_ray.sim.kernels.dynamics import get_point_velocity
from omniloco_ray.sim.kernels.ground import evaluate_ground, get_ground_upper_bound
from omniloco_ray.sim.kernels.records import MAX_CONTACTS, TerrainArrays, TerrainView
from omniloco_ray.sim.kernels.simd_record import get_lane
from omniloco_ray.sim.kernels.vectors import (
    Vec,
    add,
    add_scaled,
    clamp,
    cross,
    dot,
    load,
    normalise,
    scale,
    store,
    store_axes,
    subtract,
    to_local,
)

TERRAIN = -1
# Contacts are made before the surfaces meet, so nothing tunnels: 8 m/s over a 5 ms step.
_LOOKAHEAD_M = 0.04
# A gap that the present velocity leaves wider than this is no contact yet.
_MARGIN_M = 0.002
# Fraction of a penetration that one step removes, and the limit on the speed of removal.
_RECOVERY_FRACTION, _RECOVERY_M_S = 0.4, 0.5


@device_function
def _add_contact(
    robot: Record,
    workspace: Record,
    step_s: float,
    capsules: tuple[int, int],
    centre: Vec,
    normal: Vec,
    distance_m: float,
) -> None:
    """Record a contact whose normal points at `centre`, which is on the first capsule's axis."""
    capsule, other = capsules
    radius_m, body = model.capsule_radius_m[capsule], model.capsule_host[capsule]
    gap_m = distance_m - radius_m
    point = subtract(add_scaled(centre, normal, -radius_m), load(robot.position))
    velocity = get_point_velocity(workspace, body, point)
    if other == TERRAIN:
        velocity = add(velocity, load(robot.velocity))
    else:
        velocity = subtract(
            velocity, get_point_velocity(workspace, model.capsule_host[other], point)
        )
    index = int(workspace.contact_count)
    if gap_m + step_s * min(dot(velocity, normal), 0.0) > _MARGIN_M or index == MAX_CONTACTS:
        return
    workspace.contact_count += 1.0
    tangent = normalise(cross(normal, (1.0, 0.0, 0.0) if abs(normal[0]) < 0.7 else (0.0, 1.0, 0.0)))
    axes = normal, tangent, cross(normal, tangent)
    workspace.contact_capsule[index] = capsule
    workspace.contact_bodies[index, 0] = body
    workspace.contact_bodies[index, 1] = TERRAIN if other == TERRAIN else model.capsule_host[other]
    store(workspace.contact_point[index], point)
    store_axes(workspace.contact_axes[index], axes)
    store(workspace.contact_velocity[index], to_local(axes, velocity))
    recovery_m_s = max(_RECOVERY_FRACTION * gap_m / step_s, -_RECOVERY_M_S)
    workspace.contact_velocity[index, 0] += gap_m / step_s if gap_m > 0.0 else recovery_m_s


@inline_function
def _collide_box(robot: Record, workspace: Record, step_s: float, capsule: int, box: Box) -> None:
    start = to_box_frame(box, load(robot.capsules[capsule, 0]))
    end = to_box_frame(box, load(robot.capsules[capsule, 1]))
    span, pair = subtract(end, start), (capsule, TERRAIN)
    reach_m = model.capsule_radius_m[capsule] + _LOOKAHEAD_M
    # Both ends of the part that is over the box, so that a foot rests firmly on an edge.
    enter, leave = clip_to_footprint(box, start, span, 1.0)
    if enter <= leave:
        for end_index in range(model.capsule_end_count[capsule]):
            point = add_scaled(start, span, leave if end_index else enter)
            normal, distance_m = get_exit_normal(box, point)
            if distance_m < reach_m:
                point, normal = from_box_frame(box, point), from_box_frame(box, normal)
                _add_contact(robot, workspace, step_s, pair, point, normal, distance_m)
    point, offset = find_closest_point(box, start, end)
    distance_m = math.sqrt(dot(offset, offset))
    if distance_m < reach_m and is_beside_top(box, offset):
        point, normal = (
            from_box_frame(box, point),
            from_box_frame(box, scale(offset, 1.0 / distance_m)),
        )
        _add_contact(robot, workspace, step_s, pair, point, normal, distance_m)


@inline_function
def _collide_capsules(
    robot: Record, workspace: Record, step_s: float, left: int, right: int
) -> None:
    left_start, right_start = load(robot.capsules[left, 0]), load(robot.capsules[right, 0])
    left_span = subtract(load(robot.capsules[left, 1]), left_start)
    right_span = subtract(load(robot.capsules[right, 1]), right_start)
    separation = subtract(left_start, right_start)
    # A sphere's span is zero.
    left_square = max(dot(left_span, left_span), 1e-12)
    right_square = max(dot(right_span, right_span), 1e-12)
    left_projection, right_projection = dot(left_span, separation), dot(right_span, separation)
    mixed = dot(left_span, right_span)
    determinant = left_square * right_square - mixed**2 + 1e-12
    fraction = (mixed * right_projection - right_square * left_projection) / determinant
    fraction = clamp(
        (mixed * clamp(fraction, 0.0, 1.0) + right_projection) / right_square, 0.0, 1.0
    )
    left_fraction = clamp((mixed * fraction - left_projection) / left_square, 0.0, 1.0)
    point = add_scaled(left_start, left_span, left_fraction)
    offset = subtract(point, add_scaled(right_start, right_span, fraction))
    distance_m = math.sqrt(dot(offset, offset))
    to_surface_m = distance_m - model.capsule_radius_m[right]
    if distance_m > 1e-6 and to_surface_m < model.capsule_radius_m[left] + _LOOKAHEAD_M:
        normal = scale(offset, 1.0 / distance_m)
        _add_contact(robot, workspace, step_s, (left, right), point, normal, to_surface_m)


@inline_function
def _measure_leg_gap(robot: Record, workspace: Record) -> float:
    """Return the gap along the pelvis's y axis in m; negative where the legs overlap on it."""
    leftward, pairs = load(workspace.axes[0, 1]), model.self_colliding_capsules
    left_edge, right_edge = math.inf, -math.inf
    for pair in range(pairs.shape[1]):
        left, right = robot.capsules[pairs[0, pair]], robot.capsules[pairs[1, pair]]
        radius_m = max(
            model.capsule_radius_m[pairs[0, pair]], model.capsule_radius_m[pairs[1, pair]]
        )
        for end in range(2):
            left_edge = min(left_edge, dot(load(left[end]), leftward) - radius_m)
            right_edge = max(right_edge, dot(load(right[end]), leftward) + radius_m)
    return left_edge - right_edge


@inline_function
def _collide_ground(
    robot: Record, workspace: Record, step_s: float, capsule: int, terrain: TerrainView
) -> None:
    for end in range(model.capsule_end_count[capsule]):
        point = x, y, z = load(robot.capsules[capsule, end])
        height, slope_x, slope_y = evaluate_ground(terrain, x, y)
        if z - height < 1.2 * (model.capsule_radius_m[capsule] + _LOOKAHEAD_M):
            normal = normalise((-slope_x, -slope_y, 1.0))
            distance_m = (z - height) * normal[2]
            _add_contact(robot, workspace, step_s, (capsule, TERRAIN), point, normal, distance_m)


@inline_function
def _compute_bounds(robot: Record, workspace: Record) -> None:
    """Fill each capsule's bounds, and in the last row the whole robot's, grown by the lookahead."""
    union = workspace.bounds[model.capsule_count]
    for axis in range(3):
        union[0, axis], union[1, axis] = math.inf, -math.inf
        for capsule in range(model.capsule_count):
            start, end = robot.capsules[capsule, 0, axis], robot.capsules[capsule, 1, axis]
            reach_m = model.capsule_radius_m[capsule] + _LOOKAHEAD_M
            low = workspace.bounds[capsule, 0, axis] = min(start, end) - reach_m
            high = workspace.bounds[capsule, 1, axis] = max(start, end) + reach_m
            union[0, axis], union[1, axis] = min(union[0, axis], low), max(union[1, axis], high)


@inline_function
def _is_overlapping(
    bounds: np.ndarray, x_range: tuple[float, float], y_range: tuple[float, float], top: float
) -> bool:
    along_x = (x_range[0] < bounds[1, 0]) & (bounds[0, 0] < x_range[1])
    along_y = (y_range[0] < bounds[1, 1]) & (bounds[0, 1] < y_range[1])
    return along_x & along_y & (bounds[0, 2] < top)


@device_function
def _collide_terrain(robot: Record, workspace: Record, step_s: float, terrain: TerrainView) -> None:
    # No limb reaches a metre from the pelvis.
    ground_bound = get_ground_upper_bound(terrain, robot.position[0], robot.position[1])
    # A foot's capsules are its leg's last, and precede that leg in case the contact list fills up.
    for capsule in range(model.capsule_count - 1, -1, -1):
        if workspace.bounds[capsule, 0, 2] < ground_bound:
            _collide_ground(robot, workspace, step_s, capsule, terrain)
    for index in range(terrain.header.near_count):
        box = load_box(terrain.boxes, index)
        x_range = get_footprint_extent(box, (box.cos, -box.sin, 0.0))
        y_range = get_footprint_extent(box, (box.sin, box.cos, 0.0))
        top = get_highest_top(box)
        if _is_overlapping(workspace.bounds[model.capsule_count], x_range, y_range, top):
            for capsule in range(model.capsule_count - 1, -1, -1):
                if _is_overlapping(workspace.bounds[capsule], x_range, y_range, top):
                    _collide_box(robot, workspace, step_s, capsule, box)


@device_function
def find_contacts(
    robot: Record,
    workspace: Record,
    step_s: float,
    envs: np.ndarray,
    terrains: TerrainArrays,
    env_ids: np.ndarray,
) -> None:
    """List the contacts of a block whose lanes hold the environments `env_ids`."""
    workspace.contact_count = 0.0
    _compute_bounds(robot, workspace)
    workspace.leg_gap = _measure_leg_gap(robot, workspace)
    for lane_index, index in enumerate(env_ids):
        lane_robot, lane_workspace = get_lane(robot, lane_index), get_lane(workspace, lane_index)
        terrain = TerrainView(envs[index].terrain, terrains[0][index], terrains[1])
        _collide_terrain(lane_robot, lane_workspace, step_s, terrain)
        if lane_workspace.leg_gap < _LOOKAHEAD_M:
            for left in model.self_colliding_capsules[0]:
                for right in model.self_colliding_capsules[1]:
                    _collide_capsules(lane_robot, lane_workspace, step_s, left, right)
