"""The sources of a policy's command, and the limits that apply to all of them."""

from typing import Protocol

import numpy as np

from omniloco_robot.cassie import radio
from omniloco_robot.cassie.link import RobotState
from omniloco_robot.common.commands import Command, CommandRanges
from omniloco_robot.common.joints import POLICY_STEP_S

MAX_SLEW_RATES = np.array([1.0, 1.0, 1.5, 0.15])
"""The largest change of each field of `Command` in one second."""
_VELOCITIES = slice(0, 3)
_CHANNELS = [radio.FORWARD, radio.RIGHTWARD, radio.TURN_RIGHT, radio.HEIGHT]
_CHANNEL_SIGNS = np.array([1, -1, -1, 1])


class CommandSource(Protocol):
    """Supplies the requested command. It cannot arm the robot, and its methods must not block."""

    def read_command(self, state: RobotState) -> Command:
        """Return the request for the policy step on `state`. Called once a step while walking."""

    def is_neutral(self, state: RobotState) -> bool:
        """Return whether no motion is requested, which ends the hold after a loss of vision."""


def _zero_opposing_velocities(command: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """Zero each velocity of the (4,) `command` that lacks the sign of its entry in `directions`.

    A trained range may exclude zero, but the robot must move only in a requested direction.
    """
    is_opposing = np.zeros(len(command), bool)
    is_opposing[_VELOCITIES] = (command * np.sign(directions))[_VELOCITIES] <= 0
    return np.where(is_opposing, 0.0, command)


class RadioCommandSource:
    """Maps each stick's and the knob's travel linearly onto its trained range."""

    def __init__(self, ranges: CommandRanges) -> None:
        self._low, self._high = np.array(ranges.ranges).T
        self._centre = np.clip(Command(), self._low, self._high)

    def read_command(self, state: RobotState) -> Command:
        """Return the command for the radio channels of `state`."""
        deflections = _CHANNEL_SIGNS * np.clip(state.channels[_CHANNELS], -1, 1)
        deflections[np.abs(deflections) <= radio.DEAD_ZONE] = 0
        bounds = np.where(deflections > 0, self._high, self._low)
        command = self._centre + np.abs(deflections) * (bounds - self._centre)
        return Command(*_zero_opposing_velocities(command, deflections).tolist())

    def is_neutral(self, state: RobotState) -> bool:
        """Return whether the sticks are centred."""
        return radio.are_sticks_centred(state.channels)


class CommandLimiter:
    """Clips requests to the trained ranges, and limits their rate of change."""

    def __init__(self, ranges: CommandRanges) -> None:
        self._low, self._high = np.array(ranges.ranges).T
        self._previous: np.ndarray | None = None

    def limit_command(self, request: Command, hold: bool) -> Command:
        """Return the next policy step's command. With `hold`, the velocities ramp to zero.

        The first command starts from zero velocity at the requested height.
        """
        requested = np.array(request, float)
        if not np.isfinite(requested).all():
            raise FloatingPointError(f"the requested {request} is not finite")
        target = _zero_opposing_velocities(np.clip(requested, self._low, self._high), requested)
        stationary = np.array(Command(height_m=target[-1]))
        previous = stationary if self._previous is None else self._previous
        max_change = MAX_SLEW_RATES * POLICY_STEP_S
        change = np.clip((stationary if hold else target) - previous, -max_change, max_change)
        self._previous = command = previous + change
        return Command(*command.tolist())
