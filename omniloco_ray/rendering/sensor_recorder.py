"""Keep the sensor readings that a policy receives."""

from typing import Any, cast

import numpy as np

from omniloco_ray.evaluation.episodes import Controller
from omniloco_ray.sim.protocol import Sensor
from omniloco_ray.sim.vec_env import LocomotionVecEnv


class SensorRecorder:
    """Stands in for an environment in calls of a controller, and keeps what its sensor read.

    An encoder's own input need not be an image, and a second reading would double the cost.
    """

    def __init__(self, env: LocomotionVecEnv) -> None:
        self._env = env
        self.readings: np.ndarray | None = None
        """(num_envs, ...) the latest height maps or depth images."""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._env, name)

    def read_sensor(self, sensor: Sensor) -> np.ndarray:
        """Read the environment's sensor, and keep the result."""
        self.readings = self._env.read_sensor(sensor)
        return self.readings

    def compute_actions(self, controller: Controller, step: int) -> np.ndarray:
        """Return the controller's actions for the environment."""
        return controller(cast(LocomotionVecEnv, self), step)
