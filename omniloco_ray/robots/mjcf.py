"""Compile an MJCF model with MuJoCo, and convert its bodies and joints to links."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from omniloco_ray.robots.file_schema import RobotFile
from omniloco_ray.robots.model import Frame, Link, Vector
from omniloco_robot.common.schema import UserError

# Of a link that has none in the model. Both simulators divide by these.
_MIN_MASS_KG, _MIN_INERTIA_KG_M2 = 1e-6, 1e-12


def to_vector(values: Iterable[float]) -> Vector:
    """Return three numbers as built-in floats."""
    x, y, z = map(float, values)
    return x, y, z


def compile_mjcf(path: Path) -> mujoco.MjModel:
    """Return the compiled model, or raise `UserError` with MuJoCo's message."""
    if not path.is_file():
        raise UserError(f"mjcf: {path} is not a file. The path is relative to the robot file.")
    try:
        spec = mujoco.MjSpec.from_file(str(path))
        # Fusing would remove bodies that the robot file may name.
        spec.compiler.fusestatic = False
        return spec.compile()
    except ValueError as error:
        message = " ".join(str(error).split())
        raise UserError(f"mjcf: MuJoCo cannot compile {path}: {message}") from error


def _find_id(key: str, name: str, kind: str, ids: dict[str, int]) -> int:
    if not name or name not in ids:
        choices = ", ".join(filter(None, ids))
        raise UserError(f"{key}: the robot has no {kind} '{name}'. Choose from {choices}.")
    return ids[name]


def _compute_hinge_rotation(axis: np.ndarray) -> np.ndarray:
    """Return a (3, 3) rotation whose z axis is `axis`."""
    x_axis = np.cross((1, 0, 0) if abs(axis[0]) < 0.7 else (0, 1, 0), axis)
    x_axis /= np.linalg.norm(x_axis)
    return np.column_stack([x_axis, np.cross(axis, x_axis), axis])


class MjcfRobot:
    """The part of a compiled model that a robot file names, in the standing pose."""

    def __init__(self, model: mujoco.MjModel, file: RobotFile) -> None:
        self.model, self.file = model, file
        all_bodies = {model.body(body).name: body for body in range(1, model.nbody)}
        self.base_id = _find_id("base", file.base, "body", all_bodies)
        root_id = model.body_rootid[self.base_id]
        if root_id != self.base_id:
            raise UserError(
                f"base: '{file.base}' is not the root of its tree of bodies. "
                f"Write base = '{model.body(root_id).name}'."
            )
        self.body_ids: list[int] = np.flatnonzero(model.body_rootid == root_id).tolist()
        """In depth-first order."""
        self.foot_ids = [self.find_body("feet", name) for name in file.feet]
        joints = {
            model.joint(joint).name: joint
            for body in self.body_ids[1:]
            for joint in self.list_joints(body)
        }
        self.driven_ids = [_find_id("joints", name, "joint", joints) for name in file.joints]
        self.data = mujoco.MjData(model)
        self._set_standing_pose({_find_id("welded", n, "joint", joints): n for n in file.welded})

    def find_body(self, key: str, name: str) -> int:
        """Return the id of the robot's body `name`. Errors name the file's `key`."""
        return _find_id(key, name, "body", {self.model.body(b).name: b for b in self.body_ids})

    def list_joints(self, body: int) -> range:
        """Return the ids of the joints between a body and its parent."""
        first = self.model.body_jntadr[body]
        return range(first, first + self.model.body_jntnum[body])

    def list_chain(self, body: int) -> list[int]:
        """Return the ids of a body and of its ancestors below the base."""
        if body not in self.body_ids[1:]:
            return []
        return [body, *self.list_chain(int(self.model.body_parentid[body]))]

    def list_driven_chain(self, body: int) -> list[int]:
        """Return the ids of the driven joints that move a body relative to the base."""
        joints = (joint for member in self.list_chain(body) for joint in self.list_joints(member))
        return [joint for joint in joints if joint in self.driven_ids]

    def list_collision_geoms(self, body: int) -> list[int]:
        """Return the ids of a body's geoms that collide, by their masks or in explicit pairs."""
        model = self.model
        collides = (model.geom_contype | model.geom_conaffinity) != 0
        collides[model.pair_geom1] = collides[model.pair_geom2] = True
        return np.flatnonzero(collides & (model.geom_bodyid == body)).tolist()

    def list_foot_bodies(self, side: int) -> list[int]:
        """Return the ids of a foot's body and its descendants."""
        return [body for body in self.body_ids if self.foot_ids[side] in self.list_chain(body)]

    def _set_standing_pose(self, welded_names: dict[int, str]) -> None:
        model, file = self.model, self.file
        if both := sorted(file.welded.keys() & file.joints.keys()):
            raise UserError(f"'{both[0]}' is in both [joints] and [welded]. Remove one of them.")
        positions = {joint: file.welded[name] for joint, name in welded_names.items()}
        positions |= {j: file.joints[model.joint(j).name].default_rad for j in self.driven_ids}
        for body in self.body_ids[1:]:
            for joint in self.list_joints(body):
                # A ball joint stays in the modelled orientation.
                if model.jnt_type[joint] != mujoco.mjtJoint.mjJNT_BALL:
                    self.data.qpos[model.jnt_qposadr[joint]] = positions.get(joint, 0)
        mujoco.mj_kinematics(model, self.data)

    def list_actuators(self, joint: int) -> list[int]:
        """Return the ids of the actuators that act directly on a joint."""
        transmissions = mujoco.mjtTrn.mjTRN_JOINT, mujoco.mjtTrn.mjTRN_JOINTINPARENT
        is_direct = np.isin(self.model.actuator_trntype, list(map(int, transmissions)))
        return np.flatnonzero(is_direct & (self.model.actuator_trnid[:, 0] == joint)).tolist()

    def find_torque_limit_nm(self, joint: int) -> float:
        """Return the least limit of the joint and its actuators, which may be infinite."""
        model, limits_nm = self.model, []
        for actuator in self.list_actuators(joint):
            force = np.inf
            if model.actuator_forcelimited[actuator]:
                force = np.abs(model.actuator_forcerange[actuator]).min()
            is_motor = not (model.actuator_biastype[actuator] or model.actuator_gaintype[actuator])
            control = model.actuator_ctrladr[actuator]
            if is_motor and model.actuator_ctrllimited[control]:
                control_range = model.actuator_ctrlrange[control]
                force = min(
                    force, np.abs(model.actuator_gainprm[actuator, 0] * control_range).min()
                )
            limits_nm.append(force * abs(self._get_gear(actuator)))
        limit_nm = sum(limits_nm) if limits_nm else np.inf
        if model.jnt_actfrclimited[joint]:
            limit_nm = min(limit_nm, np.abs(model.jnt_actfrcrange[joint]).min())
        return float(limit_nm)

    def _get_gear(self, actuator: int) -> float:
        return float(self.model.actuator_gear[self.model.actuator_outadr[actuator], 0])

    def _add_hinge(self, link: Link, joint: int) -> Link:
        model, dof = self.model, self.model.jnt_dofadr[joint]
        actuators = self.list_actuators(joint)
        gears = np.square([self._get_gear(actuator) for actuator in actuators])
        low_deg, high_deg = np.degrees(model.jnt_range[joint]).tolist()
        return replace(
            link,
            joint_type="hinge",
            range_deg=(low_deg, high_deg) if model.jnt_limited[joint] else None,
            damping_nm_s=float(model.dof_damping[dof] + gears @ model.actuator_damping[actuators]),
            armature_kg_m2=float(
                model.dof_armature[dof] + gears @ model.actuator_armature[actuators]
            ),
            friction_nm=float(model.dof_frictionloss[dof]),
        )

    def _add_inertia(self, link: Link, frame: Frame, body: int) -> Link:
        origin, rotation = frame
        axes = rotation.T @ self.data.ximat[body].reshape(3, 3)
        inertia = axes * (self.model.body_inertia[body] + _MIN_INERTIA_KG_M2) @ axes.T
        return replace(
            link,
            mass_kg=max(float(self.model.body_mass[body]), _MIN_MASS_KG),
            centre_m=to_vector((self.data.xipos[body] - origin) @ rotation),
            inertia_kg_m2=tuple(inertia[[0, 1, 2, 0, 0, 1], [0, 1, 2, 1, 2, 2]].tolist()),
        )

    def build_links(self) -> tuple[list[Link], dict[int, str]]:
        """Return the links, with the base at the origin, and each body's link by the body's id.

        A driven joint gives its link its name. The other bodies become welded links.
        """
        model, data = self.model, self.data
        links: dict[str, Link] = {}
        frames: dict[str, Frame] = {"world": (data.xpos[self.base_id], np.eye(3))}
        body_links = {0: "world"}

        def add_link(name: str, parent: str, frame: Frame, angle_rad: float = 0.0) -> Link:
            frames[name] = origin, rotation = frame
            parent_origin, parent_rotation = frames[parent]
            axes = parent_rotation.T @ rotation @ Rotation.from_euler("z", -angle_rad).as_matrix()
            return Link(
                name,
                parent,
                to_vector((origin - parent_origin) @ parent_rotation),
                _MIN_MASS_KG,
                (0, 0, 0),
                (_MIN_INERTIA_KG_M2,) * 3 + (0,) * 3,
                axes=(to_vector(axes[:, 0]), to_vector(axes[:, 1])),
                joint_type="free" if parent == "world" else "fixed",
                standing_rad=angle_rad,
            )

        for body in self.body_ids:
            name = parent = body_links[model.body_parentid[body]]
            # A body with several hinges becomes a chain, whose last link has the mass.
            for joint in filter(self.driven_ids.__contains__, self.list_joints(body)):
                frame = data.xanchor[joint], _compute_hinge_rotation(data.xaxis[joint])
                joint_name = model.joint(joint).name
                link = add_link(joint_name, name, frame, self.file.joints[joint_name].default_rad)
                name = joint_name
                links[name] = self._add_hinge(link, joint)
            if name == parent:
                name = model.body(body).name
                # Bodies and joints have separate namespaces, and a body needs no name.
                if not name or name in self.file.joints:
                    name = f"{name} body {body}"
                link = add_link(name, parent, (data.xpos[body], np.eye(3)))
                links[name] = replace(link, host=links[parent].host or parent) if links else link
            links[name] = self._add_inertia(links[name], frames[name], body)
            body_links[body] = name
        return list(links.values()), body_links
