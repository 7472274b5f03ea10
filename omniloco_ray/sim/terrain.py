"""The description of one terrain."""

from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property

import numpy as np

from omniloco_ray.sim.kernels.records import HEIGHT_FIELD_MAX_SLOPE, MAX_HEIGHT_FIELDS, MAX_WAVES
from omniloco_robot.common.schema import UserError

MAX_BOXES = 4096
MAX_HEIGHT_FIELD_SIDE = 2048
HALF_SIDE_M = 15.0
"""Of the square map that the built-in terrains cover."""
EXTENDED_HALF_SIDE_M = 100_000.0
"""More than a day's walk at 1 m/s."""
# Contacts with a height field use its tangent plane, which represents no taller step than this.
_HEIGHT_FIELD_MAX_STEP_M = 0.05


class Objective(IntEnum):
    """What an episode must achieve, besides not falling, to raise its curriculum level."""

    CROSSING = 0
    """Progress, and a change of level if the terrain has boxes."""
    PROGRESS = 1
    SURVIVAL = 2
    """Nothing more: the obstacles cannot be passed."""


def find_field_shape_fault(shape: tuple[int, ...]) -> str | None:
    """Return why samples of `shape` cannot be a height field, or None."""
    if len(shape) != 2 or not all(2 <= count <= MAX_HEIGHT_FIELD_SIDE for count in shape):
        return f"its shape is {shape}; expected 2 to {MAX_HEIGHT_FIELD_SIDE} rows and columns"
    return None


@dataclass(frozen=True, eq=False)
class HeightField:
    """A grid of heights, joined by triangles. From its border it slopes down to 0 at 45 degrees."""

    heights_m: np.ndarray
    """(rows, columns), not negative. Columns run along +x and rows along +y."""
    centre_m: tuple[float, float]
    size_m: tuple[float, float]
    """From the first sample to the last, along x and y."""

    @property
    def cell_m(self) -> np.ndarray:
        """(2,) spacing of the samples along x and y."""
        return np.divide(self.size_m, np.subtract(self.heights_m.shape[::-1], 1))

    @cached_property
    def fault(self) -> str | None:
        """Why the field cannot be simulated, or None."""
        heights_m = self.heights_m
        if not isinstance(heights_m, np.ndarray):
            return f"heights_m is a {type(heights_m).__name__}; expected a numpy array"
        if shape_fault := find_field_shape_fault(heights_m.shape):
            return shape_fault
        if not (np.isfinite([*self.centre_m, *self.size_m]).all() and min(self.size_m) > 0):
            return f"centre_m is {self.centre_m} and size_m {self.size_m}; expected a positive size"
        if not (np.isfinite(heights_m).all() and heights_m.min() >= 0):
            return "its heights must be finite and not negative"
        for profiles, cell_m in zip((heights_m, heights_m.T), self.cell_m, strict=True):
            for stride in 2 ** np.arange((profiles.shape[1] - 1).bit_length()):
                rise_m = np.abs(profiles[:, stride:] - profiles[:, :-stride]).max()
                if rise_m > _HEIGHT_FIELD_MAX_STEP_M + HEIGHT_FIELD_MAX_SLOPE * stride * cell_m:
                    return (
                        f"it rises by {rise_m:.2f} m within {stride * cell_m:.3f} m; the limit is "
                        f"45 degrees plus {_HEIGHT_FIELD_MAX_STEP_M} m. Build steps from boxes"
                    )
        return None


@dataclass(frozen=True)
class Terrain:
    """A surface at the highest of the ground, the height fields and the boxes' tops."""

    boxes: np.ndarray = field(default_factory=lambda: np.zeros((0, 5)))
    """(n, 5): x_min, x_max, y_min, y_max and top, in m. Boxes have no underside."""
    waves: np.ndarray = field(default_factory=lambda: np.zeros((0, 4)))
    """(at most 4, 4): a in m, kx and ky in rad/m, and p in rad, of a sin(kx x + ky y + p)."""
    velocity_m_s: tuple[float, float] | None = None
    """Forward and leftward. If given, the robot is sent along the x axis at this all episode."""
    oriented_boxes: np.ndarray = field(default_factory=lambda: np.zeros((0, 7)))
    """(n, 7): the centre's x and y, length, width, yaw in rad, and the top at the back and at the
    front, in m. The length runs along the yaw, and unequal tops make a ramp."""
    height_fields: tuple[HeightField, ...] = ()
    floor_m: float = 0.0
    """Height of the ground, to which the waves add. `pits.cut_pits` lowers it."""
    aim_error_rad: float = 0.3
    """Largest error in the starting heading of a robot that is sent along the x axis."""
    objective: Objective = Objective.CROSSING
    extendable: bool = False
    """Whether `extend_borders` applies in episodes that are long enough to leave the map."""

    def compute_wave_heights(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Return the sum of the waves in m, at points of any shape."""
        amplitude, x_rate, y_rate, phase = self.waves.T
        return np.sin(x[..., None] * x_rate + y[..., None] * y_rate + phase) @ amplitude


def compute_corners(oriented_boxes: np.ndarray) -> np.ndarray:
    """Return the (n, 4, 2) footprints' corners, anticlockwise from the back right, in m."""
    centres, sizes, yaws = oriented_boxes[:, :2], oriented_boxes[:, 2:4], oriented_boxes[:, 4]
    offsets = sizes[:, None] / 2 * [[-1, -1], [1, -1], [1, 1], [-1, 1]]
    rotations = np.array([[np.cos(yaws), np.sin(yaws)], [-np.sin(yaws), np.cos(yaws)]])
    return centres[:, None] + offsets @ rotations.transpose(2, 0, 1)


def orient_boxes(
    boxes: np.ndarray, yaw_rad: float, origin_m: tuple[float, float] = (0, 0)
) -> np.ndarray:
    """Return (n, 5) boxes as (n, 7) oriented ones, turned by `yaw_rad` and moved to `origin_m`."""
    low, high, tops = boxes[:, 0:4:2], boxes[:, 1:4:2], boxes[:, 4]
    cos, sin = np.cos(yaw_rad), np.sin(yaw_rad)
    centres = (low + high) / 2 @ [[cos, sin], [-sin, cos]] + origin_m
    return np.column_stack([centres, high - low, np.full(len(boxes), yaw_rad), tops, tops])


def extend_borders(terrain: Terrain) -> Terrain:
    """Extend outward every box side on the map's border, so that the border is not a drop.

    An oriented box is widened if it leads along the x axis and is exactly as wide as the map.
    """
    boxes = terrain.boxes.astype(float)
    sides = boxes[:, :4]
    on_border = sides == HALF_SIDE_M * np.array([-1, 1, -1, 1])
    sides[on_border] = np.copysign(EXTENDED_HALF_SIDE_M, sides[on_border])
    oriented = terrain.oriented_boxes.astype(float)
    corner_distances_m = np.abs(compute_corners(oriented)[..., 1])
    spans_map = np.isclose(corner_distances_m, HALF_SIDE_M).all(axis=1)
    oriented[spans_map & (oriented[:, 3] == 2 * HALF_SIDE_M), 3] = 2 * EXTENDED_HALF_SIDE_M
    return replace(terrain, boxes=boxes, oriented_boxes=oriented)


def _check_rows(name: str, part: str, rows: np.ndarray, is_invalid: np.ndarray, rule: str) -> None:
    if is_invalid.any():
        index = is_invalid.any(axis=1).argmax()
        raise UserError(
            f"Terrain '{name}': {part}[{index}] is {rows[index].tolist()}; expected {rule}."
        )


def check_terrain(terrain: Terrain, name: str) -> None:
    """Refuse what the kernels, which check nothing, would misread."""
    if not isinstance(terrain, Terrain):
        raise UserError(f"The terrain '{name}' must return an omniloco_ray.sim.terrain.Terrain.")
    for part, rows, column_count, max_rows in (
        ("boxes", terrain.boxes, 5, MAX_BOXES),
        ("oriented_boxes", terrain.oriented_boxes, 7, MAX_BOXES),
        ("waves", terrain.waves, 4, MAX_WAVES),
    ):
        shape = np.shape(rows)
        if shape[1:] != (column_count,) or shape[0] > max_rows or not np.isfinite(rows).all():
            raise UserError(
                f"The terrain '{name}' must give its {part} as at most {max_rows} rows of "
                f"{column_count} finite numbers, but they have the shape {shape}."
            )
    boxes, oriented = np.asarray(terrain.boxes), np.asarray(terrain.oriented_boxes)
    is_reversed = boxes[:, 0:4:2] >= boxes[:, 1:4:2]
    _check_rows(name, "boxes", boxes, is_reversed, "x_min < x_max and y_min < y_max")
    _check_rows(name, "oriented_boxes", oriented, oriented[:, 2:4] <= 0, "a positive size")
    if not np.isfinite(terrain.floor_m):
        raise UserError(
            f"Terrain '{name}': floor_m is {terrain.floor_m}; expected a finite height."
        )
    if len(terrain.height_fields) > MAX_HEIGHT_FIELDS:
        raise UserError(
            f"Terrain '{name}' has {len(terrain.height_fields)} height fields; "
            f"the limit is {MAX_HEIGHT_FIELDS}."
        )
    for index, height_field in enumerate(terrain.height_fields, 1):
        is_field = isinstance(height_field, HeightField)
        if fault := height_field.fault if is_field else "expected a HeightField":
            raise UserError(f"Terrain '{name}', height field {index}: {fault}.")
