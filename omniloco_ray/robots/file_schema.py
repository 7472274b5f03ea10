"""The keys of a robot file."""

from typing import Annotated

from pydantic import Field

from omniloco_robot.common.camera_model import Mount
from omniloco_robot.common.schema import NonNegative, Positive, PositiveRange, SettingsModel

MAX_MOTORS = 40


class DrivenJoint(SettingsModel):
    """A hinge that the policy controls through a PD loop."""

    kp: Positive
    """In Nm/rad."""
    kd: NonNegative
    """In Nm s/rad."""
    default_rad: float
    """The angle in the standing pose."""
    torque_nm: Positive | None = None
    """The torque limit; by default that of the joint's actuators."""
    speed_rad_s: Positive | None = None
    """The speed at which the motor has no torque left; by default there is none."""
    mirror: str | None = None
    """The corresponding joint of the other side; by default found from the geometry."""


class RobotFile(SettingsModel):
    """An MJCF model, the parts that make it a biped, and overrides of derived values."""

    mjcf: str
    """Relative to the robot file."""
    base: str
    feet: tuple[str, str]
    """Left and right."""
    joints: dict[str, DrivenJoint] = Field(min_length=2, max_length=MAX_MOTORS)
    """In the order of the action."""
    name: Annotated[str, Field(min_length=1, max_length=100)] | None = None
    """By default the file's stem."""
    welded: dict[str, float] = Field({})
    """Positions, in rad or m, of joints that are not driven. The others are welded at 0."""
    standing_height_m: Positive | None = None
    height_m: PositiveRange | None = None
    min_headroom_m: Positive | None = None
    fall_bodies: tuple[str, ...] | None = None
    terrain_scale: Annotated[float, Field(ge=0.05, le=2)] | None = None
    cameras: Annotated[dict[str, Mount], Field(min_length=1, max_length=8)] | None = None
