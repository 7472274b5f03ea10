"""Straightforward MuJoCo implementations for Cassie, against which speeds are given as ratios."""

from collections.abc import Callable

import mujoco
import numpy as np

from omniloco_ray.policy.files import StoredPolicy
from omniloco_ray.robots import CASSIE
from omniloco_ray.sim.mujoco_model import add_contact_pair, build_robot_spec
from omniloco_ray.sim.terrain import Terrain
from omniloco_robot.common import joints
from omniloco_robot.common.camera_model import CameraSettings, compute_lens_axes
from omniloco_robot.common.observation import build_observation

_FORWARD_COMMAND = np.array([0.5, 0, 0, 0.85])


def _get_joint_addresses(model: mujoco.MjModel, names: tuple[str, ...]) -> np.ndarray:
    """Return (2, joints) indices into `qpos` and `qvel`."""
    return np.array(
        [(model.joint(name).qposadr[0], model.joint(name).dofadr[0]) for name in names]
    ).T


class PlainLoop:
    """One `MjData` at 0.5 ms on a plane, with PD control in Python and a blind policy in numpy."""

    def __init__(self, blind_policy: StoredPolicy) -> None:
        spec = build_robot_spec(CASSIE)
        spec.worldbody.add_geom(name="floor", type=mujoco.mjtGeom.mjGEOM_PLANE, size=(0, 0, 1))
        for side in joints.SIDES:
            for link in ("foot", "tarsus", "heel-spring", "plantar-rod"):
                add_contact_pair(spec, f"{side}-{link}", "floor")
        self.model = spec.compile()
        self.data = mujoco.MjData(self.model)
        self._weights = {
            name: weight.astype(np.float32) for name, weight in blind_policy.weights.items()
        }
        width = blind_policy.spec.network.blind_width
        self._hidden_state, self._cell_state = np.zeros((2, 2, width), np.float32)
        self._motor_addresses = _get_joint_addresses(self.model, joints.MOTORS)
        self._passive_addresses = _get_joint_addresses(self.model, joints.PASSIVE_JOINTS)

    def _compute_action(self, observation: np.ndarray) -> np.ndarray:
        weights, hidden, cell = self._weights, self._hidden_state, self._cell_state
        features = (observation - weights["normaliser.centre"]) * weights["normaliser.scale"]
        for layer in range(2):
            gates = np.sum(
                [
                    weights[f"blind.lstm.weight_{suffix}_l{layer}"] @ inputs
                    + weights[f"blind.lstm.bias_{suffix}_l{layer}"]
                    for suffix, inputs in (("ih", features), ("hh", hidden[layer]))
                ],
                axis=0,
            ).reshape(4, -1)
            input_gate, forget_gate, _, output_gate = (1 + np.tanh(gates / 2)) / 2
            cell[layer] = forget_gate * cell[layer] + input_gate * np.tanh(gates[2])
            features = hidden[layer] = output_gate * np.tanh(cell[layer])
        return weights["blind.head.weight"] @ features + weights["blind.head.bias"]

    def step(self) -> None:
        """Simulate one 20 ms policy step."""
        qpos, qvel, applied_forces = self.data.qpos, self.data.qvel, self.data.qfrc_applied
        motor_positions, motor_dofs = self._motor_addresses
        passive_positions, passive_dofs = self._passive_addresses
        observation = build_observation(
            qpos[3:7],
            qvel[3:6],
            qpos[motor_positions],
            qvel[motor_dofs],
            qpos[passive_positions],
            qvel[passive_dofs],
            _FORWARD_COMMAND,
        )
        targets_rad = joints.STANDING_MOTORS_RAD + self._compute_action(observation)
        limits_nm = joints.PEAK_TORQUE_NM
        for _ in range(joints.PD_HZ // joints.POLICY_HZ):
            torques_nm = (
                joints.KP_NM_PER_RAD * (targets_rad - qpos[motor_positions])
                - joints.KD_NM_S_PER_RAD * qvel[motor_dofs]
            )
            applied_forces[motor_dofs] = np.clip(torques_nm, -limits_nm, limits_nm)
            mujoco.mj_step(self.model, self.data)


def make_multi_ray_caster(terrain: Terrain, cameras: CameraSettings) -> Callable[[], None]:
    """Return a function that renders a standing robot's views of the boxes with `mj_multiRay`."""
    spec = build_robot_spec(CASSIE)
    spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_PLANE, size=(0, 0, 1))
    for x_min, x_max, y_min, y_max, top in terrain.boxes:
        centre = ((x_min + x_max) / 2, (y_min + y_max) / 2, 0)
        half_size = ((x_max - x_min) / 2, (y_max - y_min) / 2, top)
        spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_BOX, pos=centre, size=half_size)
    model = spec.compile()
    data = mujoco.MjData(model)
    mujoco.mj_forward(model, data)
    pixel_rays = cameras.compute_pixel_rays().reshape(-1, 3)
    views = []
    for mount in cameras.mounts.values():
        axes = compute_lens_axes(np.radians([mount.yaw_deg, mount.pitch_down_deg, 0]))
        views.append((data.qpos[:3] + mount.position_m, (pixel_rays @ axes).ravel()))
    ray_count = len(pixel_rays)
    geom_ids = np.empty(ray_count, np.int32)
    distances_m = np.empty(ray_count)
    pelvis_id = model.body("pelvis").id

    def cast_rays() -> None:
        for origin, directions in views:
            mujoco.mj_multiRay(
                model,
                data,
                origin,
                directions,
                None,
                True,
                pelvis_id,
                geom_ids,
                distances_m,
                None,
                ray_count,
                cameras.far_m,
            )

    return cast_rays
