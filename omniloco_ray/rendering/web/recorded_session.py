"""A finished episode that the user can step through in the page."""

import viser

from omniloco_ray.rendering.hits import Hit
from omniloco_ray.rendering.recording import RecordingPlayer
from omniloco_ray.rendering.snapshot import Snapshot
from omniloco_ray.rendering.web.inputs import InputQueue, set_widget_value
from omniloco_ray.rendering.web.panels import TextBlock
from omniloco_robot.common.joints import POLICY_STEP_S


class RecordedSession:
    """A `Session` that repeats a recording, with a slider for the time."""

    def __init__(self, server: viser.ViserServer, player: RecordingPlayer, caption: str) -> None:
        self._player = player
        self.terrain = player.terrain
        self._inputs = InputQueue()
        TextBlock(server.gui, "caption").show_text(caption)
        self._command_text = TextBlock(server.gui, "command")
        start_s, end_s = player.snapshots[0].time_s, player.snapshots[-1].time_s
        self._slider = server.gui.add_slider("Time, s", start_s, end_s, POLICY_STEP_S, start_s)
        self._slider.on_update(self._inputs.defer_handler(player.seek_time))

    @property
    def snapshot(self) -> Snapshot:
        """The current state."""
        return self._player.snapshot

    @property
    def hits(self) -> list[Hit]:
        """The hits up to the current state."""
        return self._player.hits

    def handle_input(self) -> None:
        """Apply the user's input."""
        self._inputs.run_handlers()
        self._command_text.show_text(self.snapshot.describe_command().replace("   ", "\n"))

    def step(self) -> None:
        """Advance by one policy step."""
        self._player.step()
        set_widget_value(self._slider, self.snapshot.time_s)
