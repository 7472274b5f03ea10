"""A terrain as visual MuJoCo geoms."""

import itertools
from typing import Any

import mujoco
import numpy as np

from omniloco_ray.sim.kernels.records import HEIGHT_FIELD_MAX_SLOPE
from omniloco_ray.sim.terrain import (
    HALF_SIDE_M,
    HeightField,
    Terrain,
    compute_corners,
    orient_boxes,
)
from omniloco_ray.sim.terrain_batch import compute_terrain_heights

TILE_COLOURS = ((0.8, 0.82, 0.85), (0.73, 0.76, 0.8))
SHADOWLESS_GROUP = 1
"""The geom group of lines and translucent walls."""
_GEOM = mujoco.mjtGeom
_GROUND_MATERIAL = "tiles"
_BOX_COLOUR = (0.62, 0.74, 0.87, 1)
# Translucent, so that a wall does not hide the robot.
_WALL_COLOUR = (0.85, 0.92, 1, 0.12)
_MIN_WALL_HEIGHT_M = 1.2
_MAX_WALL_THICKNESS_M = 1.0
_RAMP_COLOUR = (0.86, 0.74, 0.5, 1)
_FIELD_COLOUR = (0.72, 0.92, 0.66, 1)
_PIT_COLOUR = (0.42, 0.33, 0.28, 1)
_EDGE_COLOUR = (0.16, 0.22, 0.32, 1)
_EDGE_WIDTH_M = 0.015
_MAX_SEGMENT_M = 2.0
_PROFILE_COLOUR = (0.4, 0.52, 0.68, 1)
_PROFILE_WIDTH_M = 0.012
_PROFILE_SPACING_M = 1.0
_MIN_PROFILED_LENGTH_M = 3.0
# Separates surfaces that would otherwise be coplanar, and flicker.
_LAYER_M = 0.001
_HEIGHT_FIELD_RESOLUTION = 121
_RENDERED_HALF_SIDE_M = 60.0
# Only a box that extends a border, or covers the floor around pits, is longer than this.
_MAX_UNCLIPPED_SIDE_M = 10_000
# The triangles of a prism with vertices 0-3 on top and 4-7 below, both anticlockwise.
_PRISM_FACES = np.array(
    [(0, 1, 2), (0, 2, 3), (4, 6, 5), (4, 7, 6)]
    + [(corner, corner + 4, (corner + 1) % 4) for corner in range(4)]
    + [((corner + 1) % 4, corner + 4, (corner + 1) % 4 + 4) for corner in range(4)]
)


def _add_ground_material(spec: mujoco.MjSpec) -> None:
    texture = spec.add_texture(
        name="checker",
        type=mujoco.mjtTexture.mjTEXTURE_2D,
        builtin=mujoco.mjtBuiltin.mjBUILTIN_CHECKER,
        rgb1=TILE_COLOURS[0],
        rgb2=TILE_COLOURS[1],
        width=256,
        height=256,
    )
    material = spec.add_material(
        name=_GROUND_MATERIAL, texrepeat=(1, 1), texuniform=True, specular=0
    )
    material.textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = texture.name


def _add_height_grid(
    spec: mujoco.MjSpec,
    heights_m: np.ndarray,
    centre_m: tuple[float, float],
    half_size_m: tuple[float, float],
    **appearance: Any,
) -> None:
    """Add a surface of (rows along y, columns along x) `heights_m`."""
    height_field = spec.add_hfield(
        name=f"grid {len(spec.hfields)}",
        size=(*half_size_m, np.ptp(heights_m) + 1e-6, 0.1),
        nrow=heights_m.shape[0],
        ncol=heights_m.shape[1],
        userdata=heights_m.ravel(),
    )
    spec.worldbody.add_geom(
        type=_GEOM.mjGEOM_HFIELD,
        hfieldname=height_field.name,
        pos=(*centre_m, heights_m.min()),
        material=_GROUND_MATERIAL,
        **appearance,
    )


def _add_ground(spec: mujoco.MjSpec, terrain: Terrain) -> float:
    """Add a plane, or a grid of the terrain's waves; return its minimum height in m."""
    if not len(terrain.waves):
        spec.worldbody.add_geom(
            type=_GEOM.mjGEOM_PLANE,
            size=(_RENDERED_HALF_SIDE_M, _RENDERED_HALF_SIDE_M, 4.0),
            pos=(0, 0, terrain.floor_m),
            **({"rgba": _PIT_COLOUR} if terrain.floor_m < 0 else {"material": _GROUND_MATERIAL}),
        )
        return terrain.floor_m
    grid_m = np.linspace(-HALF_SIDE_M, HALF_SIDE_M, _HEIGHT_FIELD_RESOLUTION)
    heights_m = terrain.floor_m + terrain.compute_wave_heights(*np.meshgrid(grid_m, grid_m))
    _add_height_grid(spec, heights_m, (0, 0), (HALF_SIDE_M, HALF_SIDE_M))
    return float(heights_m.min())


def _add_height_field(spec: mujoco.MjSpec, field: HeightField) -> None:
    """Add `field`, resampled together with the slopes around its border."""
    border_m = max(field.heights_m[[0, -1]].max(), field.heights_m[:, [0, -1]].max())
    half_size_m = np.divide(field.size_m, 2) + border_m / HEIGHT_FIELD_MAX_SLOPE
    offsets_m = np.linspace(-half_size_m, half_size_m, _HEIGHT_FIELD_RESOLUTION)
    x_m, y_m = (offsets_m + field.centre_m).T
    heights_m = compute_terrain_heights(Terrain(height_fields=(field,)), x_m, y_m[:, None])
    _add_height_grid(
        spec, heights_m - 3 * _LAYER_M, field.centre_m, tuple(half_size_m), rgba=_FIELD_COLOUR
    )


def _split_box(box: np.ndarray) -> np.ndarray:
    """Return the (n, 7) parts of the (7,) oriented `box`.

    Fog and lighting are computed per vertex, so an extended box is clipped and subdivided.
    """
    x_m, y_m, length_m, width_m, yaw_rad, top_m, front_m = box
    if max(length_m, width_m) < _MAX_UNCLIPPED_SIDE_M or top_m != front_m:
        return box[None]
    centre_m = complex(x_m, y_m) * np.exp(-1j * yaw_rad)
    splits_m = np.array([-_RENDERED_HALF_SIDE_M, -HALF_SIDE_M, HALF_SIDE_M, _RENDERED_HALF_SIDE_M])
    x_ranges, y_ranges = (
        itertools.pairwise(np.unique(splits_m.clip(middle_m - side_m / 2, middle_m + side_m / 2)))
        for middle_m, side_m in ((centre_m.real, length_m), (centre_m.imag, width_m))
    )
    rows = [
        (*x_range, *y_range, top_m) for x_range, y_range in itertools.product(x_ranges, y_ranges)
    ]
    return orient_boxes(np.reshape(rows, (-1, 5)), yaw_rad)


def _split_boxes(boxes: np.ndarray) -> np.ndarray:
    return np.reshape([part for box in boxes for part in _split_box(box)], (-1, 7))


def _compute_top_corners(boxes: np.ndarray) -> np.ndarray:
    """Return the (n, 4, 3) corners of the top faces of (n, 7) oriented `boxes`."""
    return np.dstack([compute_corners(boxes), boxes[:, [5, 6, 6, 5]]])


def _add_mesh(
    spec: mujoco.MjSpec, triangles_m: np.ndarray, colour: tuple[float, ...], group: int = 0
) -> None:
    """Add (n, 3, 3) anticlockwise triangles. They share no vertices, so their shading is flat."""
    mesh = spec.add_mesh(
        name=f"mesh {len(spec.meshes)}",
        uservert=triangles_m.ravel(),
        userface=np.arange(3 * len(triangles_m)),
        inertia=mujoco.mjtMeshInertia.mjMESH_INERTIA_SHELL,
    )
    spec.worldbody.add_geom(type=_GEOM.mjGEOM_MESH, meshname=mesh.name, rgba=colour, group=group)


def _triangulate_prisms(boxes: np.ndarray, bottom_m: float) -> np.ndarray:
    """Return the (12 n, 3, 3) triangles of (n, 7) oriented `boxes` that stand on `bottom_m`."""
    tops_m = _compute_top_corners(boxes)
    bottoms_m = tops_m.copy()
    bottoms_m[..., 2] = bottom_m
    return np.hstack([tops_m, bottoms_m])[:, _PRISM_FACES].reshape(-1, 3, 3)


def _add_ramp(spec: mujoco.MjSpec, box: np.ndarray, bottom_m: float) -> None:
    """Add a sloping `box` as adjacent slices, because fog is computed per vertex."""
    width_m, yaw_rad = box[3:5]
    slice_count = int(width_m // _MAX_SEGMENT_M) + 1
    slices = np.tile(box, (slice_count, 1))
    slices[:, 3] /= slice_count
    offsets_m = (np.arange(slice_count) - (slice_count - 1) / 2) * slices[:, 3]
    slices[:, :2] += np.outer(offsets_m, [-np.sin(yaw_rad), np.cos(yaw_rad)])
    _add_mesh(spec, _triangulate_prisms(slices, bottom_m), _RAMP_COLOUR)


def _add_box(
    spec: mujoco.MjSpec, box: np.ndarray, bottom_m: float, top_m: float, **appearance: Any
) -> None:
    for x_m, y_m, length_m, width_m, yaw_rad, *_ in _split_box(box):
        spec.worldbody.add_geom(
            type=_GEOM.mjGEOM_BOX,
            pos=(x_m, y_m, (top_m + bottom_m) / 2),
            size=(length_m / 2, width_m / 2, (top_m - bottom_m) / 2),
            quat=(np.cos(yaw_rad / 2), 0, 0, np.sin(yaw_rad / 2)),
            **appearance,
        )


def _add_edges(spec: mujoco.MjSpec, boxes: np.ndarray) -> None:
    """Outline the top faces of (n, 7) oriented `boxes`, with one mesh for all."""
    inner_boxes = boxes.copy()
    inner_boxes[:, 2:4] -= np.minimum(2 * _EDGE_WIDTH_M, boxes[:, 2:4] / 2)
    # Shortening a ramp must keep its slope.
    half_rises_m = np.diff(boxes[:, 5:7]) / 2 * inner_boxes[:, 2:3] / boxes[:, 2:3]
    inner_boxes[:, 5:7] = boxes[:, 5:7].mean(axis=1, keepdims=True) + half_rises_m * [-1, 1]
    # (sides, 2, 3): where the outer and the inner border of each side's strip start and end.
    corners_m = np.stack([_compute_top_corners(boxes), _compute_top_corners(inner_boxes)], axis=2)
    starts_m, ends_m = corners_m.reshape(-1, 2, 3), np.roll(corners_m, -1, axis=1).reshape(-1, 2, 3)
    strips_m = []
    for start_m, end_m in zip(starts_m, ends_m, strict=True):
        # Fog is computed per vertex, and would whiten the whole of a long strip.
        segment_count = int(np.linalg.norm(end_m[0] - start_m[0]) // _MAX_SEGMENT_M) + 1
        points_m = np.linspace(start_m, end_m, segment_count + 1)
        strips_m.append(np.hstack([points_m[:-1], points_m[1:]]))
    triangles_m = np.vstack(strips_m)[:, [(0, 2, 1), (2, 3, 1)]].reshape(-1, 3, 3)
    _add_mesh(spec, triangles_m + np.array([0, 0, 2 * _LAYER_M]), _EDGE_COLOUR, SHADOWLESS_GROUP)


def _get_long_axis(box: np.ndarray) -> tuple[complex, float, float]:
    """Return the direction x + y j of the longer side of `box`, its length and the other's in m."""
    _, _, length_m, width_m, yaw_rad, *_ = box
    return np.exp(1j * yaw_rad) * (1 if length_m >= width_m else 1j), *np.sort(box[2:4])[::-1]


def _add_profiles(spec: mujoco.MjSpec, boxes: np.ndarray, bottom_m: float) -> None:
    """Draw lines across the long ones of level `boxes`, to trace the profile of wide stairs."""
    bands = []
    for box in boxes:
        direction, long_m, short_m = _get_long_axis(box)
        if _MIN_PROFILED_LENGTH_M <= long_m <= 2 * HALF_SIDE_M + _LAYER_M:
            count = int(long_m // _PROFILE_SPACING_M)
            offsets_m = (np.arange(count) - (count - 1) / 2) * _PROFILE_SPACING_M
            size_m = _PROFILE_WIDTH_M, short_m + 2 * _LAYER_M
            bands += [
                (centre_m.real, centre_m.imag, *size_m, np.angle(direction), *(box[5:] + _LAYER_M))
                for centre_m in complex(*box[:2]) + offsets_m * direction
            ]
    if bands:
        _add_mesh(
            spec, _triangulate_prisms(np.array(bands), bottom_m), _PROFILE_COLOUR, SHADOWLESS_GROUP
        )


def _find_walls(terrain: Terrain, boxes: np.ndarray) -> np.ndarray:
    """Return (n,) true for the thin `boxes` that rise far above the terrain on both long sides."""
    offsets_m = [
        1j * axis * (short_m / 2 + 0.05) for axis, _, short_m in map(_get_long_axis, boxes)
    ]
    points_m = boxes[:, :2] @ [1, 1j] + np.outer([-1, 1], offsets_m)
    heights_m = compute_terrain_heights(terrain, points_m.real, points_m.imag)
    is_thin = boxes[:, 2:4].min(axis=1) <= _MAX_WALL_THICKNESS_M
    return is_thin & (boxes[:, 5:].min(axis=1) - heights_m.max(axis=0) > _MIN_WALL_HEIGHT_M)


def _add_floor_cover(spec: mujoco.MjSpec, boxes: np.ndarray, bottom_m: float) -> None:
    """Add the (n, 7) boxes that surround pits: the walls, and tiles on those at ground level."""
    main_yaw_rad = boxes[boxes[:, 2:4].max(axis=1).argmax(), 4]
    for box in boxes:
        # The boxes around a pit at another yaw overlap the others.
        top_m = box[5] - _LAYER_M * (box[4] != main_yaw_rad)
        if box[5] == 0:
            _add_box(spec, box, top_m - 5 * _LAYER_M, top_m, material=_GROUND_MATERIAL)
            top_m -= 5 * _LAYER_M
        _add_box(spec, box, bottom_m, top_m, rgba=_PIT_COLOUR)


def add_terrain_geoms(spec: mujoco.MjSpec, terrain: Terrain) -> None:
    """Add the ground, height fields, boxes and ramps of `terrain` to the world body of `spec`."""
    _add_ground_material(spec)
    ground_m = _add_ground(spec, terrain)
    bottom_m = ground_m - 0.01
    for field in terrain.height_fields:
        _add_height_field(spec, field)
    boxes = np.vstack([orient_boxes(terrain.boxes, 0), terrain.oriented_boxes])
    boxes = boxes[boxes[:, 5:].max(axis=1) > ground_m]
    is_cover = (terrain.floor_m < 0) & (boxes[:, 5] <= 0) & (boxes[:, 5] == boxes[:, 6])
    if is_cover.any():
        _add_floor_cover(spec, boxes[is_cover], bottom_m)
    solids = boxes[~is_cover]
    if not len(solids):
        return
    is_level = solids[:, 5] == solids[:, 6]
    # An extended ramp is centred on the map.
    solids[~is_level & (solids[:, 3] > _MAX_UNCLIPPED_SIDE_M), 3] = 2 * _RENDERED_HALF_SIDE_M
    is_wall = is_level & _find_walls(terrain, solids)
    for box in solids[~is_level]:
        _add_ramp(spec, box, min(bottom_m, box[5:].min()))
    for box in solids[is_level & ~is_wall]:
        _add_box(spec, box, bottom_m, box[5], rgba=_BOX_COLOUR)
    for box in solids[is_wall]:
        _add_box(spec, box, bottom_m, box[5], rgba=_WALL_COLOUR, group=SHADOWLESS_GROUP)
    _add_edges(spec, _split_boxes(solids))
    _add_profiles(spec, _split_boxes(solids[is_level & ~is_wall]), bottom_m)
