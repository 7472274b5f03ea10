"""The simulated robot: it answers either message pair, follows a script, and streams depth."""

from collections.abc import Callable

import numpy as np

from omniloco_ray.sim.scenario import Scenario
from omniloco_ray.sim.torque_interface import TorqueControlledCassie
from omniloco_ray.software_in_loop.messages import PdHandler, ProtocolHandler, TorqueHandler
from omniloco_ray.software_in_loop.script import Script, ScriptEvent
from omniloco_robot.cassie import wire
from omniloco_robot.common.camera_model import FRAME_HZ, CameraSettings
from omniloco_robot.common.joints import DRIVE_LIMIT_NM, PD_HZ
from omniloco_robot.common.schema import UserError
from omniloco_robot.common.udp import MAX_DATAGRAM_BYTES, Address, UdpSocket
from omniloco_robot.vision.depth_stream import get_frame_dtype, pack_frame

_ZERO_TORQUES_NM = np.zeros(10)
# A larger backlog is dropped: a burst would send states faster than the controller replies.
_MAX_BACKLOG_S = 0.002


class DepthStream:
    """Sends the simulated cameras' frames to `peer`. `seed` keys their noise."""

    def __init__(
        self, udp_socket: UdpSocket, peer: Address, camera_settings: CameraSettings, seed: int
    ) -> None:
        if get_frame_dtype(camera_settings).itemsize > MAX_DATAGRAM_BYTES:
            raise UserError(f"A streamed image has at most {MAX_DATAGRAM_BYTES // 2 - 1:,} pixels.")
        self._udp_socket = udp_socket
        self._peer = peer
        self.camera_settings = camera_settings
        self.seed = seed

    def send(self, cassie: TorqueControlledCassie, unplugged: tuple[str, ...]) -> None:
        """Render and send a frame for each mount that is not in `unplugged`."""
        frames = cassie.capture_depth_images()
        for camera_index, mount in enumerate(self.camera_settings.mounts):
            if mount not in unplugged:
                self._udp_socket.send(
                    pack_frame(camera_index, frames[camera_index], self.camera_settings), self._peer
                )


class SimulatedRobot:
    """The reference simulator behind Cassie's UDP protocol."""

    def __init__(
        self,
        udp_socket: UdpSocket,
        scenario: Scenario,
        script: Script,
        depth_stream: DepthStream | None = None,
    ) -> None:
        mounts = list(depth_stream.camera_settings.mounts) if depth_stream else []
        if unknown := {name for event in script.cue for name in event.unplugged} - set(mounts):
            raise UserError(
                f"The script unplugs {', '.join(sorted(unknown))}, but the cameras that stream "
                f"are: {', '.join(mounts) or 'none'}."
            )
        self.udp_socket = udp_socket
        self._depth_stream = depth_stream
        camera_settings, seed = (
            (depth_stream.camera_settings, depth_stream.seed)
            if depth_stream
            else (CameraSettings(), 0)
        )
        self.cassie = TorqueControlledCassie(scenario, camera_settings, seed)
        self._pending_events = sorted(script.cue, key=lambda event: event.seconds)
        self._handlers = PdHandler(), TorqueHandler()
        self.handler: ProtocolHandler | None = None
        """The handler of the last command. Before the first, no state is sent and time is 0."""
        self._peer = ("", 0)
        self._peer_counter = 0
        self._received_count = 0
        self.time_s = self._commanded_s = 0.0
        self._step_count = 0
        self.event = ScriptEvent(seconds=0)
        self.apply_event(self.event)

    def apply_event(self, event: ScriptEvent) -> None:
        """Apply `event` now, whatever its `seconds`."""
        self.event = self.event.merge_event(event)
        for handler in self._handlers:
            handler.write_event(self.event)
        if self.event.hang:
            self.cassie.reset_in_harness()

    def _receive_commands(self) -> None:
        for datagram, sender in self.udp_socket.drain()[0]:
            for handler in self._handlers:
                if (command := wire.unpack(datagram, handler.command_dtype)) is not None:
                    handler.apply_command(command)
                    self.handler = handler
                    self._peer = sender
                    self._peer_counter = datagram[0]
                    self._commanded_s = self.time_s
                    self._received_count += 1

    def step(self) -> None:
        """Receive commands, advance 0.5 ms, and send the state and any frames that are due."""
        self._receive_commands()
        if handler := self.handler:
            while self._pending_events and self._pending_events[0].seconds <= self.time_s:
                self.apply_event(self._pending_events.pop(0))
            is_powered = self.event.torque and self.time_s - self._commanded_s < handler.timeout_s
            torque_nm = handler.compute_torques_nm(self.cassie) if is_powered else _ZERO_TORQUES_NM
            # As Agility's library does, which makes a NaN the full negative torque.
            self.cassie.apply_torques(
                np.fmin(np.fmax(torque_nm, -10 * DRIVE_LIMIT_NM), 10 * DRIVE_LIMIT_NM)
            )
            self.time_s += 1 / PD_HZ
            handler.write_readings(self.cassie)
            self.udp_socket.send(
                wire.pack(handler.state, self._received_count, self._peer_counter), self._peer
            )
        if self._depth_stream and self._step_count * FRAME_HZ % PD_HZ < FRAME_HZ:
            self._depth_stream.send(self.cassie, self.event.unplugged)
        self._step_count += 1

    def run(self, is_done: Callable[[], bool]) -> float:
        """Step at the clock's rate until `is_done`. Return the fraction of time dropped."""
        clock = self.udp_socket.clock
        dropped_s = 0.0
        start_time_s = due_s = clock.now_s()
        while not is_done():
            self.step()
            due_s += 1 / PD_HZ
            remaining_s = due_s - clock.now_s()
            dropped_backlog_s = max(-remaining_s - _MAX_BACKLOG_S, 0)
            due_s += dropped_backlog_s
            dropped_s += dropped_backlog_s
            clock.wait(remaining_s)
        return dropped_s / max(clock.now_s() - start_time_s, 1e-9)
