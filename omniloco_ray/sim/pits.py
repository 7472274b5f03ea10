"""Make pits by lowering the floor and covering the rest of it with boxes."""

from dataclasses import replace

import numpy as np

from omniloco_ray.sim.terrain import EXTENDED_HALF_SIDE_M, Terrain, compute_corners, orient_boxes
from omniloco_robot.common.schema import UserError

_TOLERANCE_M = 1e-6


def are_overlapping(corners: np.ndarray, other_corners: np.ndarray) -> bool:
    """Return whether two rectangles of (4, 2) corners share an area, by separating axes."""
    edges = np.concatenate([np.diff(points[:3], axis=0) for points in (corners, other_corners)])
    axes = (edges / np.linalg.norm(edges, axis=1, keepdims=True)).T
    first, second = corners @ axes, other_corners @ axes
    shared_m = np.minimum(first.max(0), second.max(0)) - np.maximum(first.min(0), second.min(0))
    return bool((shared_m > _TOLERANCE_M).all())


def _cover_floor(holes: np.ndarray) -> np.ndarray:
    """Return (n, 5) boxes that tile the plane, but for the deepest of the (m, 5) `holes`.

    Neighbours overlap by the tolerance, or rounding would open cracks between them.
    """
    border = [-EXTENDED_HALF_SIDE_M, EXTENDED_HALF_SIDE_M]
    x_edges, y_edges = (np.union1d(border, holes[:, axis : axis + 2]) for axis in (0, 2))
    # (strips, holes). A strip along y is cut only at the sides of the holes that cross it.
    is_crossed = (holes[:, 0] < x_edges[1:, None]) & (x_edges[:-1, None] < holes[:, 1])
    is_cut = is_crossed @ (holes[:, 2:4, None] == y_edges).any(axis=1) | np.isin(y_edges, border)
    strips, cuts = np.nonzero(is_cut)
    starts = np.flatnonzero(strips[:-1] == strips[1:])
    strips, y_min, y_max = strips[starts], y_edges[cuts[starts]], y_edges[cuts[starts + 1]]
    is_inside = is_crossed[strips] & (holes[:, 2] < y_max[:, None]) & (y_min[:, None] < holes[:, 3])
    tops_m = np.where(is_inside, holes[:, 4], 0).min(axis=1)
    boxes = np.column_stack([x_edges[strips], x_edges[strips + 1], y_min, y_max, tops_m])
    return boxes[tops_m > holes[:, 4].min()] + _TOLERANCE_M * np.array([-1, 1, -1, 1, 0])


def _fill_corners(pit: np.ndarray, relative_yaw_rad: float) -> np.ndarray:
    """Return four oriented boxes that cover a pit's bounding rectangle, but for the pit."""
    x, y, length, width, yaw_rad, _ = pit
    # The altitude of a right triangle, for each metre of its hypotenuse.
    altitude = abs(np.sin(2 * relative_yaw_rad)) / 2
    half_x, half_y = length / 2, width / 2
    end, side = half_x + altitude * width, half_y + altitude * length
    boxes = [
        (half_x, end, -half_y, half_y, 0),
        (-end, -half_x, -half_y, half_y, 0),
        (-half_x, half_x, half_y, side, 0),
        (-half_x, half_x, -side, -half_y, 0),
    ]
    return orient_boxes(np.array(boxes), yaw_rad, (x, y))


def cut_pits(terrain: Terrain, pits: np.ndarray) -> Terrain:
    """Return `terrain`, whose ground must be the plane z = 0, with pits cut into that ground.

    Args:
        pits: (n, 6) the centre's x and y, length, width, yaw in rad, and depth, in m.
    """
    # The cover's frame is the yaw that most pits share, so that they need no filling.
    yaws_rad = pits[:, 4]
    is_parallel = np.abs(np.sin(2 * (yaws_rad[:, None] - yaws_rad))) < 1e-9
    reference = is_parallel.sum(axis=1).argmax()
    cos, sin = np.cos(yaws_rad[reference]), np.sin(yaws_rad[reference])
    corners = compute_corners(pits)
    local = (corners @ [[cos, -sin], [sin, cos]]).round(9)
    bounds = np.stack([local.min(axis=1), local.max(axis=1)], axis=-1).reshape(-1, 4)
    cover = orient_boxes(_cover_floor(np.column_stack([bounds, -pits[:, 5]])), yaws_rad[reference])
    parts = [terrain.oriented_boxes, cover]
    for index in np.flatnonzero(~is_parallel[reference]):
        parts.append(_fill_corners(pits[index], yaws_rad[index] - yaws_rad[reference]))
        surroundings = [corners[index], *compute_corners(parts[-1])]
        for other in np.delete(np.arange(len(pits)), index):
            if any(are_overlapping(part, corners[other]) for part in surroundings):
                raise UserError(
                    f"pit {index + 1} and pit {other + 1} are too close to be simulated, since pit "
                    f"{index + 1} is turned against pit {reference + 1}. Move them apart, or "
                    "make the yaws equal."
                )
    return replace(terrain, oriented_boxes=np.concatenate(parts), floor_m=-pits[:, 5].max())
