"""Timed operator inputs and injected faults for the simulated robot."""

from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from omniloco_robot.cassie import radio
from omniloco_robot.cassie.radio import ModeSwitch
from omniloco_robot.common.schema import (
    Fraction,
    NonNegative,
    SettingsModel,
    read_toml,
    validate_model,
)

Stick = Annotated[float, Field(ge=-1, le=1)]


class ScriptEvent(SettingsModel):
    """A `[[cue]]` table. A field that is not set keeps its value, except for `hang`."""

    seconds: NonNegative
    """From the first command that the robot receives."""
    mode: Literal["damping", "walk", "zero_torque"] = "damping"
    torque: bool = True
    forward: Stick = 0
    leftward: Stick = 0
    turn_left: Stick = 0
    height: Stick = 0
    handover: bool = False
    """The switch whose change to true returns control to a program."""
    radio_good: bool = True
    charge: Fraction = 1
    diagnostic: Annotated[int, Field(ge=0, lt=2**15)] = 0
    unplugged: tuple[str, ...] = ()
    """Cameras that give no frames."""
    hang: bool = False
    """Put the robot back in its harness at the start."""

    def merge_event(self, later: "ScriptEvent") -> "ScriptEvent":
        """Return this event with the fields that `later` sets."""
        return self.model_copy(update={"hang": False} | later.model_dump(exclude_unset=True))

    def get_channels(self) -> np.ndarray:
        """Return the (16,) radio channels."""
        channels = np.zeros(radio.CHANNEL_COUNT)
        channels[radio.FORWARD], channels[radio.HEIGHT] = self.forward, self.height
        channels[radio.RIGHTWARD], channels[radio.TURN_RIGHT] = -self.leftward, -self.turn_left
        channels[radio.TORQUE_SWITCH] = 1 if self.torque else -1
        channels[radio.MODE_SWITCH] = ModeSwitch[self.mode.upper()].value
        channels[radio.HANDOVER_SWITCH] = self.handover
        return channels


class Script(SettingsModel):
    """The content of a `--script` file."""

    cue: tuple[ScriptEvent, ...] = Field(min_length=1)


ARM_AND_WALK = Script(
    cue=(ScriptEvent(seconds=1, mode="walk"), ScriptEvent(seconds=4, forward=0.5))
)


def read_script(path: Path) -> Script:
    """Read a script file, or raise `UserError`."""
    return validate_model(Script, read_toml(path), str(path))
