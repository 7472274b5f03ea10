"""A terrain as MuJoCo's own geoms, built without the simulator's code, as an oracle."""

import itertools

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

GEOM = mujoco.mjtGeom
BOTTOM_M = -5
# Mesh vertices are float32, so a long box is clipped to this distance from the origin.
REACH_M = 8


def add_height_field(spec, body, name, heights_m, centre_m, size_m):
    row_count, column_count = heights_m.shape
    size = (*np.divide(size_m, 2), np.ptp(heights_m), 1)
    spec.add_hfield(
        name=name, size=size, nrow=row_count, ncol=column_count, userdata=heights_m.ravel()
    )
    body.add_geom(type=GEOM.mjGEOM_HFIELD, hfieldname=name, pos=(*centre_m, heights_m.min()))


def pad_with_slopes(field):
    """Return the heights and size of `field` with cells that descend to 0 at 45 degrees."""
    heights_m, size_m = field.heights_m.astype(float), list(field.size_m)
    for axis in (0, 1):
        count = heights_m.shape[1]
        cell_m = size_m[axis] / (count - 1)
        padding = int(field.heights_m.max() / cell_m) + 1
        indices = np.arange(-padding, count + padding)
        nearest = indices.clip(0, count - 1)
        heights_m = (heights_m[:, nearest] - cell_m * np.abs(indices - nearest)).T
        size_m[axis] += 2 * padding * cell_m
    return heights_m, size_m


def add_prism(spec, body, name, row):
    """Add a row of `Terrain.oriented_boxes`, as a box geom or, if it slopes, a mesh."""
    x, y, length, width, yaw, *tops_m = row
    rotation, half_size = Rotation.from_euler("z", yaw), np.array([length, width]) / 2
    origin = rotation.inv().apply((-x, -y, 0))[:2]
    low, high = np.maximum(-half_size, origin - REACH_M), np.minimum(half_size, origin + REACH_M)
    if (low >= high).any():
        return
    corners = np.array(list(itertools.product(*zip(low, high, strict=True))))
    heights_m = np.interp(corners[:, 0], (-length / 2, length / 2), tops_m)
    vertices = [np.column_stack([corners, z]) for z in (heights_m, np.full(4, BOTTOM_M))]
    vertices = np.add(rotation.apply(np.concatenate(vertices)), (x, y, 0))
    if tops_m[0] == tops_m[1]:
        size = (*(high - low) / 2, (tops_m[0] - BOTTOM_M) / 2)
        quaternion = rotation.as_quat(scalar_first=True)
        body.add_geom(type=GEOM.mjGEOM_BOX, pos=vertices.mean(axis=0), size=size, quat=quaternion)
    else:
        spec.add_mesh(name=name, uservert=vertices.ravel())
        body.add_geom(type=GEOM.mjGEOM_MESH, meshname=name)


def add_terrain(spec, terrain):
    """Add the terrain within 6 m of the origin to `spec`, as the static body "terrain"."""
    body = spec.worldbody.add_body(name="terrain")
    if len(terrain.waves):
        x, y = np.meshgrid(*[np.linspace(-6, 6, 301)] * 2)
        heights_m = sum(a * np.sin(kx * x + ky * y + p) for a, kx, ky, p in terrain.waves)
        add_height_field(spec, body, "waves", terrain.floor_m + heights_m, (0, 0), (12, 12))
    else:
        body.add_geom(type=GEOM.mjGEOM_PLANE, size=(0, 0, 1), pos=(0, 0, terrain.floor_m))
    for x0, x1, y0, y1, top in terrain.boxes:
        if x0 < 7 and x1 > -7 and y0 < 7 and y1 > -7:
            centre = (x0 + x1) / 2, (y0 + y1) / 2, (top + BOTTOM_M) / 2
            size = (x1 - x0) / 2, (y1 - y0) / 2, (top - BOTTOM_M) / 2
            body.add_geom(type=GEOM.mjGEOM_BOX, pos=centre, size=size)
    for index, row in enumerate(terrain.oriented_boxes):
        add_prism(spec, body, f"prism-{index}", row)
    for index, field in enumerate(terrain.height_fields):
        heights_m, size_m = pad_with_slopes(field)
        add_height_field(spec, body, f"field-{index}", heights_m, field.centre_m, size_m)
    return spec
