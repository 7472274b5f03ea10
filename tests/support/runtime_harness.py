"""A simulated robot and a runner in lockstep, with recording and fault injection on their link."""

import copy
import re
from collections import deque
from functools import cache
from typing import NamedTuple

import numpy as np
import pytest

from omniloco_ray.evaluation.demo_scenarios import make_demo_scenarios
from omniloco_ray.software_in_loop.lockstep import LockstepSimulation
from omniloco_ray.software_in_loop.script import Script, ScriptEvent
from omniloco_ray.software_in_loop.subprocesses import has_realsense
from omniloco_robot.cassie import wire
from omniloco_robot.cassie.link import DAMPING, ZERO_TORQUE
from omniloco_robot.common.udp import UdpSocket
from omniloco_robot.control.command_server import CommandServer
from omniloco_robot.control.safety import compute_tilt_deg
from tests.support.paths import ROOT

# From the laboratory's controller, so that they are independent of the code under test.
KP = np.tile([80, 80, 110, 110, 50], 2)
KD = np.tile([8, 8, 10, 10, 5], 2)
PEAK_NM = np.tile([112.5, 112.5, 195.2, 195.2, 45], 2)
EMPTY_SCRIPT = Script(cue=[{"seconds": 0}])
PROGRAMS_PAGE = (ROOT / "docs/programs.md").read_text()
needs_realsense = pytest.mark.skipif(not has_realsense(), reason="pyrealsense2 does not load")


def make_scenario(terrain):
    return make_demo_scenarios(terrain, facing_x=True)(np.random.default_rng(0))


def apply_event(robot, **changes):
    robot.apply_event(ScriptEvent(seconds=0, **changes))


def is_upright(robot):
    cassie = robot.cassie
    return (
        not cassie.harnessed and compute_tilt_deg(cassie.qpos[3:7]) < 10 and cassie.qpos[2] > 0.75
    )


def select_motors(state):
    """Return a writable view of the motor readings in either state message."""
    return state["motor"] if "motor" in state.dtype.names else state["legs"]["drives"]


def select_imu(state):
    """Return a writable view of the record with the orientation in either state message."""
    pelvis = state["pelvis"]
    return pelvis["vectorNav"] if "vectorNav" in pelvis.dtype.names else pelvis


def classify_command(datagram, recent_speeds):
    """Return the command's type. `recent_speeds` are the motors' in the states it may answer."""
    if (command := wire.unpack(datagram, wire.PD_IN)) is not None:
        kp, kd = (command["legs"]["motorPd"][name].ravel() for name in ("pGain", "dGain"))
        assert np.isfinite(np.frombuffer(datagram, "<f4", offset=2)).all()
        return "walking" if kp.any() else "damping" if (kd == KD).all() else "zero torque"
    torque = wire.unpack(datagram, wire.CASSIE_USER_IN)["torque"]
    assert (np.abs(torque) <= PEAK_NM + 1e-3).all()
    if not torque.any():
        return "zero torque"
    damper = np.clip(-KD * np.array(recent_speeds), -PEAK_NM, PEAK_NM)
    damper[np.isnan(damper)] = 0
    return "damping" if (np.abs(torque - damper).max(axis=1) < 1e-3).any() else "walking"


@cache
def read_doc_layout(heading):
    """Return the record type of the table under `heading` in docs/programs.md."""
    section = PROGRAMS_PAGE.split(f"### {heading}\n")[1].split("###")[0]
    offsets, types, names = zip(
        *re.findall(r"\| (\d+) \| `(\S+)` \| `(\w+)`", section), strict=True
    )
    scalars = {"u8": "u1", "u32": "<u4", "u64": "<u8", "f64": "<f8"}
    formats = []
    for scalar, _, length in (text.rstrip("]").partition("[") for text in types):
        shape = (int(length),) if length else ()
        formats.append(f"S{length}" if scalar == "char" else (scalars[scalar], shape))
    layout = np.dtype({"names": names, "formats": formats, "offsets": list(map(int, offsets))})
    assert section.split()[0] == str(layout.itemsize)
    return layout


def encode_command(client_id, time_s, forward=0, leftward=0, yaw_rate=0, height=0, magic=b"OLC1"):
    """Encode a command from the documentation alone."""
    fields = magic, client_id, round(time_s * 1e9), forward, leftward, yaw_rate, height
    return np.array(fields, read_doc_layout("Command")).tobytes()


class RecordedCommand(NamedTuple):
    time_s: float
    command_type: str
    datagram: bytes

    def __deepcopy__(self, memo):
        return self


class CommandRecorder:
    """Wraps a simulated robot's socket: records commands, and changes, delays or drops states."""

    def __init__(self, robot):
        self.commands = []
        self.modify_state = None
        """Called with each outgoing state message, which it may change in place."""
        self.drops_states = False
        self.delay_s = 0
        self.burst_period_s = 0
        self._robot = robot
        self._recent_speeds = deque([np.zeros(10)], maxlen=41)
        self._queue = deque()
        self._flushed_s = 0
        robot.udp_socket.drain = self._drain_commands
        robot.udp_socket.send = self._send_state

    def _drain_commands(self):
        udp_socket = self._robot.udp_socket
        datagrams, earliest_s = UdpSocket.drain(udp_socket)
        for datagram, _ in datagrams:
            command_type = classify_command(datagram, self._recent_speeds)
            self.commands.append(RecordedCommand(udp_socket.clock.now_s(), command_type, datagram))
        return datagrams, earliest_s

    def _send_state(self, datagram, peer):
        if self.drops_states:
            return
        udp_socket = self._robot.udp_socket
        # Through bytes, since numpy copies a nested record field by field.
        state = wire.unpack(bytearray(datagram), self._robot.handler.state.dtype)
        if self.modify_state:
            self.modify_state(state)
        now_s = udp_socket.clock.now_s()
        self._queue.append((now_s, datagram[:2], state))
        if now_s - self._flushed_s < self.burst_period_s:
            return
        self._flushed_s = now_s
        while self._queue and now_s - self._queue[0][0] >= self.delay_s:
            _, header, state = self._queue.popleft()
            self._recent_speeds.append(select_motors(state)["velocity"].ravel())
            UdpSocket.send(udp_socket, header + state.tobytes(), peer)

    def get_command_types(self, since_s, until_s=np.inf):
        return {each.command_type for each in self.commands if since_s < each.time_s <= until_s}


class LockstepHarness(LockstepSimulation):
    def __init__(self, bundle, link):
        self.udp_sockets = []
        super().__init__(bundle, link, make_scenario("flat"), EMPTY_SCRIPT)
        self.link = link
        self.recorder = CommandRecorder(self.robot)

    def open_socket(self):
        self.udp_sockets.append(super().open_socket())
        return self.udp_sockets[-1]

    def apply_event(self, **changes):
        apply_event(self.robot, **changes)

    def collect_command_types(self, duration_s):
        self.advance(0.001)
        since_s = self.clock.time_s
        self.advance(duration_s)
        return self.recorder.get_command_types(since_s)

    def hang(self):
        """Return to the harness with default inputs, for long enough to allow arming."""
        self.apply_event(**ScriptEvent(seconds=0, hang=True).model_dump(exclude={"seconds"}))
        self.advance(0.25)

    def arm(self):
        self.apply_event(mode="walk")
        self.advance(0.05)
        assert self.collect_command_types(0.025) == {"walking"}

    def finish_ramp(self):
        self.advance(0.525)
        assert self.steps[-1].metrics["gain"] == 1

    def walk_forward(self):
        self.apply_event(forward=0.5)
        self.advance(1.1)
        assert is_upright(self.robot) and self.collect_command_types(0.04) == {"walking"}


def attach_command_server(harness):
    harness.runner.command_server = CommandServer(harness.open_socket(), "127.0.0.1")
    return harness.runner.command_server.udp_socket


class _Snapshot:
    """A copy of a harness. Its sockets, networks and simulator are shared with the original."""

    def __init__(self, harness):
        # A command that is still in the socket would not be part of the copy.
        harness.robot._receive_commands()
        self._harness = self._copy_harness(harness)
        cassie = harness.robot.cassie
        physics = cassie._physics
        records = (cassie._env.batch.envs.view(np.uint8), physics.drives.view(np.uint8))
        arrays = *records, *physics.state, *physics._geoms, cassie._harness_pose
        arrays += (physics.simulations.qacc_warmstart,)
        self._arrays = [(array, array.copy()) for array in arrays]
        self._attributes = dict(vars(cassie))

    @staticmethod
    def _copy_harness(harness):
        shared = [DAMPING, ZERO_TORQUE, harness._stack, harness.robot.cassie, *harness.steps]
        shared += [harness.runner._network._session]
        shared += [udp_socket.socket for udp_socket in harness.udp_sockets]
        if harness._vision:
            shared.append(harness._vision._publisher.encoder)
        return copy.deepcopy(harness, {id(value): value for value in shared})

    def restore_harness(self):
        harness = self._copy_harness(self._harness)
        vars(harness.robot.cassie).update(self._attributes)
        for array, values in self._arrays:
            array[...] = values
        for udp_socket in harness.udp_sockets:
            while UdpSocket(udp_socket.socket, harness.clock).drain()[0]:
                pass
        return harness


class HarnessSnapshots:
    """Simulates the start of a walk once, and restores any of its phases for each test.

    Only the harness that was restored last may be used.
    """

    _TRANSITIONS = (
        ("hanging", LockstepHarness.hang),
        ("armed", LockstepHarness.arm),
        ("full gain", LockstepHarness.finish_ramp),
        ("walking", LockstepHarness.walk_forward),
    )

    def __init__(self, bundle, link):
        self._harness = LockstepHarness(bundle, link)
        self._snapshots = {"unconnected": _Snapshot(self._harness)}
        for phase, transition in self._TRANSITIONS:
            transition(self._harness)
            self._snapshots[phase] = _Snapshot(self._harness)

    def restore(self, phase):
        return self._snapshots[phase].restore_harness()

    def close(self):
        self._harness.close()
