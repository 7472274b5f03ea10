"""Any robot as visual MuJoCo geoms, with its cameras, and its command, pushes and hits."""

from collections.abc import Sequence

import mujoco
import numpy as np

from omniloco_ray.rendering.cassie_visuals import add_cassie_geoms
from omniloco_ray.rendering.geoms import DARK_GREY, LIGHT_GREY, ORANGE, add_connector, add_geom
from omniloco_ray.rendering.hits import Hit
from omniloco_ray.rendering.snapshot import Snapshot
from omniloco_ray.robots.model import ContactClass
from omniloco_ray.sim.reduced_model import get_reduced_model
from omniloco_robot.common.camera_model import compute_lens_axes

_GEOM = mujoco.mjtGeom
_LINK_RADIUS_M = 0.025
_CAMERA_HALF_SIZE_M = (0.013, 0.062, 0.015)
_ARROW_COLOUR = (0.1, 0.65, 0.35, 1)
_ARROW_CLEARANCE_M = 0.2
_MIN_ARROW_SPEED_M_S = 0.02
_PUSH_ARROW_LENGTH_M = 0.9
_HIT_COLOUR = (0.9, 0.05, 0.2, 1)
_HIT_SIZE_M = (0.03,) * 3
_MAX_HIT_MARKER_COUNT = 30


def _add_collision_geoms(scene: mujoco.MjvScene, snapshot: Snapshot) -> None:
    """Append the robot's capsules, and a rod from each joint to its parent."""
    origins_m = snapshot.body_frames["origin"] + snapshot.position_m
    parent_origins_m = origins_m[get_reduced_model(snapshot.robot).parent_body]
    for end_points_m in zip(parent_origins_m, origins_m[1:], strict=True):
        add_connector(scene, _GEOM.mjGEOM_CAPSULE, LIGHT_GREY, _LINK_RADIUS_M, end_points_m)
    capsules = zip(snapshot.robot.capsules, snapshot.capsule_ends_m, strict=True)
    for capsule, end_points_m in capsules:
        colour = DARK_GREY if capsule.contact_class == ContactClass.CONROD else ORANGE
        add_connector(scene, _GEOM.mjGEOM_CAPSULE, colour, capsule.radius_m, end_points_m)


def _add_cameras(scene: mujoco.MjvScene, snapshot: Snapshot) -> None:
    """Append each camera, and a strut to it from the base's vertical axis."""
    axes = snapshot.body_frames["axes"][0]
    for mount in snapshot.cameras.mounts.values():
        lens_m = snapshot.position_m + mount.position_m @ axes
        lens_axes = compute_lens_axes(np.radians([mount.yaw_deg, mount.pitch_down_deg, 0])) @ axes
        add_geom(scene, _GEOM.mjGEOM_BOX, LIGHT_GREY, _CAMERA_HALF_SIZE_M, lens_m, lens_axes)
        root_m = snapshot.position_m + mount.position_m[2] * axes[2]
        add_connector(scene, _GEOM.mjGEOM_CAPSULE, DARK_GREY, 0.008, [root_m, lens_m])


def add_robot(scene: mujoco.MjvScene, snapshot: Snapshot) -> None:
    """Append the robot to `scene`. Cassie has a visual model of its own."""
    add_body = add_cassie_geoms if snapshot.robot.hooks == "cassie" else _add_collision_geoms
    add_body(scene, snapshot)
    _add_cameras(scene, snapshot)


def _add_command_arrow(scene: mujoco.MjvScene, snapshot: Snapshot) -> None:
    speed_m_s, bearing_rad = snapshot.compute_commanded_velocity()
    if speed_m_s > _MIN_ARROW_SPEED_M_S:
        radii_m = np.array([capsule.radius_m for capsule in snapshot.robot.capsules])
        top_m = (snapshot.capsule_ends_m[..., 2] + radii_m[:, None]).max()
        tail_m = np.array([*snapshot.position_m[:2], top_m + _ARROW_CLEARANCE_M])
        direction = np.array([np.cos(bearing_rad), np.sin(bearing_rad), 0])
        end_points_m = [tail_m, tail_m + 1.6 * speed_m_s * direction]
        add_connector(scene, _GEOM.mjGEOM_ARROW, _ARROW_COLOUR, 0.018, end_points_m)


def _add_push_arrow(scene: mujoco.MjvScene, snapshot: Snapshot) -> None:
    force_n = snapshot.state["push"]
    if force_n.any():
        offset_m = _PUSH_ARROW_LENGTH_M * force_n / np.linalg.norm(force_n)
        # MuJoCo draws an arrow at half of its length, so this one ends short of the base.
        end_points_m = snapshot.position_m + np.outer((-0.75, 0.25), offset_m)
        add_connector(scene, _GEOM.mjGEOM_ARROW, _HIT_COLOUR, 0.03, end_points_m)


def add_annotations(scene: mujoco.MjvScene, snapshot: Snapshot, hits: Sequence[Hit]) -> None:
    """Append arrows for the commanded velocity and any push, and markers for the latest `hits`."""
    _add_command_arrow(scene, snapshot)
    _add_push_arrow(scene, snapshot)
    for hit in hits[-_MAX_HIT_MARKER_COUNT:]:
        add_geom(scene, _GEOM.mjGEOM_SPHERE, _HIT_COLOUR, _HIT_SIZE_M, hit.position_m, np.eye(3))
