"""Cassie as a `RobotModel`.

The values are Agility Robotics' and the Oregon State Dynamic Robotics Laboratory's, from
`roadrunner` and `cassie-mujoco-sim`. The left leg is listed and the right is its mirror image.
"""

from dataclasses import replace

import numpy as np

from omniloco_ray.robots.model import (
    Capsule,
    ContactClass,
    Foot,
    Link,
    LoopClosure,
    Motor,
    RobotModel,
    Vector,
    compute_standing_frames,
)
from omniloco_robot.common import joints

_ROLL, _YAW, _PITCH, _KNEE, _FOOT = joints.STANDING_MOTORS_RAD[:5]
_SHIN, _TARSUS = joints.STANDING_PASSIVE_RAD[:2]
# Crank, rod and foot lever form a parallelogram, and the lever sits at this angle in the foot.
_CRANK = _FOOT + 0.1084
_ROD_SLOPE = -0.0171

# fmt: off
_PELVIS = Link(
    "pelvis", "world", (0, 0, 1.01), 10.33, (0.05066, 0.000346, 0.02841),
    (0.085821, 0.049222, 0.08626, 1.276e-5, -1.6022e-4, -4.14e-4), joint_type="free")

_LEFT_LEG = (
    Link("hip-roll", "pelvis", (0.021, 0.135, 0), 1.82, (-0.01793, 0.0001, -0.04428),
         (0.003431, 0.003793, 0.002135, -6.65e-7, -8.4e-4, 3.99e-6),
         axes=((0, 0, -1), (0, 1, 0)), standing_rad=_ROLL, range_deg=(-15, 22.5),
         damping_nm_s=1, armature_kg_m2=0.038125),
    Link("hip-yaw", "hip-roll", (0, 0, -0.07), 1.171, (0, -1e-5, -0.034277),
         (0.002443, 0.002803, 0.000842, -4e-8, 2.462e-7, -2.71e-8),
         axes=((0, 0, 1), (0, 1, 0)), standing_rad=_YAW, range_deg=(-22.5, 22.5),
         damping_nm_s=1, armature_kg_m2=0.038125),
    Link("hip-pitch", "hip-yaw", (0, 0, -0.09), 5.52, (0.05946, 5e-5, -0.03581),
         (0.010898, 0.029714, 0.030257, -2.669e-4, -5.721e-5, 9.17e-6),
         axes=((0, 0, -1), (1, 0, 0)), standing_rad=_PITCH, range_deg=(-50, 80),
         damping_nm_s=1, armature_kg_m2=0.09344),
    Link("achilles-rod", "hip-pitch", (0, 0, 0.045), 0.1567, (0.24719, 0, 0),
         (3.754e-6, 0.004487, 0.004488, -3.74e-8, -1.61e-8, 0),
         joint_type="ball", damping_nm_s=0.01, host="shin"),
    Link("knee", "hip-pitch", (0.12, 0, 0.0045), 0.7578, (0.023, 0.03207, -0.002181),
         (0.001376, 0.0010335, 0.0021637, -3.9744e-4, -4.085e-5, -5.374e-5),
         standing_rad=_KNEE, range_deg=(-164, -37), damping_nm_s=1, armature_kg_m2=0.09344),
    Link("knee-spring", "knee", (0.06068, 0.08241, 0), 0.186, (0.0836, 0.0034, 0),
         (5.215e-5, 4.1205e-4, 3.669e-4, 6.87e-6, 0, 0), joint_type="fixed", host="knee"),
    Link("shin", "knee", (0.06068, 0.04741, 0), 0.577, (0.18338, 0.001169, 2.123e-4),
         (3.5939e-4, 0.014728, 0.014707, -2.0981e-4, 2.266e-5, -1.2e-7),
         standing_rad=_SHIN, range_deg=(-20, 20), damping_nm_s=0.1, stiffness_nm=1500),
    Link("tarsus", "shin", (0.43476, 0.02, 0), 0.782, (0.11046, -0.03058, -0.00131),
         (3.9238e-4, 0.013595, 0.013674, 2.3651e-4, -4.987e-5, -4.82e-6),
         standing_rad=_TARSUS, range_deg=(50, 170), damping_nm_s=0.1),
    Link("heel-spring", "tarsus", (-0.01269, -0.03059, 0.00092), 0.126, (0.081, 0.0022, 0),
         (2.959e-5, 2.2231e-4, 2.007e-4, 7.15e-6, -6e-7, 1e-7),
         axes=((-0.91211, 0.40829, 0.036948), (-0.40992, -0.90952, -0.068841)),
         stiffness_nm=1250, host="tarsus"),
    Link("foot-crank", "tarsus", (0.058, -0.034, 0.02275), 0.1261, (0.00493, 2e-5, -0.00215),
         (2.6941e-5, 4.9621e-5, 6.3362e-5, -2.1e-9, -3.9623e-6, -1.09e-8),
         standing_rad=_CRANK, range_deg=(-140, -30), damping_nm_s=1,
         host="tarsus", coupled_joint="foot"),
    Link("plantar-rod", "foot-crank", (0.055, 0, -0.00791), 0.1186, (0.17792, 0, 0),
         (2.779e-6, 0.001774, 0.001775, -2.34e-8, -8.1e-9, 0),
         standing_rad=_ROD_SLOPE - _CRANK, damping_nm_s=0.01, host="tarsus"),
    Link("foot", "tarsus", (0.408, -0.04, 0), 0.1498, (0.00474, 0.02748, -0.00014),
         (1.7388e-4, 1.6793e-4, 3.3261e-4, 1.1814e-4, 1.36e-6, -4e-7),
         standing_rad=_FOOT, range_deg=(-140, -30), damping_nm_s=1, armature_kg_m2=0.01225),
)
# fmt: on

_ACHILLES = LoopClosure("achilles-rod", 0.5012, "heel-spring", (0.119434, -0.008663, -0.001568))
_PLANTAR = LoopClosure("plantar-rod", 0.35012, "foot", (0.05512, 0.006, 0.01484))

# The sphere only bounds collisions: the cameras are clear of the real pelvis.
_PELVIS_SPHERE = Capsule(
    "pelvis", (0.02, 0, 0.02), (0.02, 0, 0.02), 0.15, ContactClass.BODY, occludes_cameras=False
)
_LEFT_CAPSULES = (
    Capsule("hip-pitch", (0, 0, -0.04), (0.12, 0, -0.0355), 0.08, ContactClass.BODY),
    Capsule("shin", (0, 0, 0), (0.43476, 0.02, 0), 0.04),
    Capsule("tarsus", (-0.01269, -0.03059, 0.00092), (0.408, -0.04, 0), 0.04),
    Capsule("heel-spring", (-0.035, 0.005, 0), (0.105, 0.005, 0), 0.02),
    Capsule("achilles-rod", (0, 0, 0), (_ACHILLES.length_m, 0, 0), 0.008),
    Capsule("plantar-rod", (0, 0, 0), (_PLANTAR.length_m, 0, 0), 0.008),
    Capsule("foot", (-0.052821, 0.092622, 0), (0.069746, -0.010224, 0), 0.02, ContactClass.FOOT),
)
_LEFT_TOE_SENSOR = Capsule("foot", (-0.07, 0.1, 0), (-0.07, 0.1, 0), 0.015)
_SELF_COLLIDING_LINKS = ("shin", "tarsus", "foot")
# Links whose y axis points across the robot; in all the others z does.
_LATERAL_Y_LINKS = ("pelvis", "hip-roll", "hip-yaw")

# Centre and standard deviation of each part of the observation.
_NORMALISATION = (
    ([1, 0, 0, 0], [0.05] * 4),
    ([0] * 3, [0.6] * 3),
    ([0, 0, 0.6, -1.5, -1.7] * 2, [0.1, 0.1, 0.25, 0.3, 0.25] * 2),
    ([0] * 10, [1, 1, 2, 2.5, 2.5] * 2),
    ([0, 1.75] * 2, [0.05, 0.3] * 2),
    ([0] * 4, [1.5, 3] * 2),
    ([0, 0, 0, 0.8], [0.4, 0.25, 0.2, 0.12]),
)


def _get_full_name(side: str, link: str) -> str:
    return link if link == "pelvis" else f"{side}-{link}"


def _reflect_point(side: str, link: str, left_point_m: Vector) -> Vector:
    """Return a point of a left-leg link in the frame of the same link on `side`."""
    x, y, z = left_point_m
    if side == "left":
        return x, y, z
    return (x, -y, z) if link in _LATERAL_Y_LINKS else (x, y, -z)


def _build_link(side: str, left: Link) -> Link:
    x, y, z = _reflect_point(side, left.name, (1, 1, 1))
    x_axis, y_axis = (np.array(_reflect_point(side, left.parent, axis)) for axis in left.axes)
    link = replace(
        left,
        name=_get_full_name(side, left.name),
        parent=_get_full_name(side, left.parent),
        position_m=_reflect_point(side, left.parent, left.position_m),
        centre_m=_reflect_point(side, left.name, left.centre_m),
        inertia_kg_m2=tuple(np.array([1, 1, 1, x * y, x * z, y * z]) * left.inertia_kg_m2),
        axes=(tuple(x * x_axis), tuple(y * y_axis)),
        host=left.host and _get_full_name(side, left.host),
        coupled_joint=left.coupled_joint and _get_full_name(side, left.coupled_joint),
        mirror_link=_get_full_name("right" if side == "left" else "left", left.name),
        mirror_sign=-1.0 if left.name in _LATERAL_Y_LINKS else 1.0,
    )
    if side == "right" and link.mirror_sign < 0 and link.range_deg:
        low, high = link.range_deg
        return replace(link, standing_rad=-link.standing_rad, range_deg=(-high, -low))
    return link


def _build_loop_closure(side: str, left: LoopClosure) -> LoopClosure:
    anchor_m = _reflect_point(side, left.link, left.anchor_m)
    return LoopClosure(f"{side}-{left.rod}", left.length_m, f"{side}-{left.link}", anchor_m)


def _build_leg(side: str) -> list[Link]:
    links = {link.name: link for link in (_build_link(side, left) for left in _LEFT_LEG)}
    frames = compute_standing_frames([_PELVIS, *links.values()])
    # The achilles rod hangs from a ball joint, so it points at its anchor on the heel spring.
    closure = _build_loop_closure(side, _ACHILLES)
    rod = links[closure.rod]
    heel_origin, heel_rotation = frames[closure.link]
    anchor_m = heel_origin + heel_rotation @ closure.anchor_m
    direction = frames[rod.parent][1].T @ (anchor_m - frames[rod.name][0])
    links[rod.name] = replace(rod, axes=(tuple(direction), (-direction[1], direction[0], 0)))
    return list(links.values())


def _build_capsule(side: str, left: Capsule) -> Capsule:
    return replace(
        left,
        link=_get_full_name(side, left.link),
        start_m=_reflect_point(side, left.link, left.start_m),
        end_m=_reflect_point(side, left.link, left.end_m),
        side=joints.SIDES.index(side),
        collides_with_other_leg=left.link in _SELF_COLLIDING_LINKS,
    )


def _build_foot(side: str) -> Foot:
    capsules = {left.link: _build_capsule(side, left) for left in _LEFT_CAPSULES}
    toe_sensor = _build_capsule(side, _LEFT_TOE_SENSOR)
    return Foot(capsules["foot"], toe_sensor, capsules["plantar-rod"], ((f"{side}-hip-roll", 1),))


def _build_motor(index: int) -> Motor:
    return Motor(
        joint=joints.MOTORS[index],
        kp_nm_per_rad=joints.KP_NM_PER_RAD[index],
        kd_nm_s_per_rad=joints.KD_NM_S_PER_RAD[index],
        peak_torque_nm=joints.PEAK_TORQUE_NM[index],
        drive_limit_nm=joints.DRIVE_LIMIT_NM[index],
        no_load_speed_rad_s=joints.NO_LOAD_SPEED_RAD_S[index],
        soft_limits_rad=(joints.FREE_LOW_RAD[index], joints.FREE_HIGH_RAD[index]),
    )


CASSIE = RobotModel(
    name="cassie",
    links=(_PELVIS, *_build_leg("left"), *_build_leg("right")),
    capsules=(
        _PELVIS_SPHERE,
        *(_build_capsule(side, left) for side in joints.SIDES for left in _LEFT_CAPSULES),
    ),
    motors=tuple(_build_motor(index) for index in range(len(joints.MOTORS))),
    feet=(_build_foot("left"), _build_foot("right")),
    observation_centre=tuple(value for centre, _ in _NORMALISATION for value in centre),
    observation_std=tuple(value for _, std in _NORMALISATION for value in std),
    typical_height_m=0.8,
    passive_joints=joints.PASSIVE_JOINTS,
    loop_closures=tuple(
        _build_loop_closure(side, left) for side in joints.SIDES for left in (_ACHILLES, _PLANTAR)
    ),
    hooks="cassie",
    hook_fields=(("shin_stiffness", 2), ("heel_stiffness", 2)),
)
