"""The browser viewer's main loop."""

import math
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import viser

from omniloco_ray.rendering.hits import Hit
from omniloco_ray.rendering.pacer import Pacer
from omniloco_ray.rendering.snapshot import Snapshot
from omniloco_ray.rendering.views import View
from omniloco_ray.rendering.web.panels import SensorPanel, TextBlock, describe_hits
from omniloco_ray.rendering.web.scene import WebScene
from omniloco_ray.sim.terrain import Terrain
from omniloco_robot.common.joints import POLICY_HZ, POLICY_STEP_S

_STEPS_PER_FRAME = 2
_STEPS_PER_PANEL_UPDATE = 6
_RATE_WINDOW_STEPS = 2 * POLICY_HZ


class Session(Protocol):
    """What the viewer shows: a live simulation or a recording, with its own widgets."""

    terrain: Terrain

    @property
    def snapshot(self) -> Snapshot:
        """The current state."""

    @property
    def hits(self) -> Sequence[Hit]:
        """The current episode's hits so far."""

    def handle_input(self) -> None:
        """Apply what the user has done since the last call."""

    def step(self) -> None:
        """Advance by one policy step."""


class Timing(NamedTuple):
    """The elapsed time, and the CPU time of all threads, in s."""

    wall_s: float
    cpu_s: float


class WebViewer:
    """Shows a session to the clients of `server`, who share its controls."""

    def __init__(
        self,
        server: viser.ViserServer,
        make_session: Callable[[viser.ViserServer], Session],
        view: View,
    ) -> None:
        gui = server.gui
        self._server = server
        self._scene = WebScene(server, view)
        self._status_text = TextBlock(gui, "status")
        self._hits_text = TextBlock(gui, "hits")
        self._pause = gui.add_checkbox("Pause", False)
        self.session = make_session(server)
        self._sensor_panel = SensorPanel(gui)
        self._shown_terrain: Terrain | None = None
        self._step_times_s: deque[float] = deque(maxlen=_RATE_WINDOW_STEPS)
        self._step_count = 0
        self._update_count = 0
        self._draw_scene()
        self._draw_panels()

    def _draw_scene(self) -> None:
        session = self.session
        if session.terrain is not self._shown_terrain:
            self._shown_terrain = session.terrain
            self._scene.show_terrain(session.terrain, session.snapshot)
        self._scene.show_robot(session.snapshot, session.hits)

    def _draw_panels(self) -> None:
        times_s = self._step_times_s
        status = self.session.snapshot.describe_status()
        if len(times_s) > POLICY_HZ // 2:
            rate = (len(times_s) - 1) * POLICY_STEP_S / (times_s[-1] - times_s[0])
            status += f", at {rate:.2f} x real time"
        self._status_text.show_text(status)
        self._hits_text.show_text(describe_hits(self.session.hits))
        # The policy reads its sensor in the first step.
        if self.session.snapshot.step_count:
            self._sensor_panel.show_sensors(self.session.snapshot)

    def update(self, is_idle: bool = False) -> None:
        """Handle input, advance by one policy step unless paused, and draw what is due."""
        self.session.handle_input()
        if is_idle or self._pause.value:
            self._step_times_s.clear()
        else:
            self.session.step()
            self._step_times_s.append(time.monotonic())
            self._step_count += 1
        if not is_idle:
            self._update_count += 1
            if self._update_count % _STEPS_PER_FRAME == 0:
                self._draw_scene()
            if self._update_count % _STEPS_PER_PANEL_UPDATE == 1:
                self._draw_panels()

    def run(self, duration_s: float | None = None) -> Timing:
        """Run in real time for `duration_s`, or else forever but only while there is a client."""
        start = Timing(time.monotonic(), time.process_time())
        last_step = math.inf if duration_s is None else self._step_count + duration_s * POLICY_HZ
        pacer = Pacer()
        while self._step_count < last_step:
            self.update(is_idle=duration_s is None and not self._server.get_clients())
            pacer.wait_for_next_step()
        return Timing(time.monotonic() - start.wall_s, time.process_time() - start.cpu_s)
