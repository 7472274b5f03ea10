"""One reference robot as its own computer presents it: torques in and readings out, at 2 kHz."""

import numpy as np

from omniloco_ray.sim.kernels.mujoco_coupling import SUBSTEPS
from omniloco_ray.sim.kernels.reset import resume_episode
from omniloco_ray.sim.mujoco_backend import MujocoPhysics
from omniloco_ray.sim.scenario import Scenario
from omniloco_ray.sim.settings import EnvSettings, RandomisationSettings
from omniloco_ray.sim.vec_env import LocomotionVecEnv
from omniloco_robot.cassie.link import DAMPING
from omniloco_robot.common.camera_model import CameraSettings
from omniloco_robot.common.joints import KD_NM_S_PER_RAD, KP_NM_PER_RAD, PD_HZ

_ENV_IDS, _MASK = np.zeros(1, np.int64), np.ones(1, bool)
# The rope goes taut this far below the standing pose, with the feet flat and the knees bent.
_ROPE_DROP_M, _SETTLE_S, _RELEASE_S = 0.25, 1.5, 1.0
_ROPE_N_PER_M, _ROPE_N_S_PER_M = 20_000, 1000
_GUIDE_N_PER_M, _GUIDE_N_S_PER_M, _GUIDE_NM_PER_RAD, _GUIDE_NM_S_PER_RAD = 500, 100, 1500, 30


class TorqueControlledCassie:
    """The nominal Cassie on a scenario's terrain. `seed` keys its cameras' noise."""

    def __init__(self, scenario: Scenario, cameras: CameraSettings, seed: int = 0) -> None:
        nominal = RandomisationSettings(strength=0)
        settings = EnvSettings(randomisation=nominal, cameras=cameras, reward={})
        self._env = LocomotionVecEnv(settings, 1, seed, "reference", lambda rng: scenario)
        assert isinstance(self._env.physics, MujocoPhysics)
        self._physics = self._env.physics
        self.qpos, self.qvel, self._applied = (array[0] for array in self._physics.state)
        self._motor_dofs = self._physics.addresses[1, self._env.batch.model.motor_joints]
        self._robot, self._drive = self._env.batch.envs["robot"][0], self._physics.drives[0]
        self.reset_in_harness()

    def reset_in_harness(self) -> None:
        """Return to the start, at rest on a rope, with a guide that keeps the pelvis level.

        Both are released once the legs have carried the robot for a second.
        """
        self._env.reset()
        # Raised after the reset, it scales only the cameras' per-frame noise.
        self._env.batch.envs["episode"]["strength"] = 1
        self._harness_pose, self._substep = self.qpos[:7].copy(), 0
        self._harness_pose[2] -= _ROPE_DROP_M
        self.harnessed = True
        for _ in range(round(_SETTLE_S * PD_HZ)):
            self._slack_s = 0.0
            self.apply_torques(-DAMPING.kd * self.get_motor_readings()[1])

    def get_motor_readings(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the (10,) angles and speeds that the robot's own PD loop reads, 0.5 ms old."""
        return self._drive["angle"], self._drive["speed"]

    def get_joint_readings(self) -> tuple[np.ndarray, np.ndarray]:
        """Return (14,) angles and speeds, in the order of `ReducedModel.joint_names`."""
        return self.qpos[self._physics.addresses[0]], self.qvel[self._physics.addresses[1]]

    def get_torques_nm(self) -> np.ndarray:
        """Return the (10,) torques that the motors applied in the last step."""
        return self._applied[self._motor_dofs]

    def capture_depth_images(self) -> np.ndarray:
        """Return (cameras, rows, columns) noisy depths in m from the present pose; a hole is 0."""
        self._physics.read_state()
        self._env.batch.launch(resume_episode, _MASK)
        return self._env.cameras.render_raw_images()[0]

    def apply_torques(self, torques_nm: np.ndarray) -> None:
        """Advance 0.5 ms. The (10,) torques pass the safety layer, motor curve and delay."""
        if self._substep == 0:
            self._physics.read_state()
            self._physics.update_terrain()
        # The target at which the motor model's own PD gives exactly these torques.
        angle, speed = self.get_motor_readings()
        target = angle + (torques_nm + KD_NM_S_PER_RAD * speed) / KP_NM_PER_RAD
        self._robot["target"] = self._robot["previous_target"] = target
        if self.harnessed:
            self._apply_harness()
        self._physics.run_substep(_ENV_IDS, self._substep)
        self._substep = (self._substep + 1) % SUBSTEPS

    def _apply_harness(self) -> None:
        offset, velocity = self.qpos[:3] - self._harness_pose[:3], self.qvel[:3]
        force = -_GUIDE_N_PER_M * offset - _GUIDE_N_S_PER_M * velocity
        tension = -_ROPE_N_PER_M * offset[2] - _ROPE_N_S_PER_M * velocity[2]
        force[2] = max(tension, 0) if offset[2] < 0 else 0
        # Twice the vector part of the rotation from the harness's heading gives small angles.
        (cos, _, _, sin), (w, x, y, z) = self._harness_pose[3:], self.qpos[3:7]
        angles = 2 * np.array([cos * x + sin * y, cos * y - sin * x, cos * z - sin * w])
        moment = -_GUIDE_NM_PER_RAD * angles - _GUIDE_NM_S_PER_RAD * self.qvel[3:6]
        self._slack_s = 0 if offset[2] < 0 else self._slack_s + 1 / PD_HZ
        self.harnessed = self._slack_s < _RELEASE_S
        self._robot["push"], self._applied[3:6] = self.harnessed * force, self.harnessed * moment
