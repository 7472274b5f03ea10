"""Robot descriptions: the values that simulators and policies are built for."""

from omniloco_ray.robots.cassie import CASSIE
from omniloco_ray.robots.model import RobotModel

ROBOTS: dict[str, RobotModel] = {CASSIE.name: CASSIE}
"""The built-in robots by name."""
