"""Cassie's visual model: limbs, joint housings and pelvis."""

import mujoco
import numpy as np

from omniloco_ray.rendering.geoms import DARK_GREY, LIGHT_GREY, ORANGE, add_connector, add_geom
from omniloco_ray.rendering.snapshot import Snapshot
from omniloco_ray.sim.reduced_model import get_reduced_model
from omniloco_robot.common.joints import SIDES

_BOX = mujoco.mjtGeom.mjGEOM_BOX
_CAPSULE = mujoco.mjtGeom.mjGEOM_CAPSULE
_CYLINDER = mujoco.mjtGeom.mjGEOM_CYLINDER
_ELLIPSOID = mujoco.mjtGeom.mjGEOM_ELLIPSOID
# Colour, and factor on the collision radius: the limbs are thinner than their capsules.
_LIMBS = {
    "hip-pitch": (ORANGE, 0.95),
    "shin": (DARK_GREY, 0.6),
    "tarsus": (DARK_GREY, 0.55),
    "heel-spring": (LIGHT_GREY, 0.6),
    "achilles-rod": (LIGHT_GREY, 1),
    "plantar-rod": (LIGHT_GREY, 1),
    "foot": (ORANGE, 1),
}
# Body name, colour, radius in m, and extent along the joint axis in m.
_JOINT_HOUSINGS = (
    ("hip-roll", DARK_GREY, 0.055, (-0.08, 0.02)),
    ("hip-yaw", LIGHT_GREY, 0.045, (-0.07, 0.03)),
    ("knee", DARK_GREY, 0.06, (-0.02, 0.04)),
    ("tarsus", LIGHT_GREY, 0.035, (-0.03, 0.03)),
    ("foot", LIGHT_GREY, 0.025, (-0.02, 0.02)),
)


def _add_pelvis(scene: mujoco.MjvScene, origin_m: np.ndarray, axes: np.ndarray) -> None:
    for geom_type, colour, size_m, centre_m in (
        (_ELLIPSOID, ORANGE, (0.17, 0.135, 0.14), (0.03, 0, 0.04)),
        (_BOX, DARK_GREY, (0.09, 0.08, 0.03), (0.02, 0, 0.18)),
    ):
        add_geom(scene, geom_type, colour, size_m, origin_m + centre_m @ axes, axes)


def add_cassie_geoms(scene: mujoco.MjvScene, snapshot: Snapshot) -> None:
    """Append Cassie to `scene`, in the pose of `snapshot`."""
    state, frames = snapshot.state, snapshot.body_frames
    model = get_reduced_model(snapshot.robot)
    origins_m = dict(zip(model.body_names, frames["origin"] + state["position"], strict=True))
    axes = dict(zip(model.body_names, frames["axes"], strict=True))

    # Capsule 0 is the pelvis.
    for capsule, end_points_m in zip(
        snapshot.robot.capsules[1:], state["capsules"][1:], strict=True
    ):
        colour, radius_scale = _LIMBS[capsule.link.split("-", 1)[1]]
        add_connector(scene, _CAPSULE, colour, radius_scale * capsule.radius_m, end_points_m)
    for side, sign, foot_capsule in zip(SIDES, (1, -1), model.foot_capsules, strict=True):
        for name, colour, radius_m, extent_m in _JOINT_HOUSINGS:
            joint_axis = axes[f"{side}-{name}"][2] * (1 if name.startswith("hip") else sign)
            end_points_m = origins_m[f"{side}-{name}"] + np.outer(extent_m, joint_axis)
            add_connector(scene, _CYLINDER, colour, radius_m, end_points_m)
        knee_link_m = [origins_m[f"{side}-knee"], origins_m[f"{side}-shin"]]
        add_connector(scene, _CAPSULE, DARK_GREY, 0.03, knee_link_m)
        for sole_end_m in state["capsules"][foot_capsule]:
            add_connector(scene, _CAPSULE, ORANGE, 0.014, [origins_m[f"{side}-foot"], sole_end_m])
    pelvis = model.body_names[0]
    _add_pelvis(scene, origins_m[pelvis], axes[pelvis])
