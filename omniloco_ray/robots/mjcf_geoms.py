"""Convert an MJCF robot's collision geoms to capsules, each of which keeps its exact shape."""

from dataclasses import replace
from typing import Any, cast

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from omniloco_ray.robots.mjcf import MjcfRobot, to_vector
from omniloco_ray.robots.mjcf_support import PRIMITIVE_GEOMS
from omniloco_ray.robots.model import Capsule, ContactClass, Frame, Shape, Vector
from omniloco_robot.common.schema import UserError

# A box sole becomes a capsule of this radius along each of its long lower edges.
_EDGE_RADIUS_M = 0.005
_HULL_DIRECTION_COUNT = 100


def build_shape(geom_type: str, frame: Frame, size_m: np.ndarray) -> Shape:
    """Return the shape at `frame`, which is relative to its link."""
    w, x, y, z = Rotation.from_matrix(frame[1]).as_quat(scalar_first=True).tolist()
    return Shape(cast(Any, geom_type), to_vector(frame[0]), (w, x, y, z), to_vector(size_m))


def _sample_hull(model: mujoco.MjModel, geom: int) -> tuple[Vector, ...]:
    """Return a mesh's outermost vertex in each of evenly spread directions."""
    mesh = model.geom_dataid[geom]
    vertices_m = model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]]
    z = np.linspace(-1, 1, _HULL_DIRECTION_COUNT)
    planar = np.sqrt(1 - z**2) * np.exp(1j * np.pi * (3 - np.sqrt(5)) * np.arange(len(z)))
    # Scaled by the extents, so that a long or flat mesh gets vertices on all its sides.
    directions = np.column_stack([planar.real, planar.imag, z]) / np.ptp(vertices_m, axis=0)
    outermost = np.unique((directions @ vertices_m.T).argmax(axis=1))
    return tuple(map(to_vector, vertices_m[outermost].astype(float).round(5)))


def _fit_capsule(link: str, frame: Frame, half_sizes_m: np.ndarray) -> Capsule:
    """Return the capsule along the longest axis of a box. It is exact for a capsule's bounds."""
    centre_m, rotation = frame
    order = np.argsort(half_sizes_m)
    radius_m = float(half_sizes_m[order[:2]].mean())
    half_span_m = rotation[:, order[2]] * (half_sizes_m[order[2]] - radius_m)
    return Capsule(
        link, to_vector(centre_m + half_span_m), to_vector(centre_m - half_span_m), radius_m
    )


def _split_sole(link: str, frame: Frame, half_sizes_m: np.ndarray, up: np.ndarray) -> list[Capsule]:
    """Return a capsule for each long lower edge of a box, with that half of the box as shape."""
    centre_m, rotation = frame
    vertical = int(np.abs(up @ rotation).argmax())
    across, along = (axis for axis in np.argsort(half_sizes_m) if axis != vertical)
    radius_m = min(_EDGE_RADIUS_M, float(half_sizes_m.min()))
    insets_m = (rotation * (half_sizes_m - radius_m)).T
    bottom_m = centre_m - np.sign(up @ rotation[:, vertical]) * insets_m[vertical]
    sizes_m = np.where(np.arange(3) == across, half_sizes_m / 2, half_sizes_m)
    capsules = []
    for sign in (1, -1):
        edge_m = bottom_m + sign * insets_m[across]
        half_centre_m = centre_m + sign * sizes_m[across] * rotation[:, across]
        shape = build_shape("box", (half_centre_m, rotation), sizes_m)
        start_m, end_m = to_vector(edge_m + insets_m[along]), to_vector(edge_m - insets_m[along])
        capsules.append(Capsule(link, start_m, end_m, radius_m, shape=shape))
    return capsules


def _convert_geom(
    robot: MjcfRobot, geom: int, link: str, link_frame: Frame, is_foot: bool
) -> list[Capsule]:
    model, data = robot.model, robot.data
    origin_m, link_rotation = link_frame
    position_m = (data.geom_xpos[geom] - data.xpos[robot.base_id] - origin_m) @ link_rotation
    rotation = link_rotation.T @ data.geom_xmat[geom].reshape(3, 3)
    geom_type = PRIMITIVE_GEOMS.get(int(model.geom_type[geom]), "mesh")
    if geom_type == "mesh" and (is_foot or model.geom_dataid[geom] < 0):
        return []
    if geom_type == "box" and is_foot:
        return _split_sole(link, (position_m, rotation), model.geom_size[geom], link_rotation[2])
    centre_m, half_sizes_m = model.geom_aabb[geom].reshape(2, 3)
    capsule = _fit_capsule(link, (position_m + rotation @ centre_m, rotation), half_sizes_m)
    if geom_type in ("sphere", "capsule"):
        return [capsule]
    shape = build_shape(geom_type, (position_m, rotation), model.geom_size[geom])
    if geom_type == "mesh":
        shape = replace(shape, vertices_m=_sample_hull(model, geom))
    return [replace(capsule, shape=shape)]


def _find_side(robot: MjcfRobot, body: int) -> int | None:
    """Return 0 or 1 for a body that one leg's joints move, and None for any other."""
    left, right = (set(robot.list_driven_chain(foot)) for foot in robot.foot_ids)
    joints = set(robot.list_driven_chain(body))
    return 0 if joints & (left - right) else 1 if joints & (right - left) else None


def build_capsules(
    robot: MjcfRobot, body_links: dict[int, str], frames: dict[str, Frame]
) -> list[Capsule]:
    """Return the capsules with the feet's last, which gives their contacts priority.

    Unless the file lists `fall_bodies`, only the feet and lower legs may touch the terrain.
    """
    file, data, capsules = robot.file, robot.data, []
    foot_bodies = [*robot.list_foot_bodies(0), *robot.list_foot_bodies(1)]
    fall_bodies = [robot.find_body("fall_bodies", name) for name in file.fall_bodies or ()]
    if set(fall_bodies) & set(foot_bodies):
        raise UserError("fall_bodies: a foot has to touch the terrain. Remove it from the list.")
    knee_z_m = (data.xpos[robot.base_id, 2] + data.xpos[robot.foot_ids, 2].mean()) * 0.5
    for body in robot.body_ids:
        link, side, is_foot = body_links[body], _find_side(robot, body), body in foot_bodies
        geoms = robot.list_collision_geoms(body)
        is_lower_leg = side is not None and (data.geom_xpos[geoms, 2] < knee_z_m).all()
        terminates = not is_lower_leg if file.fall_bodies is None else body in fall_bodies
        limb_class = ContactClass.BODY if terminates else ContactClass.CONROD
        capsules += [
            replace(
                capsule,
                contact_class=ContactClass.FOOT if is_foot else limb_class,
                side=side or 0,
                collides_with_other_leg=bool(is_foot or is_lower_leg),
            )
            for geom in geoms
            for capsule in _convert_geom(robot, geom, link, frames[link], is_foot)
        ]
    return sorted(capsules, key=lambda capsule: capsule.contact_class == ContactClass.FOOT)
