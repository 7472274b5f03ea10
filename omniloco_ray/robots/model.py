"""A biped's links, collision shapes and motors: the one description that both simulators use."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from omniloco_robot.common.camera_model import CameraSettings, Mount
from omniloco_robot.common.commands import CommandRanges

Vector = tuple[float, float, float]
CASSIE_MIN_HEADROOM_M = 0.4


@dataclass(frozen=True)
class Link:
    """A rigid body and the joint to its parent. A hinge turns about the link's z axis."""

    name: str
    parent: str
    position_m: Vector
    """Of the joint, in the parent's frame."""
    mass_kg: float
    centre_m: Vector
    inertia_kg_m2: tuple[float, ...]
    """xx, yy, zz, xy, xz, yz about the centre of mass."""
    axes: tuple[Vector, Vector] = ((1, 0, 0), (0, 1, 0))
    """The link's x and y axes in the parent's frame at zero angle."""
    joint_type: Literal["free", "hinge", "ball", "fixed"] = "hinge"
    standing_rad: float = 0.0
    range_deg: tuple[float, float] | None = None
    damping_nm_s: float = 0.0
    armature_kg_m2: float = 0.0
    stiffness_nm: float = 0.0
    friction_nm: float = 0.0
    """Dry friction in the joint."""
    host: str | None = None
    """The fast simulator welds this link to the link `host`, in the standing pose."""
    coupled_joint: str | None = None
    """A joint that turns with this welded link, and so takes its damping and rotary inertia."""
    mirror_link: str | None = None
    """The corresponding link of the other leg."""
    mirror_sign: float = 1.0
    """Factor from the angle of `mirror_link` to this joint's angle in the mirrored pose."""

    def compute_rotation(self, angle_rad: float) -> np.ndarray:
        """Return the (3, 3) link-to-parent rotation at a joint angle."""
        x_axis = np.array(self.axes[0]) / np.linalg.norm(self.axes[0])
        z_axis = np.cross(x_axis, self.axes[1])
        z_axis /= np.linalg.norm(z_axis)
        x_axis = np.cos(angle_rad) * x_axis + np.sin(angle_rad) * np.cross(z_axis, x_axis)
        return np.column_stack([x_axis, np.cross(z_axis, x_axis), z_axis])

    @property
    def inertia_matrix(self) -> np.ndarray:
        """(3, 3) about the centre of mass, in kg m^2."""
        xx, yy, zz, xy, xz, yz = self.inertia_kg_m2
        return np.array([[xx, xy, xz], [xy, yy, yz], [xz, yz, zz]])


class ContactClass(IntEnum):
    """How a capsule's contact with the terrain is reported."""

    FOOT = 0
    CONROD = 1
    BODY = 2
    """Terminates the episode."""


@dataclass(frozen=True)
class Shape:
    """A MuJoCo geom in its link's frame."""

    geom_type: Literal["box", "cylinder", "ellipsoid", "mesh"]
    position_m: Vector
    quaternion: tuple[float, float, float, float]
    size_m: Vector
    """MuJoCo's `size`."""
    vertices_m: tuple[Vector, ...] = ()
    """Of a mesh's convex hull."""


@dataclass(frozen=True)
class Capsule:
    """A collision shape in its link's frame. Equal end points make a sphere."""

    link: str
    start_m: Vector
    end_m: Vector
    radius_m: float
    contact_class: ContactClass = ContactClass.CONROD
    side: int = 0
    """0 for the left leg and the trunk, 1 for the right leg."""
    collides_with_other_leg: bool = False
    occludes_cameras: bool = True
    shape: Shape | None = None
    """The geom that this capsule approximates, and that the reference simulator uses instead."""


@dataclass(frozen=True)
class Motor:
    """A PD-controlled joint. All values are on the joint side of the gearbox."""

    joint: str
    kp_nm_per_rad: float
    kd_nm_s_per_rad: float
    peak_torque_nm: float
    drive_limit_nm: float
    no_load_speed_rad_s: float
    soft_limits_rad: tuple[float, float]


@dataclass(frozen=True)
class Foot:
    """The parts that gait measurements and hit sensors of one leg refer to."""

    sole: Capsule
    """Runs from toe to heel. It collides only if it is among the robot's `capsules`."""
    toe_sensor: Capsule
    """A contact inside this sphere, on the sole's link, is a toe hit."""
    rear: Capsule
    """The capsule behind the foot that is first to hit a riser."""
    roll_factors: tuple[tuple[str, float], ...]
    """Joints, and the foot's roll relative to the base for each radian of them."""
    roll_offset_rad: float = 0.0
    """That roll when those joints are at 0."""

    @property
    def link(self) -> str:
        """The link that carries the sole and the toe sensor."""
        return self.sole.link


@dataclass(frozen=True)
class LoopClosure:
    """A ball joint between the tip of a rod and another link."""

    rod: str
    length_m: float
    """The tip is on the rod's x axis."""
    link: str
    anchor_m: Vector


class MirrorMap(NamedTuple):
    """The mirrored value of a vector `x` is `sign * x[source]`."""

    source: np.ndarray
    sign: np.ndarray


Frame = tuple[np.ndarray, np.ndarray]
"""A (3,) origin in m and a (3, 3) rotation."""


def compute_standing_frames(
    links: Iterable[Link], angles_rad: Mapping[str, float] | None = None
) -> dict[str, Frame]:
    """Return each link's frame relative to the base. Parents come first.

    The pose is the standing one, except for the joints in `angles_rad`.
    """
    base, *children = links
    frames = {base.name: (np.zeros(3), np.eye(3))}
    for link in children:
        origin, rotation = frames[link.parent]
        angle_rad = (angles_rad or {}).get(link.name, link.standing_rad)
        frames[link.name] = (
            origin + rotation @ link.position_m,
            rotation @ link.compute_rotation(angle_rad),
        )
    return frames


@dataclass(frozen=True)
class RobotModel:
    """A biped. Kernels are compiled for each distinct value.

    An observation is the tilt quaternion (4), the gyro (3), the motors' angles and speeds, the
    passive joints' angles and speeds, and the command (4).
    """

    name: str
    links: tuple[Link, ...]
    """In depth-first order. The first is the floating base, at its standing height."""
    capsules: tuple[Capsule, ...]
    motors: tuple[Motor, ...]
    """In the order of the action."""
    feet: tuple[Foot, Foot]
    """Left and right."""
    observation_centre: tuple[float, ...]
    """With `observation_std`, the policy's fixed input normalisation."""
    observation_std: tuple[float, ...]
    typical_height_m: float
    """Of the base while walking. The critic's inputs are centred on it."""
    passive_joints: tuple[str, ...] = ()
    """Joints with an encoder but no motor."""
    loop_closures: tuple[LoopClosure, ...] = ()
    hooks: Literal["rigid", "cassie"] = "rigid"
    """Selects the robot-specific kernel functions, in `sim.kernels.<hooks>_hooks`."""
    hook_fields: tuple[tuple[str, int], ...] = ()
    """Name and length of each per-episode parameter that the hooks add to the robot record."""
    height_range_m: tuple[float, float] = CommandRanges().height_m
    """Of the height command. This and the next three adapt the presets, which are Cassie's."""
    min_headroom_m: float = CASSIE_MIN_HEADROOM_M
    """A base that is lower over the terrain has fallen."""
    terrain_scale: float = 1.0
    """Factor on the sizes of the obstacles in training."""
    camera_mounts: tuple[tuple[str, Mount], ...] = tuple(CameraSettings().mounts.items())

    @property
    def standing_height_m(self) -> float:
        """The base's height at the start of an episode."""
        return float(self.links[0].position_m[2])

    @property
    def mass_kg(self) -> float:
        """The total of the links."""
        return sum(link.mass_kg for link in self.links)

    @cached_property
    def links_by_name(self) -> dict[str, Link]:
        """The links, in order."""
        return {link.name: link for link in self.links}

    @property
    def action_size(self) -> int:
        """The number of motors."""
        return len(self.motors)

    @property
    def observation_size(self) -> int:
        """The length of a proprioceptive observation."""
        return 11 + 2 * (len(self.motors) + len(self.passive_joints))

    @property
    def command_slice(self) -> slice:
        """The command's columns in an observation."""
        return slice(self.observation_size - 4, self.observation_size)

    def _compute_joint_mirror(self, joints: list[str]) -> MirrorMap:
        links = [self.links_by_name[name] for name in joints]
        source = [joints.index(link.mirror_link or link.name) for link in links]
        return MirrorMap(np.array(source, int), np.array([link.mirror_sign for link in links]))

    @cached_property
    def action_mirror(self) -> MirrorMap:
        """Reflection of an action about the sagittal plane."""
        return self._compute_joint_mirror([motor.joint for motor in self.motors])

    @cached_property
    def observation_mirror(self) -> MirrorMap:
        """Reflection of an observation about the sagittal plane."""
        imu = MirrorMap(np.arange(7), np.array([1.0, -1, 1, -1, -1, 1, -1]))
        command = MirrorMap(np.arange(4), np.array([1.0, -1, -1, 1]))
        passive = self._compute_joint_mirror(list(self.passive_joints))
        parts = imu, self.action_mirror, self.action_mirror, passive, passive, command
        offsets = np.cumsum([0, *(len(part.source) for part in parts[:-1])])
        sources = [offset + part.source for offset, part in zip(offsets, parts, strict=True)]
        return MirrorMap(np.concatenate(sources), np.concatenate([part.sign for part in parts]))
