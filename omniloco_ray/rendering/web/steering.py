"""The widgets and hotkeys that command and push the robot, and blank its cameras."""

import math
from functools import partial
from typing import Any

import numpy as np
import viser

from omniloco_ray.evaluation.field_suite import PUSH_DURATION_S, PUSH_FORCE_N
from omniloco_ray.evaluation.route_follower import FACING_DIRECTIONS
from omniloco_ray.rendering.playback import COMMAND_INCREMENTS, Playback
from omniloco_ray.rendering.web.inputs import InputQueue, set_widget_value
from omniloco_ray.rendering.web.panels import TextBlock

# The slider's label, and the keys that raise and lower it, for each field of `Command`.
# viser moves the camera with the arrow keys and with W, A, S, D, Q and E.
_FIELDS: tuple[tuple[str, Any, Any], ...] = (
    ("Forward, m/s", "I", "K"),
    ("Left, m/s", "J", "L"),
    ("Turn, rad/s", "U", "O"),
    ("Height, m", "Y", "H"),
)
_KEY_HELP = "I K J L walk, U O turn, Y H height, X stop"
_SLIDER_DECIMALS = 2
_MAX_PUSH_N = 3 * PUSH_FORCE_N


def _round_range_inward(low: float, high: float) -> tuple[float, float]:
    """Return bounds on the slider's grid, which starts at the lower one and must include zero."""
    scale = 10**_SLIDER_DECIMALS
    return math.ceil(round(low * scale, 6)) / scale, math.floor(round(high * scale, 6)) / scale


class SteeringControls:
    """Applies the user's input to `playback`."""

    def __init__(self, gui: viser.GuiApi, inputs: InputQueue, playback: Playback) -> None:
        self._gui, self._inputs = gui, inputs
        with gui.add_folder("Command"):
            self._sliders = [self._add_field(index) for index in range(len(_FIELDS))]
            stop = inputs.defer_handler(lambda _: self._playback.stop_walking())
            gui.add_button("Stop").on_click(stop)
            gui.add_command("Stop", hotkey="X").on_trigger(stop)
            TextBlock(gui, "keys").show_text(_KEY_HELP)
        with gui.add_folder(f"Push for {PUSH_DURATION_S} s"):
            self._force = gui.add_slider("Force, N", 10, _MAX_PUSH_N, 10, PUSH_FORCE_N, marks=())
            for directions in (["forward", "backward"], ["left", "right"]):
                buttons = gui.add_button_group("", directions)
                buttons.on_click(inputs.defer_handler(self._push_robot))
        self._camera_folder = gui.add_folder("Blank cameras")
        self._checkboxes: dict[str, viser.GuiCheckboxHandle] = {}
        self.set_playback(playback)

    def _add_field(self, index: int) -> viser.GuiSliderHandle[float]:
        label, *keys = _FIELDS[index]
        for key, sign, verb in zip(keys, (1, -1), ("Raise", "Lower"), strict=True):
            handler = partial(self._increment_field, index, sign)
            command = self._gui.add_command(f"{verb}: {label}", hotkey=key)
            command.on_trigger(self._inputs.defer_handler(handler))
        slider = self._gui.add_slider(label, 0.0, 1.0, 10**-_SLIDER_DECIMALS, 0.0, marks=())
        slider.on_update(self._inputs.defer_handler(partial(self._set_field, index)))
        return slider

    def _set_field(self, index: int, value: float) -> None:
        command = self._playback.command
        command[index] = value
        self._playback.set_command(command)

    def _increment_field(self, index: int, sign: int, _: None) -> None:
        self._set_field(index, self._playback.command[index] + sign * COMMAND_INCREMENTS[index])

    def _push_robot(self, direction: Any) -> None:
        heading = np.exp(1j * self._playback.snapshot.yaw_rad)
        force_n = self._force.value * heading * FACING_DIRECTIONS[direction]
        self._playback.env.apply_push([force_n.real, force_n.imag, 0], PUSH_DURATION_S)

    def _blank_cameras(self, _: object = None) -> None:
        names = [name for name, checkbox in self._checkboxes.items() if checkbox.value]
        self._playback.env.set_blank_cameras(names)

    def set_playback(self, playback: Playback) -> None:
        """Control `playback` from now on, within its policy's ranges and with its cameras."""
        self._playback = playback
        self._shown_command = np.full(len(_FIELDS), np.nan)
        spec = playback.policy.spec
        for slider, bounds in zip(self._sliders, spec.commands.ranges, strict=True):
            slider.min, slider.max = _round_range_inward(*bounds)
        names = list(spec.cameras.mounts) if spec.sensor == "depth" else []
        for name in self._checkboxes.keys() - names:
            self._checkboxes.pop(name).remove()
        with self._camera_folder:
            for name in (name for name in names if name not in self._checkboxes):
                self._checkboxes[name] = checkbox = self._gui.add_checkbox(name, False)
                checkbox.on_update(self._inputs.defer_handler(self._blank_cameras))
        self._camera_folder.visible = bool(names)
        self._blank_cameras()
        self.show_command()

    def show_command(self) -> None:
        """Move the sliders whose field has changed, and so leave alone one that is dragged."""
        command = self._playback.command.round(_SLIDER_DECIMALS) + 0.0
        for index in np.flatnonzero(command != self._shown_command):
            set_widget_value(self._sliders[index], float(command[index]))
        self._shown_command = command
