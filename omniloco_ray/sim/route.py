"""A path of waypoints through a course."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from omniloco_robot.common.schema import SettingsModel

Metres = Annotated[float, Field(ge=-1000, le=1000)]
Point = tuple[Metres, Metres]
Facing = Literal["forward", "backward", "left", "right"]
MAX_TIMEOUT_S = 600
_TURN_S_PER_RAD = 5 / (np.pi / 2)
DEFAULT_SPEEDS_M_S: dict[Facing, float] = {
    "forward": 0.5,
    "backward": 0.4,
    "left": 0.35,
    "right": 0.35,
}


class Route(SettingsModel):
    """The robot starts at the origin, and walks to each waypoint in turn."""

    waypoints_m: Annotated[tuple[Point, ...], Field(min_length=1, max_length=1000)]
    speed_m_s: Annotated[float, Field(ge=0.05, le=3)] | None = None
    """By default 0.5 forward, 0.4 backward and 0.35 sideways."""
    timeout_s: Annotated[float, Field(ge=1, le=MAX_TIMEOUT_S)] | None = None
    """By default 10 s more than twice the time at `speed_m_s`, plus 5 s for each 90° turn."""
    facing: Facing = "forward"
    """The side of the robot that leads."""

    def get_points_m(self) -> np.ndarray:
        """Return the (n, 2) origin and waypoints, without immediate repetitions."""
        points_m = np.array([(0, 0), *self.waypoints_m], float)
        return points_m[np.append(True, np.diff(points_m, axis=0).any(axis=1))]

    def get_speed_m_s(self) -> float:
        """Return `speed_m_s` or its default."""
        return self.speed_m_s or DEFAULT_SPEEDS_M_S[self.facing]

    def get_timeout_s(self) -> float:
        """Return `timeout_s` or its default."""
        segments_m = np.diff(self.get_points_m() @ [1, 1j])
        walking_s = np.abs(segments_m).sum() / self.get_speed_m_s()
        turning_s = np.abs(np.angle(segments_m[1:] / segments_m[:-1])).sum() * _TURN_S_PER_RAD
        return self.timeout_s or float(min(10 + 2 * walking_s + turning_s, MAX_TIMEOUT_S))
