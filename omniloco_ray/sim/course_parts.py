"""The parts that a course is built from. `yaw_deg` turns a part anticlockwise; 0 is +x."""

from pathlib import Path
from typing import Annotated, Literal, Self

import numpy as np
from PIL.PngImagePlugin import PngImageFile
from pydantic import Field, model_validator

from omniloco_ray.sim.route import Point
from omniloco_ray.sim.terrain import (
    MAX_BOXES,
    HeightField,
    Terrain,
    find_field_shape_fault,
    orient_boxes,
)
from omniloco_robot.common.schema import (
    NonNegative,
    Positive,
    SettingsModel,
    UserError,
    expand_user_path,
)

Size = tuple[Positive, Positive]
_MAX_RAMP_SLOPE = 1.0
# Pillow reports a file that is no valid PNG as a `SyntaxError`.
_READ_ERRORS = OSError, SyntaxError, ValueError, TypeError


def _build_terrain(boxes: np.ndarray, yaw_deg: float, pivot_m: Point) -> Terrain:
    """Return (n, 5) boxes turned about `pivot_m`."""
    if not yaw_deg:
        return Terrain(boxes)
    centred = boxes - [*np.repeat(pivot_m, 2), 0]
    return Terrain(oriented_boxes=orient_boxes(centred, np.radians(yaw_deg), pivot_m))


class Box(SettingsModel):
    """A block that stands on the ground."""

    centre_m: Point
    size_m: Size
    height_m: Positive
    yaw_deg: float = 0.0
    """About the centre."""

    def build_terrain(self) -> Terrain:
        """Return the part alone."""
        (x, y), (length, width) = self.centre_m, self.size_m
        row = x - length / 2, x + length / 2, y - width / 2, y + width / 2, self.height_m
        return _build_terrain(np.array([row]), self.yaw_deg, self.centre_m)


class Staircase(SettingsModel):
    """A flight up to a landing, and by default the same flight down."""

    start_m: Point
    """The middle of the first riser."""
    steps: Annotated[int, Field(ge=1, le=MAX_BOXES)]
    rise_m: Positive
    tread_m: Positive
    direction: Literal["+x", "-x", "+y", "-y"] = "+x"
    yaw_deg: float = 0.0
    """About the start; it adds to `direction`."""
    width_m: Positive = 2.0
    landing_m: Positive = 1.5
    """Length of the top step."""
    descends: bool = True
    """Whether the same stairs lead down again after the landing."""
    base_m: NonNegative = 0.0
    """Height of the ground that the staircase stands on."""

    def build_boxes(self) -> np.ndarray:
        """Return the (n, 5) treads in order, before `yaw_deg` turns them."""
        ascent = np.arange(1, self.steps)
        levels = np.concatenate([ascent, [self.steps], ascent[::-1] if self.descends else []])
        lengths = np.where(levels == self.steps, self.landing_m, self.tread_m)
        axis = "xy".index(self.direction[1])
        edges = self.start_m[axis] + int(f"{self.direction[0]}1") * np.cumsum([0, *lengths])
        rows = np.empty((len(levels), 5))
        rows[:, 2 * axis : 2 * axis + 2] = np.sort([edges[:-1], edges[1:]], axis=0).T
        middle = self.start_m[1 - axis]
        rows[:, 2 - 2 * axis : 4 - 2 * axis] = middle - self.width_m / 2, middle + self.width_m / 2
        rows[:, 4] = self.base_m + levels * self.rise_m
        return rows

    def build_terrain(self) -> Terrain:
        """Return the part alone."""
        return _build_terrain(self.build_boxes(), self.yaw_deg, self.start_m)


class Ramp(SettingsModel):
    """A wedge that rises along its yaw. A ramp down is one that is turned by 180 degrees."""

    start_m: Point
    """The middle of the low edge."""
    length_m: Positive
    """Measured horizontally."""
    rise_m: Positive
    width_m: Positive = 2.0
    yaw_deg: float = 0.0
    """About the start."""
    base_m: NonNegative = 0.0
    """Height of the low edge."""

    @model_validator(mode="after")
    def _check_slope(self) -> Self:
        if self.rise_m > _MAX_RAMP_SLOPE * self.length_m:
            raise ValueError(
                f"rise_m = {self.rise_m} over length_m = {self.length_m} is steeper than the limit "
                "of 45 degrees. Use a box or a staircase"
            )
        return self

    def build_terrain(self) -> Terrain:
        """Return the part alone."""
        row = 0, self.length_m, -self.width_m / 2, self.width_m / 2, self.base_m
        wedge = orient_boxes(np.array([row]), np.radians(self.yaw_deg), self.start_m)
        wedge[:, -1] += self.rise_m
        return Terrain(oriented_boxes=wedge)


class Pit(SettingsModel):
    """A rectangular hole in the ground. Other parts that reach into it fill it."""

    centre_m: Point
    size_m: Size
    depth_m: Annotated[float, Field(gt=0, le=100)]
    yaw_deg: float = 0.0
    """About the centre."""

    def build_row(self) -> tuple[float, ...]:
        """Return the row that `pits.cut_pits` takes."""
        return *self.centre_m, *self.size_m, np.radians(self.yaw_deg), self.depth_m


def _check_sample_counts(shape: tuple[int, ...]) -> None:
    if fault := find_field_shape_fault(shape):
        raise ValueError(fault)


def _read_png(path: Path) -> np.ndarray:
    # `Image.open` would apply a size limit of its own first, with another message.
    with PngImageFile(path) as image:
        _check_sample_counts(image.size[::-1])
        if image.mode in ("1", "L", "I", "I;16"):
            return np.array(image, float)
        # Pillow would drop the low byte of each sample.
        if ";16" in str(image.tile[0].args):
            raise ValueError("it has several 16-bit channels; save it as greyscale without alpha")
        # Image editors also save grey pictures with a palette, with alpha, or as RGB.
        channels = np.array(image.convert("RGBA"))
    if np.ptp(channels[..., :3], axis=-1).any():
        raise ValueError("it has colours; save it as greyscale")
    if not channels[..., 3].all():
        raise ValueError("it has transparent pixels, which have no height; fill them")
    return channels[..., 0].astype(float)


def _read_samples(path: Path) -> np.ndarray:
    """Check the size before reading the samples, so that a huge file is refused at once."""
    if path.suffix.lower() != ".npy":
        return _read_png(path)
    samples = np.lib.format.open_memmap(path, "r")
    _check_sample_counts(samples.shape)
    return np.asarray(samples).astype(float, casting="same_kind")


class HeightFieldFile(SettingsModel):
    """A picture of the ground from above, with +x to the right and +y at the top."""

    file: str
    """A greyscale PNG or a 2-D .npy array, relative to the course file."""
    centre_m: Point
    size_m: Size
    height_m: Positive
    """Height of the largest sample. The smallest is at 0."""

    def read_height_field(self, directory: Path) -> HeightField:
        """Return the field, whose `file` is relative to `directory`."""
        path = directory / expand_user_path(self.file)
        try:
            samples = _read_samples(path)
        except _READ_ERRORS as error:
            cause = getattr(error, "strerror", None) or error
            raise UserError(f"cannot use {path} as a height field: {cause}.") from error
        if not np.isfinite(samples).all():
            raise UserError(f"{path} has samples that are not finite.")
        if not np.ptp(samples):
            raise UserError(f"All samples of {path} are equal. Use a [[box]] for level ground.")
        heights_m = self.height_m * (samples[::-1] - samples.min()) / np.ptp(samples)
        return HeightField(heights_m.astype(np.float32), self.centre_m, self.size_m)
