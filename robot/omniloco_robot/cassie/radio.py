"""The operator's radio, with the channels that the Oregon State laboratory uses."""

from enum import Enum

import numpy as np

CHANNEL_COUNT = 16
FORWARD = 0
RIGHTWARD = 1
TURN_RIGHT = 3
HEIGHT = 5
TORQUE_SWITCH = 8
MODE_SWITCH = 9
HANDOVER_SWITCH = 10
MARKER = 15
STICKS = slice(FORWARD, TURN_RIGHT + 1)
DEAD_ZONE = 0.05


class ModeSwitch(Enum):
    """The mode switch's positions, by their channel's value."""

    DAMPING = -1
    WALK = 0
    ZERO_TORQUE = 1


def get_mode_switch(channels: np.ndarray) -> ModeSwitch:
    """Return the mode switch's position in the (16,) `channels`."""
    value = channels[MODE_SWITCH]
    if value < -0.5:
        return ModeSwitch.DAMPING
    return ModeSwitch.ZERO_TORQUE if value > 0.5 else ModeSwitch.WALK


def is_torque_enabled(channels: np.ndarray) -> bool:
    """Return whether the torque switch is at +1, as Agility's safety layer requires."""
    return bool(channels[TORQUE_SWITCH] >= 1)


def is_handover_on(channels: np.ndarray) -> bool:
    """Return whether the switch that returns control to a program is at +1."""
    return bool(channels[HANDOVER_SWITCH] > 0.5)


def are_sticks_centred(channels: np.ndarray) -> bool:
    """Return whether every stick axis is within `DEAD_ZONE`."""
    return bool((np.abs(channels[STICKS]) <= DEAD_ZONE).all())
