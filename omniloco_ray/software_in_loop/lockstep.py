"""The simulated robot and the runtime in one thread, on loopback sockets and a stepped clock.

It is deterministic and not paced to real time. It omits the watchdog and pyrealsense2.
"""

from contextlib import ExitStack, closing

import numpy as np

from omniloco_ray.sim.scenario import Scenario
from omniloco_ray.software_in_loop.robot import DepthStream, SimulatedRobot
from omniloco_ray.software_in_loop.script import Script
from omniloco_robot.cassie.link import LINKS
from omniloco_robot.cli.settings import RobotSettings
from omniloco_robot.common.bundle import Bundle
from omniloco_robot.common.clock import Clock
from omniloco_robot.common.joints import PD_HZ
from omniloco_robot.common.udp import Address, UdpSocket
from omniloco_robot.control.commands import RadioCommandSource
from omniloco_robot.control.runner import Runner
from omniloco_robot.control.step_record import StepRecord
from omniloco_robot.vision.depth_stream import DEPTH_UNIT_M, get_frame_dtype
from omniloco_robot.vision.embeddings import EmbeddingReceiver
from omniloco_robot.vision.frames import Frame, FrameChecker, make_blank_frame, merge_frames
from omniloco_robot.vision.publisher import EmbeddingPublisher


class SteppedClock(Clock):
    """A clock that advances only when `time_s` is set."""

    time_s = 0.0

    def now_s(self) -> float:
        """Return `time_s`."""
        return self.time_s


class _InProcessVision:
    """`omniloco-robot vision`, with frames read directly from a socket instead of devices."""

    def __init__(self, bundle: Bundle, udp_socket: UdpSocket, peer: Address) -> None:
        self.udp_socket = udp_socket
        self._publisher = EmbeddingPublisher(bundle, udp_socket, peer)
        self._frame_dtype = get_frame_dtype(bundle.cameras)
        self._mounts = list(bundle.cameras.mounts)
        self._checkers = {mount: FrameChecker(bundle.cameras) for mount in self._mounts}
        self._frames = dict.fromkeys(self._mounts, make_blank_frame(bundle.cameras))

    def poll(self) -> None:
        """Check the queued frames, and publish an embedding if any is usable."""
        datagrams, taken_s = self.udp_socket.drain()
        has_new_frame = False
        for datagram, _ in datagrams:
            [packet] = np.frombuffer(datagram, self._frame_dtype)
            mount = self._mounts[packet["camera"]]
            frame = Frame(packet["depth"] * np.float32(DEPTH_UNIT_M), taken_s)
            if not self._checkers[mount].find_fault(frame):
                self._frames[mount] = frame
                has_new_frame = True
        if has_new_frame:
            self._publisher.publish_frames(merge_frames(self._frames))


class LockstepSimulation:
    """A simulated robot, the vision step and a runner, which take turns every 0.5 ms."""

    def __init__(
        self, bundle: Bundle, link: str, scenario: Scenario, script: Script, seed: int = 0
    ) -> None:
        self.clock = SteppedClock()
        self.steps: list[StepRecord] = []
        self.is_vision_alive = True
        """While false, frames are discarded, as if the `vision` process had died."""
        self._stack = ExitStack()
        self._vision = None
        depth_stream = None
        receiver = None
        if camera_settings := bundle.manifest.cameras:
            receiver = EmbeddingReceiver(self.open_socket(), "127.0.0.1", bundle.identity)
            self._vision = _InProcessVision(bundle, self.open_socket(), receiver.udp_socket.address)
            frame_address = self._vision.udp_socket.address
            depth_stream = DepthStream(self.open_socket(), frame_address, camera_settings, seed)
        self.robot = SimulatedRobot(self.open_socket(), scenario, script, depth_stream)
        ranges = bundle.manifest.commands
        self.runner = Runner(
            bundle.load_policy_network(),
            ranges,
            RadioCommandSource(ranges),
            LINKS[link](self.open_socket(), self.robot.udp_socket.address),
            receiver,
            RobotSettings().min_charge,
            self._record_step,
        )

    def _record_step(self, step: StepRecord) -> None:
        self.steps.append(step)

    def open_socket(self) -> UdpSocket:
        """Return a loopback socket on `clock`, which `close` closes."""
        return self._stack.enter_context(
            closing(UdpSocket.open(Address("127.0.0.1", 0), self.clock))
        )

    def advance(self, seconds: float) -> None:
        """Simulate `seconds`, rounded to whole 0.5 ms steps."""
        for _ in range(round(seconds * PD_HZ)):
            self.clock.time_s += 1 / PD_HZ
            self.robot.step()
            if self._vision and self.is_vision_alive:
                self._vision.poll()
            elif self._vision:
                self._vision.udp_socket.drain()
            self.runner.poll()

    def close(self) -> None:
        """Close the sockets."""
        self._stack.close()
