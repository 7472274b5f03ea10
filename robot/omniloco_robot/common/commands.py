"""A policy's command, and its valid ranges."""

from typing import NamedTuple

from omniloco_robot.common.joints import WALKING_HEIGHT_M
from omniloco_robot.common.schema import PositiveRange, Range, SettingsModel


class Command(NamedTuple):
    """Target velocities and height, in the order of the observation's last four values."""

    forward_m_s: float = 0.0
    leftward_m_s: float = 0.0
    yaw_rate_rad_s: float = 0.0
    height_m: float = WALKING_HEIGHT_M
    """Of the pelvis over the ground under the lower foot."""

    @property
    def is_moving(self) -> bool:
        """Whether any velocity is not zero."""
        return bool(self.forward_m_s or self.leftward_m_s or self.yaw_rate_rad_s)


class CommandRanges(SettingsModel):
    """The [low, high] range of each field of `Command`."""

    forward_m_s: Range = (-0.6, 1.0)
    leftward_m_s: Range = (-0.45, 0.45)
    yaw_rate_rad_s: Range = (-0.3927, 0.3927)
    height_m: PositiveRange = (0.5, 0.95)
    """Of the pelvis over the ground under the lower foot."""

    @property
    def ranges(self) -> tuple[tuple[float, float], ...]:
        """The four ranges, in the order of `Command`."""
        return self.forward_m_s, self.leftward_m_s, self.yaw_rate_rad_s, self.height_m
