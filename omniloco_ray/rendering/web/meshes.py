"""MuJoCo's visual geoms as triangle meshes, so that the browser shows what a video shows."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import mujoco
import numpy as np
import trimesh

from omniloco_ray.rendering.scene import RenderScene
from omniloco_ray.rendering.terrain_visuals import TILE_COLOURS

RgbaBytes = tuple[int, ...]

_GEOM = mujoco.mjtGeom
_TILE_M = 1.0
_SECTION_COUNT = 16
_ARROW_HEAD_SCALE = np.array([1.75, 1.75, 3.0])
UNIT_MESHES = {
    "box": trimesh.creation.box((2, 2, 2)),
    "sphere": trimesh.creation.icosphere(2),
    "cylinder": trimesh.creation.cylinder(1, 2, _SECTION_COUNT),
    "cone": trimesh.creation.cone(1, 2, _SECTION_COUNT).apply_translation((0, 0, -1)),
}
"""Shapes that span -1 to 1 on each axis, and are symmetric about z."""


class Instance(NamedTuple):
    """One of `UNIT_MESHES`, scaled and positioned in the world."""

    shape: str
    position_m: np.ndarray
    rotation: np.ndarray
    """(3, 3) from the shape's axes to the world's."""
    half_size_m: np.ndarray
    colour: np.ndarray
    """(3,) from 0 to 1."""


def split_geom(geom: mujoco.MjvGeom) -> list[Instance]:
    """Return the instances that make up a box, sphere, ellipsoid, cylinder, capsule or arrow."""
    position_m, rotation, size_m = geom.pos.copy(), geom.mat.copy(), geom.size.copy()
    colour = geom.rgba[:3].copy()

    def make_instance(shape: str, offset_m: float, half_size_m: np.ndarray) -> Instance:
        return Instance(
            shape, position_m + offset_m * rotation[:, 2], rotation, half_size_m, colour
        )

    radius_m, _, length_m = size_m
    if geom.type == _GEOM.mjGEOM_CAPSULE:
        ends = [make_instance("sphere", sign * length_m, size_m[[0, 0, 0]]) for sign in (-1, 1)]
        return [make_instance("cylinder", 0, size_m), *ends]
    if geom.type == _GEOM.mjGEOM_ARROW:
        # MuJoCo draws an arrow from its position, at half of its nominal length.
        head_size_m = radius_m * _ARROW_HEAD_SCALE
        return [
            make_instance("cylinder", length_m / 6, size_m * [1, 1, 1 / 6]),
            make_instance("cone", length_m / 3 + head_size_m[2], head_size_m),
        ]
    shapes = {int(_GEOM.mjGEOM_BOX): "box", int(_GEOM.mjGEOM_CYLINDER): "cylinder"}
    return [make_instance(shapes.get(int(geom.type), "sphere"), 0, size_m)]


def _triangulate_grid(
    half_size_m: np.ndarray, heights_m: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield each tile colour, with its (n, 3, 3) triangles of (y, x) `heights_m`."""
    row_count, column_count = heights_m.shape
    x_m, y_m = np.meshgrid(
        np.linspace(-half_size_m[0], half_size_m[0], column_count),
        np.linspace(-half_size_m[1], half_size_m[1], row_count),
    )
    points_m = np.dstack([x_m, y_m, heights_m])
    quads_m = np.stack(
        [points_m[:-1, :-1], points_m[:-1, 1:], points_m[1:, 1:], points_m[1:, :-1]], axis=2
    )
    parities = (quads_m[..., :2].mean(axis=2) // _TILE_M).sum(axis=-1) % 2
    for parity, colour in enumerate(TILE_COLOURS):
        triangles_m = quads_m[parities == parity][:, [(0, 1, 2), (0, 2, 3)]]
        yield np.array(colour), triangles_m.reshape(-1, 3, 3)


def _triangulate_geom(model: mujoco.MjModel, index: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the colours of a terrain's geom, each with (n, 3, 3) triangles in the geom's frame."""
    geom_type, size_m = model.geom_type[index], model.geom_size[index]
    data_id = model.geom_dataid[index]
    is_tiled = model.geom_matid[index] >= 0
    # MuJoCo's default colour gives way to that of the material.
    rgb = model.geom_rgba[index, :3]
    tint = np.ones(3) if (rgb == 0.5).all() else rgb
    if geom_type == _GEOM.mjGEOM_HFIELD:
        field = model.hfield(data_id)
        tiles = _triangulate_grid(field.size, field.data * field.size[2])
        yield from ((tint * colour, triangles_m) for colour, triangles_m in tiles)
    elif geom_type == _GEOM.mjGEOM_PLANE:
        tiles = _triangulate_grid(size_m, np.zeros(1 + (2 * size_m[1::-1] / _TILE_M).astype(int)))
        yield from ((tint * colour, triangles_m) for colour, triangles_m in tiles)
    elif geom_type == _GEOM.mjGEOM_MESH:
        faces = model.mesh_face[model.mesh_faceadr[data_id] :][: model.mesh_facenum[data_id]]
        yield rgb, model.mesh_vert[model.mesh_vertadr[data_id] + faces]
    else:
        yield np.array(TILE_COLOURS[0]) if is_tiled else rgb, UNIT_MESHES["box"].triangles * size_m


def triangulate_terrain(scene: RenderScene) -> dict[RgbaBytes, np.ndarray]:
    """Return the (n, 3, 3) triangles of each colour of the terrain, in the world, in m."""
    model, data = scene.model, scene.data
    mujoco.mj_kinematics(model, data)
    triangles_by_colour = defaultdict(list)
    for index in range(model.ngeom):
        rotation = data.geom_xmat[index].reshape(3, 3)
        for colour, triangles_m in _triangulate_geom(model, index):
            rgba = tuple((255 * np.append(colour, model.geom_rgba[index, 3])).astype(int).tolist())
            triangles_by_colour[rgba].append(triangles_m @ rotation.T + data.geom_xpos[index])
    return {rgba: np.concatenate(parts) for rgba, parts in triangles_by_colour.items()}
