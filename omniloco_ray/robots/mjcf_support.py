"""Find what an MJCF robot has that the fast simulator cannot model."""

from collections.abc import Iterator

import mujoco
import numpy as np

from omniloco_ray.robots.mjcf import MjcfRobot
from omniloco_robot.common.schema import UserError

_GEOM, _EQUALITY = mujoco.mjtGeom, mujoco.mjtEq
PRIMITIVE_GEOMS = {
    int(getattr(_GEOM, f"mjGEOM_{name.upper()}")): name
    for name in ("sphere", "capsule", "box", "cylinder", "ellipsoid")
}
"""Names by MuJoCo's type."""
_CHAIN_REMEDY = (
    "Replace the linkage by a serial joint with the same range, torque limit and armature."
)


def _find_joint_problems(robot: MjcfRobot) -> Iterator[str]:
    model = robot.model
    leg_bodies = {body for foot in robot.foot_ids for body in robot.list_chain(foot)}
    for joint in (joint for body in robot.body_ids[1:] for joint in robot.list_joints(body)):
        name, is_driven = model.joint(joint).name, joint in robot.driven_ids
        # Welding a leg's suspension changes the gait, so it has to be asked for.
        is_in_leg = model.jnt_bodyid[joint] in leg_bodies and name not in robot.file.welded
        if model.jnt_type[joint] != mujoco.mjtJoint.mjJNT_HINGE and (is_driven or is_in_leg):
            kind = mujoco.mjtJoint(model.jnt_type[joint]).name.removeprefix("mjJNT_").lower()
            yield (
                f"The joint '{name}' is a {kind} joint. Replace it by hinges, or list it under "
                "[welded] and not under [joints]."
            )
        elif is_driven and (model.jnt_stiffness[joint] or model.jnt_stiffnesspoly[joint].any()):
            yield f"The joint '{name}' has a spring. Remove its stiffness, and add that to its kp."
        elif is_driven and model.dof_dampingpoly[model.jnt_dofadr[joint]].any():
            yield f"The joint '{name}' has nonlinear damping. Give damping one coefficient."


def _is_tendon_driven(robot: MjcfRobot, tendon: int) -> bool:
    """Return whether a driven joint can change the tendon's length."""
    model, wrap, chains = robot.model, mujoco.mjtWrap, set()
    first = model.tendon_adr[tendon]
    for index in range(first, first + model.tendon_num[tendon]):
        wrap_type, target = model.wrap_type[index], model.wrap_objid[index]
        if wrap_type == wrap.mjWRAP_JOINT and target in robot.driven_ids:
            return True
        if wrap_type == wrap.mjWRAP_SITE:
            chains.add(tuple(robot.list_driven_chain(model.site_bodyid[target])))
    return len(chains) > 1


def _find_constraint_problems(robot: MjcfRobot) -> Iterator[str]:
    """Constraints within a part that is welded anyway, such as a gripper, have no effect."""
    model = robot.model
    for index in np.flatnonzero(model.eq_active0):
        ids = [int(model.eq_obj1id[index]), int(model.eq_obj2id[index])]
        if model.eq_type[index] in (int(_EQUALITY.mjEQ_CONNECT), int(_EQUALITY.mjEQ_WELD)):
            if model.eq_objtype[index] == mujoco.mjtObj.mjOBJ_SITE:
                ids = model.site_bodyid[ids].tolist()
            if robot.list_driven_chain(ids[0]) != robot.list_driven_chain(ids[1]):
                names = " and ".join(f"'{model.body(body).name}'" for body in ids)
                yield f"An equality between {names} makes a closed chain. {_CHAIN_REMEDY}"
        elif model.eq_type[index] == _EQUALITY.mjEQ_JOINT and set(ids) & set(robot.driven_ids):
            names = " and ".join(f"'{model.joint(joint).name}'" for joint in ids if joint >= 0)
            yield f"An equality on {names} makes a closed chain. {_CHAIN_REMEDY}"
    for tendon in range(model.ntendon):
        if _is_tendon_driven(robot, tendon):
            name = model.tendon(tendon).name
            yield f"The tendon '{name}' acts on driven joints. {_CHAIN_REMEDY}"


def _find_foot_problems(robot: MjcfRobot) -> Iterator[str]:
    for side, name in enumerate(robot.file.feet):
        bodies = robot.list_foot_bodies(side)
        geoms = [geom for body in bodies for geom in robot.list_collision_geoms(body)]
        if not PRIMITIVE_GEOMS.keys() & set(robot.model.geom_type[geoms].tolist()):
            yield (
                f"The foot '{name}' has {'only meshes' if geoms else 'no geom'} to collide with. "
                "Add a box, capsules or spheres along its sole, with contype or conaffinity set."
            )
        if len({len(robot.list_driven_chain(body)) for body in bodies}) > 1:
            yield (
                f"The foot '{name}' has a driven joint below it. Name the leg's last body in "
                "feet, or remove that joint from [joints]."
            )


def check_supported(robot: MjcfRobot) -> None:
    """Raise one `UserError` that lists every unsupported feature, each with its remedy."""
    problems = [
        *_find_constraint_problems(robot),
        *_find_joint_problems(robot),
        *_find_foot_problems(robot),
    ]
    if problems:
        lines = "".join(f"\n- {problem}" for problem in problems)
        raise UserError(f"the fast simulator cannot model this robot:{lines}")
