"""Reflection about the robot's sagittal plane."""

from torch import Tensor

from omniloco_ray.robots import CASSIE
from omniloco_ray.robots.model import MirrorMap, RobotModel


def _apply_mirror(values: Tensor, mirror: MirrorMap) -> Tensor:
    return values[..., mirror.source] * values.new_tensor(mirror.sign)


def mirror_observation(observations: Tensor, robot: RobotModel = CASSIE) -> Tensor:
    """Reflect (..., observation_size) observations."""
    return _apply_mirror(observations, robot.observation_mirror)


def mirror_action(actions: Tensor, robot: RobotModel = CASSIE) -> Tensor:
    """Reflect (..., action_size) actions."""
    return _apply_mirror(actions, robot.action_mirror)


def mirror_map(maps: Tensor) -> Tensor:
    """Reflect (..., rows, columns) height maps, pooled or not. Columns run from right to left."""
    return maps.flip(-1)
