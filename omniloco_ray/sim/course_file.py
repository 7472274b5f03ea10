"""A course: parts and a route, usually from a user's TOML file."""

import hashlib
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field

from omniloco_ray.sim.course_parts import Box, HeightFieldFile, Pit, Ramp, Staircase
from omniloco_ray.sim.kernels.records import HEIGHT_FIELD_MAX_SLOPE, MAX_HEIGHT_FIELDS
from omniloco_ray.sim.pits import are_overlapping, cut_pits
from omniloco_ray.sim.route import Route
from omniloco_ray.sim.terrain import (
    MAX_BOXES,
    HeightField,
    Terrain,
    check_terrain,
    compute_corners,
    orient_boxes,
)
from omniloco_ray.sim.terrain_batch import compute_terrain_heights
from omniloco_robot.common.schema import (
    SettingsModel,
    UserError,
    prefix_errors,
    read_toml,
    validate_model,
)

_MAX_PITS = 32
# Without a route, the goal is this far past the last part.
_RUN_OUT_M = 1.0
# A larger jump in height is a wall. The standing robot needs this radius free of smaller ones too.
_WALL_M, _START_RADIUS_M, _START_STEP_M = 0.8, 0.3, 0.3
_SAMPLE_SPACING_M = 0.02
_BLOCKED_START_MESSAGE = (
    "route: the robot starts at the origin, which is inside a wall or within "
    f"{_START_RADIUS_M} m of an edge over {_START_STEP_M} m high. Move the parts."
)


class Course(NamedTuple):
    """A terrain, and the route through it."""

    terrain: Terrain
    route: Route


def _get_field_footprint(field: HeightField) -> tuple[float, ...]:
    """Return the centre, size and yaw of the field, with the slopes around its border."""
    heights_m = field.heights_m
    border_m = max(heights_m[[0, -1]].max(), heights_m[:, [0, -1]].max())
    return *field.centre_m, *np.add(field.size_m, 2 * border_m / HEIGHT_FIELD_MAX_SLOPE), 0.0


def check_start_area(terrain: Terrain) -> None:
    """Raise `UserError` if the robot would start across a high edge."""
    offsets_m = np.linspace(-_START_RADIUS_M, _START_RADIUS_M, 31)
    around_m = compute_terrain_heights(terrain, offsets_m, offsets_m[:, None])
    if max(np.abs(np.diff(around_m, axis=axis)).max() for axis in (0, 1)) > _START_STEP_M:
        raise UserError(_BLOCKED_START_MESSAGE)


def _check_start(terrain: Terrain, route: Route) -> None:
    points_m = route.get_points_m()
    if len(points_m) < 2:
        raise UserError("route: every waypoint is at the origin, where the robot starts.")
    check_start_area(terrain)
    fractions = np.linspace(0, 1, 2 + int(np.linalg.norm(points_m[1]) / _SAMPLE_SPACING_M))
    profile_m = compute_terrain_heights(terrain, *np.outer(points_m[1], fractions))
    jumps_m = np.diff(profile_m)
    jumps_m = jumps_m[np.abs(jumps_m) > _SAMPLE_SPACING_M * 2]
    if profile_m[0] > _WALL_M and len(jumps_m) and jumps_m[0] < -_WALL_M:
        raise UserError(_BLOCKED_START_MESSAGE)
    if profile_m[-1] > _WALL_M and len(jumps_m) and jumps_m[-1] > _WALL_M:
        raise UserError(
            f"route: the first waypoint, {points_m[1].tolist()}, is inside a wall of "
            f"{jumps_m[-1]:.2f} m. Move the waypoint."
        )


class CourseSpec(SettingsModel):
    """The tables of a course file."""

    box: tuple[Box, ...] = ()
    staircase: tuple[Staircase, ...] = ()
    ramp: tuple[Ramp, ...] = ()
    pit: Annotated[tuple[Pit, ...], Field(max_length=_MAX_PITS)] = ()
    heightfield: Annotated[tuple[HeightFieldFile, ...], Field(max_length=MAX_HEIGHT_FIELDS)] = ()
    route: Route | None = None

    def _check_size(self) -> None:
        treads = sum((1 + part.descends) * (part.steps - 1) + 1 for part in self.staircase)
        box_count = len(self.box) + len(self.ramp) + treads
        if box_count > MAX_BOXES or not (box_count or self.pit or self.heightfield or self.route):
            raise UserError(
                f"the course makes {box_count} boxes. It needs at least one [[box]], "
                "[[staircase]], [[ramp]], [[pit]], [[heightfield]] or [route], "
                f"and at most {MAX_BOXES} boxes."
            )

    def build_course(self, directory: Path = Path()) -> Course:
        """Return the course. Height field files are relative to `directory`."""
        self._check_size()
        solids: list[Box | Staircase | Ramp] = [*self.box, *self.staircase, *self.ramp]
        parts = [Terrain(), *(solid.build_terrain() for solid in solids)]
        terrain = Terrain(
            boxes=np.concatenate([part.boxes for part in parts]),
            oriented_boxes=np.concatenate([part.oriented_boxes for part in parts]),
            height_fields=tuple(part.read_height_field(directory) for part in self.heightfield),
        )
        pits = np.reshape([pit.build_row() for pit in self.pit], (-1, 6))
        fields = np.reshape([_get_field_footprint(f) for f in terrain.height_fields], (-1, 5))
        footprints = orient_boxes(terrain.boxes, 0), terrain.oriented_boxes, pits, fields
        end_m = max(compute_corners(rows)[..., 0].max(initial=0) for rows in footprints)
        for field_index, field_corners in enumerate(compute_corners(fields), 1):
            for pit_index, pit_corners in enumerate(compute_corners(pits), 1):
                if are_overlapping(field_corners, pit_corners):
                    raise UserError(
                        f"heightfield {field_index} reaches into pit {pit_index}, which cannot be "
                        "simulated. Move them apart."
                    )
        if self.pit:
            terrain = cut_pits(terrain, pits)
        check_terrain(terrain, "course")
        if self.route:
            _check_start(terrain, self.route)
        default_route = Route(waypoints_m=((min(end_m + _RUN_OUT_M, 1000), 0),))
        return Course(terrain, self.route or default_route)


def read_course(path: Path) -> Course:
    """Return the course in a TOML file, or raise `UserError` if it cannot be simulated."""
    spec = validate_model(CourseSpec, read_toml(path), str(path))
    with prefix_errors(str(path)):
        return spec.build_course(path.parent)


def hash_geometry(terrain: Terrain) -> str:
    """Return a SHA-256 digest that changes whenever a course's shapes do."""
    digest = hashlib.sha256(terrain.boxes.tobytes() + terrain.oriented_boxes.tobytes())
    for field in terrain.height_fields:
        digest.update(field.heights_m.tobytes() + repr((field.centre_m, field.size_m)).encode())
    if terrain.floor_m:
        digest.update(repr(float(terrain.floor_m)).encode())
    return digest.hexdigest()
