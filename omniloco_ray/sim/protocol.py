"""The interface through which learning, evaluation and Gymnasium drive environments."""

from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import ArrayLike

from omniloco_ray.robots.model import RobotModel

Sensor = Literal["height_map", "depth", "privileged"]


class VecEnv(Protocol):
    """A batch of robots, each in its own episode. An ended episode is frozen until its `reset`.

    Sensor noise is drawn once for each step, so reading a sensor twice gives the same values.
    """

    num_envs: int
    robot: RobotModel

    @property
    def termination_reasons(self) -> np.ndarray:
        """(num_envs,) `TerminationReason` values."""

    @property
    def running(self) -> np.ndarray:
        """(num_envs,) true where the episode has not ended."""

    @property
    def terminated(self) -> np.ndarray:
        """(num_envs,) true where the episode has ended in a fall, not at its time limit."""

    def reset(self, mask: np.ndarray | None = None) -> None:
        """Start new episodes where the (num_envs,) mask is true, or everywhere."""

    def step(self, actions: np.ndarray) -> np.ndarray:
        """Apply (num_envs, motors) offsets from the standing pose in rad; return the rewards."""

    def get_observations(self) -> np.ndarray:
        """Return (num_envs, ...) proprioceptive observations, followed by any extra ones."""

    def read_sensor(self, sensor: Sensor) -> np.ndarray:
        """Return the readings of one of the other sensors, with the environments on axis 0."""

    def set_command(self, command: ArrayLike, mask: np.ndarray | None = None) -> None:
        """Hold a `Command`, or (num_envs, 4) of them, until the episodes in `mask` end."""

    def state_dict(self) -> dict[str, Any]:
        """Return a copy of all that changes, as named arrays and plain values."""

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore what `state_dict` returned."""
