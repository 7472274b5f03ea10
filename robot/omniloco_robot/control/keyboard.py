"""Keys in place of the radio's sticks and mode switch, for simulation."""

import os
import sys
import termios
import threading
import tty
from contextlib import suppress

import numpy as np

from omniloco_robot.cassie import radio
from omniloco_robot.cassie.radio import ModeSwitch
from omniloco_robot.common.schema import UserError

KEY_HELP = (
    "Enter arms, Space damps. w s forward, a d sideways, q e turn, r f height, x steps in place, "
    "p hands over to a program."
)
_INCREMENT = 0.125
_KEY_CHANNELS = {
    "sw": radio.FORWARD,
    "ad": radio.RIGHTWARD,
    "qe": radio.TURN_RIGHT,
    "fr": radio.HEIGHT,
}
_OVERRIDDEN_CHANNELS = [
    *range(radio.STICKS.stop),
    radio.HEIGHT,
    radio.MODE_SWITCH,
    radio.HANDOVER_SWITCH,
]


class Keyboard:
    """Reads the terminal on a thread, and emulates radio channels."""

    def __init__(self) -> None:
        if not sys.stdin.isatty():
            raise UserError("--keyboard needs a terminal.")
        self._channels = np.zeros(radio.CHANNEL_COUNT)
        self._channels[radio.MODE_SWITCH] = ModeSwitch.DAMPING.value
        self._terminal = sys.stdin.fileno()
        self._saved_attributes = termios.tcgetattr(self._terminal)
        tty.setcbreak(self._terminal)
        threading.Thread(target=self._read_keys, daemon=True).start()

    def _read_keys(self) -> None:
        with suppress(OSError):
            while key := os.read(self._terminal, 1):
                self._apply_key(key.decode("latin-1").lower())
        # A closed terminal leaves the robot stepping in place.
        self._apply_key("x")

    def _apply_key(self, key: str) -> None:
        channels = self._channels
        channels[radio.HANDOVER_SWITCH] = key == "p"
        if key in " x":
            channels[radio.STICKS] = 0
        if key in " \r\n":
            channels[radio.MODE_SWITCH] = (
                ModeSwitch.DAMPING if key == " " else ModeSwitch.WALK
            ).value
        for keys, channel in _KEY_CHANNELS.items():
            if key in keys:
                change = _INCREMENT if key == keys[1] else -_INCREMENT
                channels[channel] = np.clip(channels[channel] + change, -1, 1)

    def override_channels(self, channels: np.ndarray) -> np.ndarray:
        """Return `channels` with the emulated ones replaced. The torque switch is not emulated."""
        merged = channels.copy()
        merged[_OVERRIDDEN_CHANNELS] = self._channels[_OVERRIDDEN_CHANNELS]
        return merged

    def close(self) -> None:
        """Restore the terminal's attributes."""
        with suppress(termios.error):
            termios.tcsetattr(self._terminal, termios.TCSANOW, self._saved_attributes)
