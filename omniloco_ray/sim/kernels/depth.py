"""Render depth images of the terrain and the robot's capsules, a tile of pixels at a time.

A pixel's ray has length one along the optical axis, so its parameter at a hit is the depth.
"""

import math
from typing import NamedTuple

import numpy as np

from omniloco_ray.sim.kernels import (
    Record,
    device_function,
    dtypes,
    inline_function,
    kernel,
    model,
)
from omniloco_ray.sim.kernels.box import (
    Box,
    get_footprint_distance_squared,
    get_top,
    load_box,
    to_box_frame,
)
from omniloco_ray.sim.kernels.ground import get_ground_lower_bound, intersect_ground
from omniloco_ray.sim.kernels.kinematics import compute_forward_kinematics, get_capsule_end
from omniloco_ray.sim.kernels.memory import allocate_record
from omniloco_ray.sim.kernels.pose_history import get_delayed_pose
from omniloco_ray.sim.kernels.random_numbers import Stream, get_stream_key
from omniloco_ray.sim.kernels.randomisation import sample_vector
from omniloco_ray.sim.kernels.rasteriser import (
    POLYHEDRON,
    TileGrid,
    add_plane,
    cull_tiles,
    draw_polyhedron,
    is_in_view,
    is_tile_visible,
)
from omniloco_ray.sim.kernels.records import TerrainView
from omniloco_ray.sim.kernels.simd import WIDTH, load_packet, store_packet, to_float32, where
from omniloco_ray.sim.kernels.vectors import (
    Axes,
    Vec,
    add,
    add_scaled,
    clamp,
    cross,
    dot,
    get_safe_reciprocal,
    load,
    load_axes,
    scale,
    subtract,
    to_world,
)

# Rendered a little past the far limit, so that noise never pulls empty space inside it.
_FAR_MARGIN = 1.2


class _Camera(NamedTuple):
    position: Vec
    axes: Axes
    """Forward, right and down."""
    half_width: float
    """Tangent of half the field of view, as is `half_height`."""
    half_height: float


@inline_function
def _rotate_vector(vector: Vec, axis: Vec, angle_rad: float) -> Vec:
    cos = math.cos(angle_rad)
    in_plane = add_scaled(scale(vector, cos), cross(axis, vector), math.sin(angle_rad))
    return add_scaled(in_plane, axis, (1.0 - cos) * dot(axis, vector))


@device_function
def _rotate_axes(axes: Axes, axis: Vec, angle_rad: float) -> Axes:
    first, second = (
        _rotate_vector(axes[0], axis, angle_rad),
        _rotate_vector(axes[1], axis, angle_rad),
    )
    return first, second, cross(first, second)


@inline_function
def _compute_camera_pose(
    env: Record, settings: Record, pose: Record, pelvis: Axes, index: int
) -> _Camera:
    """Return camera `index` in the world, with its mounting error and this frame's jitter."""
    sensors, optics = env.sensors, settings.cameras
    jitter_rad = env.episode.strength * math.radians(settings.depth_faults.jitter_deg)
    jitter = sample_vector(get_stream_key(env, Stream.CAMERA_JITTER), 3 * index, jitter_rad)
    yaw, pitch, roll = add(load(sensors.camera_rotation_rad[index]), jitter)
    axes = _rotate_axes(load_axes(settings.camera_axes[index]), (0.0, 0.0, 1.0), yaw)
    axes = _rotate_axes(axes, axes[1], -pitch)
    forward, right, down = _rotate_axes(axes, axes[0], roll)
    mount_m = add(load(settings.camera_position_m[index]), load(sensors.camera_shift_m[index]))
    half_height = math.tan(math.radians(sensors.camera_fov_deg[index]) / 2.0)
    return _Camera(
        add(load(pose.position), to_world(pelvis, mount_m)),
        (to_world(pelvis, forward), to_world(pelvis, right), to_world(pelvis, down)),
        half_height * to_float32(optics.width) / to_float32(optics.height),
        half_height,
    )


@inline_function
def _get_ray_basis(camera: _Camera) -> Axes:
    forward, right, down = camera.axes
    return forward, scale(right, camera.half_width), scale(down, camera.half_height)


@inline_function
def _get_rays(basis: Axes, grid: TileGrid, tile: int) -> Vec:
    across = add_scaled(basis[0], basis[1], load_packet(grid.pixel_centres[0], tile))
    return add_scaled(across, basis[2], load_packet(grid.pixel_centres[1], tile))


@device_function
def _draw_box(box: Box, camera: _Camera, grid: TileGrid, far_m: float, image: np.ndarray) -> None:
    x, y, z = to_box_frame(box, camera.position)
    forward, right, down = _get_ray_basis(camera)
    basis = to_box_frame(box, forward), to_box_frame(box, right), to_box_frame(box, down)
    polyhedron = allocate_record(POLYHEDRON)
    add_plane(polyhedron, basis, (-box.slope, 0.0, 1.0), get_top(box, x) - z)
    add_plane(polyhedron, basis, (-1.0, 0.0, 0.0), x - box.x_min)
    add_plane(polyhedron, basis, (1.0, 0.0, 0.0), box.x_max - x)
    add_plane(polyhedron, basis, (0.0, -1.0, 0.0), y - box.y_min)
    add_plane(polyhedron, basis, (0.0, 1.0, 0.0), box.y_max - y)
    if is_in_view(polyhedron, far_m):
        draw_polyhedron(polyhedron, grid, far_m, image)


@inline_function
def _add_slab(polyhedron: Record, basis: Axes, normal: Vec, low: float, high: float) -> None:
    add_plane(polyhedron, basis, normal, high)
    add_plane(polyhedron, basis, scale(normal, -1.0), -low)


@device_function
def _draw_capsule(
    ends: tuple[Vec, Vec],
    radius: float,
    camera: _Camera,
    grid: TileGrid,
    far_m: float,
    image: np.ndarray,
) -> None:
    start, end = subtract(ends[0], camera.position), subtract(ends[1], camera.position)
    span, basis = subtract(end, start), _get_ray_basis(camera)
    length = math.sqrt(dot(span, span))
    axis = scale(span, 1.0 / length) if length else (0.0, 0.0, 1.0)
    low = dot(start, axis)
    closest = add_scaled(start, axis, -low)
    distance = math.sqrt(dot(closest, closest))
    clearance = distance**2 - radius**2
    # If the axis passes through the camera, `outward` is zero and its slabs cull nothing.
    outward = scale(closest, get_safe_reciprocal(distance))
    bounding_box = allocate_record(POLYHEDRON)
    _add_slab(bounding_box, basis, axis, low - radius, low + length + radius)
    _add_slab(bounding_box, basis, outward, distance - radius, distance + radius)
    _add_slab(bounding_box, basis, cross(axis, outward), -radius, radius)
    if not is_in_view(bounding_box, far_m):
        return
    for first_tile in range(0, len(image) // WIDTH, WIDTH):
        tile_count = cull_tiles(bounding_box, grid, first_tile, far_m)
        for tile in range(first_tile, first_tile + tile_count):
            if not is_tile_visible(bounding_box, tile, image):
                continue
            rays, previous = _get_rays(basis, grid, tile), load_packet(image, tile)
            axial, radial, square = dot(axis, rays), dot(closest, rays), dot(rays, rays)
            # The hit on the infinite cylinder selects the sphere on the axis that the ray meets.
            across = max(square - axial * axial, 1e-12)
            root = math.sqrt(max(radial * radial - across * clearance, 0.0))
            centre = clamp(axial * (radial - root) / across, low, low + length)
            projection = radial + centre * axial
            discriminant = projection * projection - square * (clearance + centre * centre)
            inverse_depth = square / (projection - math.sqrt(max(discriminant, 0.0)))
            is_hit = (discriminant > 0.0) & (inverse_depth > previous)
            store_packet(image, tile, where(is_hit, inverse_depth, previous))


@device_function
def _draw_terrain(
    terrain: TerrainView, camera: _Camera, grid: TileGrid, far_m: float, image: np.ndarray
) -> None:
    basis = _get_ray_basis(camera)
    for tile in range(len(image) // WIDTH):
        rays = _get_rays(basis, grid, tile)
        store_packet(image, tile, 1.0 / intersect_ground(terrain, camera.position, rays, far_m))
    # No pixel is deeper than where the least steep corner's ray passes the ground's lowest point.
    descent = -basis[0][2] - abs(basis[1][2]) - abs(basis[2][2])
    height_m = camera.position[2] - get_ground_lower_bound(terrain)
    reach_m = min(far_m, max(height_m, 0.0) / descent) if descent > 0.0 else far_m
    # This circle encloses the footprint of the view up to that depth.
    centre = add_scaled(camera.position, basis[0], reach_m)
    spread = max(camera.half_width**2 + camera.half_height**2, 1.0 - basis[0][2] ** 2)
    for index in range(terrain.header.box_count):
        box = load_box(terrain.boxes, index)
        if get_footprint_distance_squared(box, to_box_frame(box, centre)) < spread * reach_m**2:
            _draw_box(box, camera, grid, reach_m, image)


@inline_function
def _convert_to_depth(image: np.ndarray, grid: TileGrid, out: np.ndarray) -> None:
    """Invert the tiled `image` in place, and copy it to `out` row by row."""
    for tile in range(len(image) // WIDTH):
        store_packet(image, tile, 1.0 / load_packet(image, tile))
    for pixel in range(len(out)):
        out[pixel] = image[grid.pixel_indices[pixel]]


@kernel
def render_depth(
    env: Record,
    terrain: TerrainView,
    settings: Record,
    index: int,
    grid: TileGrid,
    workspace: np.ndarray,
    images: np.ndarray,
) -> None:
    """Fill (num_envs, cameras, rows x columns) noise-free depths along the optical axis, in m.

    `workspace` is (num_envs, tiles x WIDTH).
    """
    pose, image = get_delayed_pose(env, env.sensors.depth_delay_steps), workspace[index]
    far_m = _FAR_MARGIN * settings.cameras.far_m
    frames, position = allocate_record(dtypes.frames), load(pose.position)
    compute_forward_kinematics(pose.orientation, pose.angles, frames)
    for camera_index in range(settings.camera_count):
        camera = _compute_camera_pose(env, settings, pose, load_axes(frames.axes[0]), camera_index)
        _draw_terrain(terrain, camera, grid, far_m, image)
        for capsule in model.occluding_capsules:
            start, end = get_capsule_end(frames, capsule, 0), get_capsule_end(frames, capsule, 1)
            ends = add(start, position), add(end, position)
            _draw_capsule(ends, model.capsule_radius_m[capsule], camera, grid, far_m, image)
        _convert_to_depth(image, grid, images[index, camera_index])
