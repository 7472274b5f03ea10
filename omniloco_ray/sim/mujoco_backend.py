"""The reference simulator: the full robot in MuJoCo at 2 kHz, with real contacts on every limb."""

import itertools

import mujoco
import mujoco.batch
import numpy as np

from omniloco_ray.robots.model import ContactClass
from omniloco_ray.sim.env_batch import EnvBatch
from omniloco_ray.sim.kernels.mujoco_coupling import (
    SLOTS,
    SUBSTEPS,
    drive_joints,
    make_drive_dtype,
    read_mujoco_state,
    update_proxy_geoms,
)
from omniloco_ray.sim.mujoco_model import (
    add_contact_pair,
    apply_shape,
    build_robot_spec,
    list_geom_names,
)
from omniloco_ray.sim.reduced_model import ReducedModel

_OBJECT, _WARNING = mujoco.mjtObj, mujoco.mjtWarning
_DIVERGENCE = [int(getattr(_WARNING, f"mjWARN_BAD{name}")) for name in ("QPOS", "QVEL", "QACC")]
_SIDE_FIELDS = {"foot_contact": ContactClass.FOOT, "conrod_hit": ContactClass.CONROD}


def _add_contact_sensor(spec: mujoco.MjSpec, objtype: mujoco.mjtObj, name: str) -> None:
    """Count the contacts with the terrain of a geom, or inside a site."""
    found = 1 << int(mujoco.mjtConDataField.mjCONDATA_FOUND)
    spec.add_sensor(
        type=mujoco.mjtSensor.mjSENS_CONTACT,
        objtype=objtype,
        objname=name,
        reftype=_OBJECT.mjOBJ_BODY,
        refname="world",
        intprm=(found, 0, 1),
    )


def build_reference_model(model: ReducedModel) -> mujoco.MjModel:
    """Return the robot, with terrain proxies as the first geoms, and capsule and toe sensors."""
    spec, names = build_robot_spec(model.robot), list_geom_names(model.robot)
    for name in names:
        for slot in range(SLOTS):
            # Compiled off the origin and rotated, or MuJoCo would ignore later moves.
            geom = spec.worldbody.add_geom(
                name=f"{name}-terrain-{slot}",
                type=mujoco.mjtGeom.mjGEOM_BOX if slot else mujoco.mjtGeom.mjGEOM_PLANE,
                size=(1, 1, 1),
                pos=(0, 0, -100),
                quat=(1, 0, 0, 1),
            )
            add_contact_pair(spec, name, geom.name)
        _add_contact_sensor(spec, _OBJECT.mjOBJ_GEOM, name)
    for foot in model.robot.feet:
        toe = foot.toe_sensor
        site = spec.body(foot.link).add_site(
            name=f"{foot.link}-toe", pos=toe.start_m, size=(toe.radius_m,) * 3
        )
        if toe.shape:
            apply_shape(spec, site, toe.shape)
        _add_contact_sensor(spec, _OBJECT.mjOBJ_SITE, site.name)
    for left, right in itertools.product(*model.self_colliding_capsules):
        add_contact_pair(spec, names[left], names[right])
    return spec.compile()


class MujocoPhysics:
    """A `PhysicsBackend` with one MuJoCo simulation for each environment."""

    def __init__(self, batch: EnvBatch) -> None:
        # Divergence is counted as a termination. By default MuJoCo would also write a log file.
        mujoco.set_mju_user_warning(lambda message: None)
        self._batch, self._robots, reduced = batch, batch.envs["robot"], batch.model
        self.model = model = build_reference_model(reduced)
        self.simulations = simulations = mujoco.batch.Batch(model, len(batch.envs), nthread=1)
        self.state = tuple(simulations.bind(name) for name in ("qpos", "qvel", "qfrc_applied"))
        joints = [model.joint(name) for name in reduced.joint_names]
        self.addresses = np.array([[j.qposadr[0] for j in joints], [j.dofadr[0] for j in joints]])
        """(2, joints) indices in `qpos` and in `qvel` of the reduced model's joints."""
        self.drives = np.zeros(len(batch.envs), make_drive_dtype(reduced.motor_count))
        self._contact_counts = simulations.bind("sensordata")
        self._geoms = tuple(
            simulations.expand(f"geom_{name}") for name in ("pos", "quat", "size", "rbound")
        )
        self._body_ids = [model.body(link.name).id for link in reduced.robot.links]
        self._arrays = {n: simulations.bind(n) for n in ("qpos", "qvel", "qacc_warmstart")}
        self._arrays["drives"] = self.drives
        self.state_dtype = np.dtype([(n, a.dtype, a.shape[1:]) for n, a in self._arrays.items()])

    def get_states(self) -> np.ndarray:
        """Return a copy of each simulation's state, and of its motor controllers'."""
        states = np.empty(len(self.drives), self.state_dtype)
        for name, array in self._arrays.items():
            states[name] = array
        return states

    def set_states(self, env_ids: np.ndarray, states: np.ndarray) -> None:
        """Restore one record of `get_states` for each of `env_ids`."""
        # This clears the warning counters, which would report an earlier divergence again.
        self.simulations.reset(env_ids, stage=mujoco.mjtStage.mjSTAGE_NONE)
        for name, array in self._arrays.items():
            array[env_ids] = states[name]

    def reset(self, env_ids: np.ndarray) -> None:
        """Adopt the parameters and the standing pose in the records `env_ids`, which are sorted."""
        model, simulations = self.model, self.simulations
        links, robots = self._batch.envs["links"][env_ids], self._robots[env_ids]
        bodies = np.ix_(env_ids, self._body_ids)
        mass_scale = (links["mass_kg"] / model.body_mass[self._body_ids])[..., None]
        simulations.expand("body_mass")[bodies] = links["mass_kg"]
        simulations.expand("body_inertia")[bodies] = model.body_inertia[self._body_ids] * mass_scale
        simulations.expand("body_ipos")[bodies] = links["centre_m"]
        dof_links = [self._body_ids.index(body) for body in model.dof_bodyid]
        joint_links = [self._body_ids.index(body) for body in model.jnt_bodyid]
        simulations.expand("dof_damping")[env_ids] = links["damping_nm_s"][:, dof_links]
        simulations.expand("jnt_stiffness")[env_ids] = links["stiffness_nm"][:, joint_links]
        simulations.expand("pair_friction")[env_ids, :, :2] = robots["friction"][:, None, None]
        simulations.set_const(env_ids)
        simulations.reset(env_ids, stage=mujoco.mjtStage.mjSTAGE_NONE)
        self.state[0][env_ids, :7] = np.column_stack([robots["position"], robots["orientation"]])
        self.drives[env_ids] = np.zeros((), self.drives.dtype)
        self.drives["angle"][env_ids] = robots["target"]

    def update_terrain(self) -> None:
        """Move the proxy geoms to the terrain around each running robot's capsules."""
        self._batch.launch(update_proxy_geoms, self._geoms)

    def run_substep(self, env_ids: np.ndarray, substep: int) -> None:
        """Advance the running environments, which are `env_ids`, by 0.5 ms."""
        self._batch.launch(drive_joints, self.drives, substep, self.addresses, self.state)
        self.simulations.step(env_ids)

    def read_state(self) -> None:
        """Copy the running simulations' poses and velocities into the records."""
        self._batch.launch(read_mujoco_state, self.addresses, self.state)

    def step(self) -> None:
        """Advance every running robot by one policy step."""
        env_ids = np.flatnonzero(self._batch.envs["episode"]["termination_reason"] == 0)
        self.update_terrain()
        contact_counts = np.zeros_like(self._contact_counts)
        for substep in range(SUBSTEPS):
            self.run_substep(env_ids, substep)
            contact_counts += self._contact_counts
        # MuJoCo responds to divergence with a silent reset, whose state must not be copied.
        warnings = self.simulations.warning[env_ids][:, _DIVERGENCE, 1]
        self._robots["diverged"][env_ids] = warnings.any(axis=1)
        self.read_state()
        self._report_contacts(env_ids, contact_counts[env_ids] > 0)

    def _report_contacts(self, env_ids: np.ndarray, in_contact: np.ndarray) -> None:
        robots, model = self._robots, self._batch.model
        capsules, robots["toe_hit"][env_ids] = np.split(in_contact, [model.capsule_count], axis=1)
        is_body = model.capsule_class == ContactClass.BODY
        robots["body_hit"][env_ids] = capsules[:, is_body].any(axis=1)
        for side in range(2):
            for field, contact_class in _SIDE_FIELDS.items():
                selected = (model.capsule_class == contact_class) & (model.capsule_side == side)
                robots[field][env_ids, side] = capsules[:, selected].any(axis=1)
