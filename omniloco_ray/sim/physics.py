"""The interface of a physics backend, and the fast one."""

from typing import Protocol

import numpy as np

from omniloco_ray.sim.env_batch import EnvBatch
from omniloco_ray.sim.kernels.stepping import step_physics


class PhysicsBackend(Protocol):
    """Advances the robot records of an `EnvBatch`."""

    state_dtype: np.dtype
    """The record of one environment's state outside the `EnvBatch`."""

    def get_states(self) -> np.ndarray:
        """Return a copy of each environment's `state_dtype` record."""

    def set_states(self, env_ids: np.ndarray, states: np.ndarray) -> None:
        """Restore one record for each of `env_ids`."""

    def reset(self, env_ids: np.ndarray) -> None:
        """Adopt the parameters and the standing pose in the records `env_ids`, which are sorted."""

    def step(self) -> None:
        """Advance every running robot by one policy step towards its PD targets."""


class FastPhysics:
    """The reduced model, whose whole state is in the records."""

    state_dtype: np.dtype = np.dtype([])

    def __init__(self, batch: EnvBatch) -> None:
        self._batch = batch

    def get_states(self) -> np.ndarray:
        """Return records without fields."""
        return np.zeros(len(self._batch.envs), self.state_dtype)

    def set_states(self, env_ids: np.ndarray, states: np.ndarray) -> None:
        """Do nothing: there is no state outside the records."""

    def reset(self, env_ids: np.ndarray) -> None:
        """Do nothing: there is no state outside the records."""

    def step(self) -> None:
        """Advance every running robot by one policy step."""
        self._batch.launch(step_physics)
