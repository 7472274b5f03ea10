"""The environment behind Gymnasium's interfaces. Importing this registers it."""

from typing import Any, ClassVar, NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import ArrayLike

from omniloco_ray.robots import CASSIE, RobotModel
from omniloco_ray.sim.kernels.height_map import COLUMNS, ROWS
from omniloco_ray.sim.kernels.privileged import get_privileged_size
from omniloco_ray.sim.protocol import Sensor
from omniloco_ray.sim.robot_settings import build_default_settings, load_robot_file
from omniloco_ray.sim.settings import EnvSettings, Simulator
from omniloco_ray.sim.terminations import TerminationReason
from omniloco_ray.sim.vec_env import LocomotionVecEnv
from omniloco_robot.common.observation import compute_yaw
from omniloco_robot.common.schema import expand_user_path, validate_model

# The time limit and a fall end an episode long before any value comes near this.
_BOUND = 1000.0
ACTION_LIMIT_RAD = np.pi
"""Policies get torque from PD targets far past the joints' ranges. This much saturates a motor."""


class SensorObservation(dict[str, np.ndarray]):
    """An observation with sensors, which lets `Agent` match the cameras by name."""

    camera_names: tuple[str, ...] | None = None
    """In the order of the camera axis of `depth`."""


class Pose(NamedTuple):
    """The pelvis in the world. A vector environment's arrays have the robots on axis 0."""

    position_m: np.ndarray
    orientation: np.ndarray
    """(w, x, y, z)."""
    yaw_rad: np.ndarray


def _get_robot(settings: EnvSettings | dict[str, Any] | None) -> RobotModel:
    robot = settings.get("robot", CASSIE) if isinstance(settings, dict) else CASSIE
    return robot if isinstance(robot, RobotModel) else load_robot_file(expand_user_path(str(robot)))


def _build_settings(
    settings: EnvSettings | dict[str, Any] | None, robot: RobotModel, max_episode_steps: int | None
) -> EnvSettings:
    """As in a settings file, a table changes only the keys that it names."""
    if isinstance(settings, EnvSettings):
        # A stage's settings are a subclass, with further keys for training.
        values = settings.model_dump(include=set(EnvSettings.model_fields))
    else:
        tables = {key: table for key, table in (settings or {}).items() if key != "robot"}
        given = validate_model(EnvSettings, tables, "settings").model_dump(exclude_unset=True)
        defaults = build_default_settings(robot).model_dump()
        values = {key: table | given.get(key, {}) for key, table in defaults.items()}
    # To Gymnasium, -1 means no limit besides the environment's own.
    if max_episode_steps not in (None, -1):
        values["episode"]["steps"] = max_episode_steps
    return validate_model(EnvSettings, values, "max_episode_steps")


class CassieVectorEnv(VectorEnv):
    """Observations are (num_envs, 39), or with `sensors` a dict with those as `proprioception`.

    `settings["robot"]` replaces Cassie by a `RobotModel` or a robot file, which changes the sizes.
    An action is the PD targets' offset from the standing pose in rad. The step after an episode's
    last one resets that robot and ignores its action.
    """

    metadata: ClassVar[dict[str, Any]] = {"autoreset_mode": AutoresetMode.NEXT_STEP}  # type: ignore[misc]

    def __init__(
        self,
        num_envs: int = 1,
        settings: EnvSettings | dict[str, Any] | None = None,
        sensors: tuple[Sensor, ...] = (),
        simulator: Simulator = "fast",
        max_episode_steps: int | None = None,
    ) -> None:
        self.num_envs = num_envs
        robot = _get_robot(settings)
        env_settings = _build_settings(settings, robot, max_episode_steps)
        self.world = LocomotionVecEnv(env_settings, num_envs, simulator=simulator, robot=robot)
        cameras = self.world.settings.cameras
        available = {
            "height_map": spaces.Box(-_BOUND, _BOUND, (ROWS, COLUMNS)),
            "depth": spaces.Box(0, 1, cameras.shape),
            "privileged": spaces.Box(-_BOUND, _BOUND, (get_privileged_size(self.world.robot),)),
        }
        if unknown := set(sensors) - set(available):
            raise ValueError(
                f"unknown sensors {sorted(unknown)}; choose from {', '.join(available)}"
            )
        self._sensors = sensors
        proprioception_space = spaces.Box(-_BOUND, _BOUND, (self.world.observation_size,))
        chosen = {"proprioception": proprioception_space} | {
            name: available[name] for name in sensors
        }
        self.single_observation_space = (
            spaces.Dict(dict(chosen)) if sensors else proprioception_space
        )
        self.single_action_space = spaces.Box(
            -ACTION_LIMIT_RAD, ACTION_LIMIT_RAD, (self.world.robot.action_size,)
        )
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def get_observations(self, index: int | slice = slice(None)) -> Any:
        """Return the present observation of every robot, or of the one at `index`."""
        proprioception = self.world.get_observations()[index]
        if not self._sensors:
            return proprioception
        parts = SensorObservation(proprioception=proprioception)
        parts.update({name: self.world.read_sensor(name)[index] for name in self._sensors})
        parts.camera_names = tuple(self.world.settings.cameras.mounts)
        return parts

    def get_pose(self, index: int | slice = slice(None)) -> Pose:
        """Return the true pose of every pelvis, or of the one at `index`."""
        robots = self.world.robot_states[index]
        orientation = robots["orientation"].copy()
        return Pose(robots["position"].copy(), orientation, compute_yaw(orientation))

    def set_command(self, command: ArrayLike, mask: np.ndarray | None = None) -> Any:
        """Hold a command, or (num_envs, 4) of them, until the episodes in `mask` end.

        Returns the observation with the new command, to act on in place of the last one.
        """
        self.world.set_command(command, mask)
        return self.get_observations()

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Start new episodes everywhere, or where `options["reset_mask"]` is true."""
        super().reset(seed=seed)
        self.world.rng = self.np_random
        self.world.reset((options or {}).get("reset_mask"))
        return self.get_observations(), {}

    def step(self, actions: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        """Advance by 20 ms. `info["ending"]` holds each robot's `TerminationReason`."""
        env = self.world
        had_ended = ~env.running
        rewards = env.step(np.reshape(actions, env.actions.shape))
        env.reset(had_ended)
        reasons = env.termination_reasons
        truncated = reasons == TerminationReason.TIME_LIMIT
        info = {"ending": reasons, "_ending": ~env.running}
        return self.get_observations(), rewards, env.terminated, truncated, info


class CassieEnv(gymnasium.Env[Any, np.ndarray]):
    """One robot. It takes the vector environment's keywords, and is far slower for each robot."""

    def __init__(self, **keywords: Any) -> None:
        self._vector_env = CassieVectorEnv(1, **keywords)
        self.world = self._vector_env.world
        self.observation_space = self._vector_env.single_observation_space
        self.action_space = self._vector_env.single_action_space

    def get_pose(self) -> Pose:
        """Return the pelvis's true pose."""
        return self._vector_env.get_pose(0)

    def set_command(self, command: ArrayLike) -> Any:
        """Hold a command until the episode ends; return the observation with it."""
        self.world.set_command(command)
        return self._vector_env.get_observations(0)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Start a new episode."""
        super().reset(seed=seed)
        self.world.rng = self.np_random
        self.world.reset()
        return self._vector_env.get_observations(0), {}

    def step(self, action: np.ndarray) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Advance by 20 ms. `info["ending"]` is the `TerminationReason`."""
        env = self.world
        reward = float(env.step(np.reshape(action, env.actions.shape))[0])
        reason = TerminationReason(env.termination_reasons[0])
        terminated, truncated = bool(env.terminated[0]), reason == TerminationReason.TIME_LIMIT
        return (
            self._vector_env.get_observations(0),
            reward,
            terminated,
            truncated,
            {"ending": reason},
        )


# The entry points are the subclasses that add `render_mode`.
gymnasium.register(
    "omniloco/Cassie-v0",
    "omniloco_ray.rendering.gym:RenderedCassieEnv",
    vector_entry_point="omniloco_ray.rendering.gym:RenderedCassieVectorEnv",
)
