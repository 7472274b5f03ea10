"""Measure and check a robot's standing pose. Points are in the base's frame, in m."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import least_squares

from omniloco_ray.robots.mjcf import to_vector
from omniloco_ray.robots.mjcf_geoms import build_shape
from omniloco_ray.robots.model import (
    Capsule,
    ContactClass,
    Foot,
    Link,
    Motor,
    compute_standing_frames,
)
from omniloco_robot.common.camera_model import Mount
from omniloco_robot.common.schema import UserError

_GRAVITY_M_S2 = 9.81
# A part of a foot that is this near to the ground supports the robot.
_SOLE_TOLERANCE_M = 0.01
# A contact whose normal is within 45 degrees of the foot's length is a toe hit.
_TOE_COSINE = 0.7
_TOE_REGION_M = 0.05
_CAMERA_YAWS_DEG = {"front": 0, "back": 180, "left": 90, "right": -90}
_CAMERA_CLEARANCE_M = 0.04
# How far to each side of a camera, and below it, a part would block its view.
_CAMERA_SPAN_M = 0.12
_REMEDY = "Change the joints' default_rad."


class Stance:
    """The links and capsules of a robot that stands on level ground."""

    def __init__(self, links: Sequence[Link], capsules: Sequence[Capsule]) -> None:
        self._links = {link.name: link for link in links}
        self._capsules, self._frames = capsules, compute_standing_frames(links)
        self._ends_m = np.array(
            [[self._to_base(c.link, point) for point in (c.start_m, c.end_m)] for c in capsules]
        )
        self._radii_m = np.array([capsule.radius_m for capsule in capsules])
        self._bottoms_m = self._ends_m[..., 2] - self._radii_m[:, None]
        self._foot_indices = [self._select(ContactClass.FOOT, side) for side in range(2)]
        self.height_m = -float(min(self._bottoms_m[foot].min() for foot in self._foot_indices))
        """Of the base over the soles."""

    def _select(self, contact_class: ContactClass, side: int) -> list[int]:
        keys = [(capsule.contact_class, capsule.side) for capsule in self._capsules]
        return [index for index, key in enumerate(keys) if key == (contact_class, side)]

    def _to_base(self, link: str, point_m: Sequence[float]) -> np.ndarray:
        origin, rotation = self._frames[link]
        return origin + rotation @ point_m

    def _list_chain(self, name: str) -> list[Link]:
        """Return the links from the base to the link `name`."""
        link = self._links[name]
        return [*self._list_chain(link.parent), link] if link.parent in self._links else [link]

    def _list_leg(self, side: int) -> list[Link]:
        return self._list_chain(self._capsules[self._foot_indices[side][0]].link)

    def _find_support_points(self, side: int) -> np.ndarray:
        """Return the (n, 3) ends of a foot's capsules that are on the ground."""
        foot = self._foot_indices[side]
        return self._ends_m[foot][self._bottoms_m[foot] + self.height_m < _SOLE_TOLERANCE_M]

    def _compute_weight_moment(self, links: Sequence[Link], point_m: np.ndarray) -> np.ndarray:
        """Return the (3,) sum of each link's mass times its offset from `point_m`, in kg m."""
        offsets_m = [self._to_base(link.name, link.centre_m) - point_m for link in links]
        return np.array([link.mass_kg for link in links]) @ offsets_m

    def check_standing(self, motors: Sequence[Motor]) -> None:
        """Raise `UserError` unless the pose is a static equilibrium within the motors' limits."""
        for link in self._links.values():
            low_rad, high_rad = np.radians(link.range_deg or (-np.inf, np.inf))
            if not low_rad - 1e-9 <= link.standing_rad <= high_rad + 1e-9:
                raise UserError(
                    f"joints.{link.name}.default_rad = {link.standing_rad:g} is outside the "
                    f"joint's range, [{low_rad:g}, {high_rad:g}]."
                )
        lowest = self._capsules[self._bottoms_m.min(axis=1).argmin()]
        if self.height_m <= 0 or self._bottoms_m.min() + self.height_m < -_SOLE_TOLERANCE_M:
            part = lowest.link if self.height_m > 0 else next(iter(self._links))
            raise UserError(f"the robot cannot stand: '{part}' is below the feet. {_REMEDY}")
        supports_m = [self._find_support_points(side) for side in range(2)]
        if not all(map(len, supports_m)):
            raise UserError(f"the robot cannot stand: one foot is off the ground. {_REMEDY}")
        links = list(self._links.values())
        mass_kg = sum(link.mass_kg for link in links)
        centre_x_m = self._compute_weight_moment(links, np.zeros(3))[0] / mass_kg
        support_x_m = np.concatenate(supports_m)[:, 0]
        if not support_x_m.min() < centre_x_m < support_x_m.max():
            raise UserError(
                f"the robot cannot stand: its centre of mass is at x = {centre_x_m:.3f} m from the "
                f"base, but its feet touch the ground from x = {support_x_m.min():.3f} to "
                f"{support_x_m.max():.3f} m. Change the joints' default_rad, so that the soles "
                "are level and under the centre of mass."
            )
        reactions_m = [np.array([centre_x_m, points[:, 1].mean(), 0]) for points in supports_m]
        for motor in motors:
            self._check_torque(motor, mass_kg, reactions_m)

    def _check_torque(self, motor: Motor, mass_kg: float, reactions_m: list[np.ndarray]) -> None:
        """Each foot carries half of the weight, on the vertical through its `reactions_m`."""
        joint = self._links[motor.joint]
        origin_m, rotation = self._frames[motor.joint]
        moved = [link for name, link in self._links.items() if joint in self._list_chain(name)]
        moment_kg_m = self._compute_weight_moment(moved, origin_m)
        for side, reaction_m in enumerate(reactions_m):
            if joint in self._list_leg(side):
                moment_kg_m -= mass_kg / 2 * (reaction_m - origin_m)
        torque_nm = abs(np.cross(moment_kg_m, (0, 0, _GRAVITY_M_S2)) @ rotation[:, 2])
        if torque_nm > motor.peak_torque_nm:
            raise UserError(
                f"the robot cannot stand: '{motor.joint}' needs {torque_nm:.1f} Nm, and its limit "
                f"is {motor.peak_torque_nm:g} Nm. Change its torque_nm, or the joints' default_rad."
            )

    def build_foot(self, side: int) -> Foot:
        """Return a foot whose sole is the centre line of its capsules."""
        foot, leg = self._foot_indices[side], self._list_leg(side)
        link = leg[-1].name
        origin_m, rotation = self._frames[link]
        ends_m = self._ends_m[foot]
        low_m, high_m = ends_m.min(axis=(0, 1)), ends_m.max(axis=(0, 1))
        radius_m = float(self._radii_m[foot][ends_m[..., 0].max(axis=1).argmax()])

        def to_link(x_m: float, rise_m: float = 0.0) -> np.ndarray:
            point_m = x_m, (low_m[1] + high_m[1]) / 2, radius_m - self.height_m + rise_m
            return (point_m - origin_m) @ rotation

        toe_m, heel_m = to_vector(to_link(high_m[0])), to_vector(to_link(low_m[0]))
        sole = Capsule(link, toe_m, heel_m, radius_m, ContactClass.FOOT, side)
        # The sphere gives the fast simulator its cone. The box is that region across the foot.
        inset_m = _TOE_COSINE * radius_m
        region = build_shape(
            "box",
            (to_link(high_m[0] + inset_m + _TOE_REGION_M, _TOE_REGION_M - inset_m), rotation.T),
            _TOE_REGION_M + np.array([0, (high_m[1] - low_m[1]) / 2, 0]),
        )
        tip_m = to_vector(to_link(high_m[0] + radius_m))
        sensor_radius_m = radius_m * (2 - 2 * _TOE_COSINE) ** 0.5
        toe_sensor = Capsule(link, tip_m, tip_m, sensor_radius_m, side=side, shape=region)
        limbs = self._select(ContactClass.CONROD, side)
        rear = self._capsules[min(limbs, key=lambda i: self._bottoms_m[i].min())] if limbs else sole
        hinges = [link for link in leg if link.joint_type == "hinge"]
        factors = {link.name: float(self._frames[link.name][1][0, 2]) for link in hinges}
        offset_rad = -sum(factors[link.name] * link.standing_rad for link in hinges)
        return Foot(sole, toe_sensor, rear, tuple(factors.items()), offset_rad)

    def find_lowest_height_m(self, min_height_m: float) -> float:
        """Return how low, down to `min_height_m`, the base gets with the left foot in place."""
        leg = self._list_leg(0)
        hinges = [link for link in leg if link.joint_type == "hinge"]
        names = [link.name for link in hinges]
        bounds_rad = np.radians([link.range_deg or (-360, 360) for link in hinges]).T
        origin_m, rotation = self._frames[leg[-1].name]

        def compute_errors(angles_rad: np.ndarray, drop_m: float) -> np.ndarray:
            frames = compute_standing_frames(leg, dict(zip(names, angles_rad, strict=True)))
            new_origin_m, new_rotation = frames[leg[-1].name]
            return np.append(new_origin_m - origin_m - (0, 0, drop_m), new_rotation - rotation)

        # Starting nearer to the middle of the ranges bends a straight knee in its own direction.
        standing_rad = np.clip([link.standing_rad for link in hinges], *bounds_rad)
        angles_rad = 0.9 * standing_rad + 0.1 * bounds_rad.mean(axis=0)
        lowest_m = self.height_m
        for height_m in np.linspace(self.height_m, min_height_m, 11)[1:]:
            drop_m = self.height_m - height_m
            result = least_squares(compute_errors, angles_rad, bounds=bounds_rad, args=(drop_m,))
            if np.abs(result.fun).max() > 0.003:
                break
            angles_rad, lowest_m = result.x, float(height_m)
        return lowest_m

    def build_camera_mounts(self) -> dict[str, Mount]:
        """Return a camera on each side, level with the base and clear of the parts near it."""
        fractions = np.linspace(0, 1, 20)[:, None, None]
        points_m = (1 - fractions) * self._ends_m[:, 0] + fractions * self._ends_m[:, 1]
        reach_m = self._radii_m + _CAMERA_SPAN_M
        is_level = (-reach_m < points_m[..., 2]) & (points_m[..., 2] < self._radii_m)
        mounts = {}
        for name, yaw_deg in _CAMERA_YAWS_DEG.items():
            direction = 1j ** (yaw_deg // 90)
            local_m = (points_m[..., 0] + 1j * points_m[..., 1]) / direction
            blocks_view = is_level & (np.abs(local_m.imag) < reach_m)
            extent_m = (local_m.real + self._radii_m)[blocks_view].max(initial=0)
            position_m = round(extent_m + _CAMERA_CLEARANCE_M, 2) * direction + 0j
            mounts[name] = Mount(position_m=(position_m.real, position_m.imag, 0), yaw_deg=yaw_deg)
        return mounts
