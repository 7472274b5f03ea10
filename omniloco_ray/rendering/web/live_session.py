"""A simulation that the user controls from the page."""

import time
from dataclasses import replace
from datetime import datetime

import numpy as np
import viser

from omniloco_ray.evaluation import protocol
from omniloco_ray.policy.files import SHIPPED_PREFIX, is_shipped_name, list_shipped_names
from omniloco_ray.policy.networks import Policy
from omniloco_ray.rendering.hits import Hit
from omniloco_ray.rendering.playback import Playback, PlaybackOptions
from omniloco_ray.rendering.policy_watcher import PolicyWatcher
from omniloco_ray.rendering.recording import HOLD_STEPS
from omniloco_ray.rendering.snapshot import Snapshot
from omniloco_ray.rendering.web.inputs import InputQueue, set_widget_value
from omniloco_ray.rendering.web.panels import TextBlock
from omniloco_ray.rendering.web.steering import SteeringControls
from omniloco_robot.common.schema import UserError

_WEIGHTS_POLL_S = 1.0


def _list_policy_names(initial_name: str) -> dict[str, str]:
    """Return the dropdown's labels, each with the name that loads its policy."""
    names = {name: f"{SHIPPED_PREFIX}{name}" for name in list_shipped_names()}
    return names if is_shipped_name(initial_name) else {initial_name: initial_name} | names


class LiveSession:
    """A `Session` that steps a playback, and replaces it for another terrain or policy.

    The page can select only from lists, so it cannot name a file or a module to load.
    """

    def __init__(
        self, server: viser.ViserServer, playback: Playback, watcher: PolicyWatcher
    ) -> None:
        gui = server.gui
        self._inputs = InputQueue()
        defer_handler = self._inputs.defer_handler
        self._watcher = watcher
        self._next_poll_s = 0.0
        self._initial_options = playback.options
        self._weights_text, self._error_text = TextBlock(gui, "weights"), TextBlock(gui, "error")
        self._policy_names = _list_policy_names(watcher.name)
        self._task_names = list(dict.fromkeys([*protocol.TASKS, playback.options.task_name]))
        self._policy_dropdown = gui.add_dropdown("Policy", list(self._policy_names))
        self._policy_dropdown.on_update(defer_handler(self._select_policy))
        self._terrain_dropdown = gui.add_dropdown("Terrain", self._task_names)
        self._terrain_dropdown.on_update(defer_handler(self._select_terrain))
        buttons = gui.add_button_group("", ["Restart", "New layout"])
        buttons.on_click(defer_handler(self._handle_button))
        self._steering = SteeringControls(gui, self._inputs, playback)
        self._set_playback(playback)
        self._show_selection()
        self._show_weights()

    def _set_playback(self, playback: Playback) -> None:
        self._playback = playback
        self.terrain = playback.terrain
        self._steering.set_playback(playback)
        self._error_text.show_text("")
        self._held_step_count = 0

    @property
    def snapshot(self) -> Snapshot:
        """The current state."""
        return self._playback.snapshot

    @property
    def hits(self) -> list[Hit]:
        """The current episode's hits so far."""
        return self._playback.hits

    def _restart_episode(self) -> None:
        self._playback.reset()
        self._held_step_count = 0

    def _show_selection(self) -> None:
        name = self._watcher.name
        is_shipped = is_shipped_name(name)
        set_widget_value(
            self._policy_dropdown, name.removeprefix(SHIPPED_PREFIX) if is_shipped else name
        )
        set_widget_value(self._terrain_dropdown, self._playback.options.task_name)

    def _show_weights(self) -> None:
        version = self._watcher.version
        text = ""
        if version and not is_shipped_name(self._watcher.name):
            saved = datetime.fromtimestamp(version.modified_ns / 1e9)
            text = f"{version.path}, saved {saved:%Y-%m-%d %H:%M:%S}"
        self._weights_text.show_text(text)

    def _start_playback(self, policy: Policy, options: PlaybackOptions) -> None:
        if options.command:
            low, high = np.transpose(policy.spec.commands.ranges[: len(options.command)])
            options = replace(options, command=np.clip(options.command, low, high).tolist())
        self._set_playback(Playback(policy, options))

    def _get_steered_options(self) -> PlaybackOptions:
        """Return the playback's options, with the user's command if there is one."""
        playback = self._playback
        if playback.is_steered:
            return replace(playback.options, command=playback.command.tolist())
        return playback.options

    def _load_newest_weights(self, watcher: PolicyWatcher) -> None:
        if policy := watcher.load_if_changed():
            self._start_playback(policy, self._get_steered_options())
            self._watcher = watcher
            self._show_weights()

    def _select_policy(self, label: str) -> None:
        if label in self._policy_names:
            self._load_newest_weights(PolicyWatcher(self._policy_names[label]))
        self._show_selection()

    def _select_terrain(self, task_name: str) -> None:
        if task_name in self._task_names:
            options = replace(self._initial_options, task_name=task_name)
            self._start_playback(self._playback.policy, options)
        self._show_selection()

    def _handle_button(self, label: str) -> None:
        if label == "Restart":
            self._restart_episode()
        else:
            options = self._get_steered_options()
            self._start_playback(self._playback.policy, replace(options, seed=options.seed + 1))

    def handle_input(self) -> None:
        """Apply the user's input and any new weights. After an error, the playback continues."""
        try:
            self._inputs.run_handlers()
            if time.monotonic() >= self._next_poll_s:
                self._next_poll_s = time.monotonic() + _WEIGHTS_POLL_S
                self._load_newest_weights(self._watcher)
        except UserError as error:
            self._error_text.show_text(str(error))
            self._show_selection()
        self._steering.show_command()

    def step(self) -> None:
        """Advance by one policy step. An episode that has ended restarts after a delay."""
        if self._playback.env.running[0]:
            self._playback.step()
        elif self._held_step_count < HOLD_STEPS:
            self._held_step_count += 1
        else:
            self._restart_episode()
