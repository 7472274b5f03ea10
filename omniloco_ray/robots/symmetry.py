"""Pair each driven joint with its mirror image."""

from dataclasses import replace

import numpy as np

from omniloco_ray.robots.file_schema import DrivenJoint
from omniloco_ray.robots.model import Link, compute_standing_frames
from omniloco_robot.common.schema import UserError

_POSITION_TOLERANCE_M = 0.02
_MIN_AXIS_COSINE = 0.98
_ANGLE_TOLERANCE_RAD = 1e-3
_REFLECTION = np.array([1, -1, 1])


def _check_pair(name: str, partner: str, sign: float, joints: dict[str, DrivenJoint]) -> None:
    joint, other = joints[name], joints[partner]
    if abs(joint.default_rad - sign * other.default_rad) > _ANGLE_TOLERANCE_RAD:
        expected_rad = 0 if name == partner else sign * joint.default_rad + 0
        raise UserError(
            f"joints: the standing pose is not symmetric: '{name}' has default_rad = "
            f"{joint.default_rad:g}, so '{partner}' needs {expected_rad:g}, "
            f"not {other.default_rad:g}."
        )
    for key in ("kp", "kd"):
        if getattr(joint, key) != getattr(other, key):
            raise UserError(
                f"joints: '{name}' has {key} = {getattr(joint, key):g}, but its mirror image "
                f"'{partner}' has {getattr(other, key):g}. Give both the same value."
            )


def add_mirror_links(links: list[Link], joints: dict[str, DrivenJoint]) -> list[Link]:
    """Return `links` with their mirror images, which are found with every joint at 0."""
    frames = compute_standing_frames(links, dict.fromkeys(joints, 0.0))
    depths = {links[0].name: 0}
    for link in links[1:]:
        depths[link.name] = depths[link.parent] + (link.name in joints)

    def compute_axis_cosine(name: str, other: str) -> float:
        # A reflection also reverses the sense of rotation.
        return float(-_REFLECTION * frames[name][1][:, 2] @ frames[other][1][:, 2])

    def find_partner(name: str) -> str:
        def measure_offset_m(other: str) -> float:
            offset_m = _REFLECTION * frames[name][0] - frames[other][0]
            return float(np.linalg.norm(offset_m))

        candidates = [
            other
            for other in joints
            if measure_offset_m(other) < _POSITION_TOLERANCE_M
            and abs(compute_axis_cosine(name, other)) > _MIN_AXIS_COSINE
        ]
        if not candidates:
            raise UserError(
                f"joints: '{name}' has no mirror image among the listed joints. List the matching "
                "joint of the other side, or name it with mirror = '...'."
            )
        return min(
            candidates, key=lambda other: (depths[other] != depths[name], measure_offset_m(other))
        )

    named = {name: joint.mirror for name, joint in joints.items() if joint.mirror is not None}
    for name, partner in named.items():
        if partner not in joints:
            raise UserError(f"joints.{name}.mirror: '{partner}' is not listed under [joints].")
    named = {partner: name for name, partner in named.items()} | named
    partners = {name: named.get(name) or find_partner(name) for name in joints}
    mirrored = {link.name: link for link in links}
    for name, partner in partners.items():
        if partners[partner] != name:
            raise UserError(
                f"joints: the mirror image of '{name}' is '{partner}', but that of '{partner}' is "
                f"'{partners[partner]}'. Name each pair with mirror = '...'."
            )
        sign = 1.0 if compute_axis_cosine(name, partner) > 0 else -1.0
        _check_pair(name, partner, sign, joints)
        mirrored[name] = replace(mirrored[name], mirror_link=partner, mirror_sign=sign)
    return list(mirrored.values())
