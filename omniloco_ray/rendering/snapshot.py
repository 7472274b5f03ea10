"""All that is drawn of one robot at one step, copied from either simulator."""

from dataclasses import dataclass

import numpy as np

from omniloco_ray.robots import RobotModel
from omniloco_ray.sim.terminations import FIRST_FALL, TerminationReason
from omniloco_ray.sim.vec_env import LocomotionVecEnv
from omniloco_robot.common.camera_model import CameraSettings
from omniloco_robot.common.joints import POLICY_HZ
from omniloco_robot.common.observation import compute_yaw


@dataclass(frozen=True)
class Snapshot:
    """One environment's state after `step_count` steps of an episode."""

    robot: RobotModel
    cameras: CameraSettings
    step_count: int
    termination_reason: TerminationReason
    state: np.void
    """A record of `LocomotionVecEnv.robot_states`."""
    body_frames: np.void
    """A record of `LocomotionVecEnv.get_body_frames`."""
    command: np.ndarray
    """(4,) the values of the fields of `Command`."""
    sensor_input: np.ndarray | None
    """The policy's most recent height map in m, or depth images."""
    height_map_m: np.ndarray
    """(60, 40) the exact heights from the base, as in `LocomotionVecEnv.get_height_maps`."""

    @property
    def has_depth_images(self) -> bool:
        """Whether `sensor_input` holds (cameras, rows, columns) depth images."""
        return self.sensor_input is not None and self.sensor_input.ndim == 3

    @property
    def time_s(self) -> float:
        """The simulated time since the episode began."""
        return self.step_count / POLICY_HZ

    @property
    def position_m(self) -> np.ndarray:
        """(3,) the base's position in the world."""
        return self.state["position"]

    @property
    def capsule_ends_m(self) -> np.ndarray:
        """(capsules, 2, 3) the ends of `robot.capsules` in the world."""
        return self.state["capsules"][: len(self.robot.capsules)]

    @property
    def yaw_rad(self) -> float:
        """The base's heading."""
        return float(compute_yaw(self.state["orientation"]))

    @property
    def has_fallen(self) -> bool:
        """Whether the episode has ended in a fall."""
        return self.termination_reason >= FIRST_FALL

    def compute_commanded_velocity(self) -> tuple[float, float]:
        """Return the commanded speed in m/s, and its world-frame bearing in rad."""
        forward_m_s, leftward_m_s = self.command[:2]
        bearing_rad = self.yaw_rad + np.arctan2(leftward_m_s, forward_m_s)
        return np.hypot(forward_m_s, leftward_m_s), bearing_rad

    def describe_command(self) -> str:
        """Format the command as one line of text."""
        forward_m_s, leftward_m_s, yaw_rate_rad_s, height_m = self.command
        return (
            f"forward {forward_m_s:+z.2f} m/s   left {leftward_m_s:+z.2f} m/s   "
            f"turn {yaw_rate_rad_s:+z.2f} rad/s   height {height_m:.2f} m"
        )

    def describe_status(self) -> str:
        """Return the cause of a fall, or else the elapsed time."""
        if self.has_fallen:
            return f"fell: {self.termination_reason.name.lower().replace('_', ' ')}"
        return f"simulated, {self.time_s:4.1f} s"


def take_snapshot(
    env: LocomotionVecEnv, index: int = 0, readings: np.ndarray | None = None
) -> Snapshot:
    """Copy the state of environment `index`, and its row of the (num_envs, ...) `readings`."""
    return Snapshot(
        env.robot,
        env.settings.cameras,
        int(env.episode_steps[index]),
        TerminationReason(env.termination_reasons[index]),
        env.robot_states[index].copy(),
        env.get_body_frames()[index].copy(),
        env.gaits["command"][index].copy(),
        None if readings is None else readings[index].copy(),
        env.get_height_maps(exact=True)[index].copy(),
    )
