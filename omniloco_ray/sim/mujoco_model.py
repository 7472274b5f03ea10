"""A robot as a MuJoCo model, with its closed chains."""

import mujoco
import numpy as np

from omniloco_ray.robots.model import Link, LoopClosure, RobotModel, Shape
from omniloco_ray.sim.reduced_model import GRAVITY_M_S2
from omniloco_robot.common.joints import PD_HZ

# Time constant in s and damping ratio of contacts and rod joints, as in the lab's models.
SOLREF = (0.005, 1.0)


def _convert_rotation(rotation: np.ndarray) -> np.ndarray:
    quaternion = np.empty(4)
    mujoco.mju_mat2Quat(quaternion, rotation.ravel())
    return quaternion


def _add_joint(body: mujoco.MjsBody, link: Link) -> None:
    if link.joint_type == "free":
        body.add_freejoint(name=link.name)
    elif link.joint_type == "ball":
        body.add_joint(name=link.name, type=mujoco.mjtJoint.mjJNT_BALL, damping=link.damping_nm_s)
    elif link.joint_type == "hinge":
        body.add_joint(
            name=link.name,
            axis=(0, 0, 1),
            ref=link.standing_rad,
            range=np.radians(link.range_deg or (0, 0)),
            damping=link.damping_nm_s,
            armature=link.armature_kg_m2,
            stiffness=link.stiffness_nm,
            frictionloss=link.friction_nm,
        )


def _add_loop_closure(spec: mujoco.MjSpec, closure: LoopClosure) -> None:
    tip, socket = f"{closure.rod}-tip", f"{closure.rod}-socket"
    spec.body(closure.rod).add_site(name=tip, pos=(closure.length_m, 0, 0), group=5)
    spec.body(closure.link).add_site(name=socket, pos=closure.anchor_m, group=5)
    spec.add_equality(
        type=mujoco.mjtEq.mjEQ_CONNECT,
        objtype=mujoco.mjtObj.mjOBJ_SITE,
        name1=tip,
        name2=socket,
        solref=SOLREF,
    )


def list_geom_names(robot: RobotModel) -> list[str]:
    """Return a name for each capsule's geom: its link's, with an index if it is not the first."""
    links = [capsule.link for capsule in robot.capsules]
    return [link if links.index(link) == i else f"{link}/{i}" for i, link in enumerate(links)]


def apply_shape(spec: mujoco.MjSpec, target: mujoco.MjsGeom | mujoco.MjsSite, shape: Shape) -> None:
    """Give a geom or a site the type, pose and size of `shape`."""
    target.type = getattr(mujoco.mjtGeom, f"mjGEOM_{shape.geom_type.upper()}")
    target.pos, target.quat, target.size = shape.position_m, shape.quaternion, shape.size_m
    if shape.vertices_m:
        spec.add_mesh(name=target.name, uservert=np.ravel(shape.vertices_m))
        target.meshname = target.name


def build_robot_spec(robot: RobotModel) -> mujoco.MjSpec:
    """Return a spec whose bodies, joints and geoms are named after the links, standing.

    Nothing collides until pairs are added, and torques go in through `qfrc_applied`.
    """
    spec = mujoco.MjSpec()
    spec.compiler.degree = False
    spec.option.timestep = 1 / PD_HZ
    spec.option.gravity = (0, 0, -GRAVITY_M_S2)
    spec.option.disableflags = mujoco.mjtDisableBit.mjDSBL_ISLAND
    spec.default.geom.contype = spec.default.geom.conaffinity = 0
    for link in robot.links:
        body = spec.body(link.parent).add_body(
            name=link.name,
            pos=link.position_m,
            quat=_convert_rotation(link.compute_rotation(link.standing_rad)),
            mass=link.mass_kg,
            ipos=link.centre_m,
            fullinertia=link.inertia_kg_m2,
            explicitinertial=True,
        )
        _add_joint(body, link)
    for capsule, name in zip(robot.capsules, list_geom_names(robot), strict=True):
        geom = spec.body(capsule.link).add_geom(name=name, size=(capsule.radius_m, 0, 0))
        if capsule.shape:
            apply_shape(spec, geom, capsule.shape)
        elif capsule.start_m == capsule.end_m:
            geom.pos = capsule.start_m
        else:
            geom.type = mujoco.mjtGeom.mjGEOM_CAPSULE
            geom.fromto = *capsule.start_m, *capsule.end_m
    for closure in robot.loop_closures:
        _add_loop_closure(spec, closure)
    return spec


def add_contact_pair(spec: mujoco.MjSpec, first_geom: str, second_geom: str) -> None:
    """Let two geoms collide, with friction."""
    spec.add_pair(geomname1=first_geom, geomname2=second_geom, solref=SOLREF, condim=3)
