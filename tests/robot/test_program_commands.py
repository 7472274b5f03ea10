"""A program's datagrams and the radio's override, on a stepped clock and without a robot."""

import os
import pty
import socket
from contextlib import ExitStack, closing
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from omniloco_ray.software_in_loop.lockstep import SteppedClock
from omniloco_ray.software_in_loop.script import ScriptEvent
from omniloco_robot.cli.settings import load_settings
from omniloco_robot.common.commands import CommandRanges
from omniloco_robot.common.schema import UserError
from omniloco_robot.common.udp import Address, UdpSocket
from omniloco_robot.control.arbiter import CommandArbiter
from omniloco_robot.control.command_server import CommandServer
from omniloco_robot.control.commands import RadioCommandSource
from omniloco_robot.control.keyboard import Keyboard
from tests.support.runtime_harness import encode_command

STOPPED = (0, 0, 0, 0.875)
FORWARD = (0.5, 0, 0, 0.875)


class ArbiterHarness(ExitStack):
    """A server and an arbiter, armed at time 0. Each step takes 20 ms."""

    def __init__(self):
        super().__init__()
        self.clock = SteppedClock()
        self.sender = self.open_socket("127.0.0.1")
        self.server = CommandServer(self.open_socket("127.0.0.1"), "127.0.0.1")
        self.arbiter = CommandArbiter(RadioCommandSource(CommandRanges()), self.server)
        self.set_radio()

    def open_socket(self, host):
        return self.enter_context(closing(UdpSocket.open(Address(host, 0), self.clock)))

    def set_radio(self, **inputs):
        self.state = SimpleNamespace(channels=ScriptEvent(seconds=0, **inputs).get_channels())

    def send(self, datagram):
        self.sender.send(datagram, self.server.udp_socket.address)

    def advance(self, seconds=0.02, clients=(), **command):
        """Send `command` from each of `clients` at every step, and return the last request."""
        for _ in range(round(seconds * 50)):
            self.server.serve_datagrams(None)
            self.clock.time_s += 0.02
            for client_id in clients:
                self.send(encode_command(client_id, self.clock.time_s, **command))
            self.server.serve_datagrams(None)
            request = self.arbiter.read_command(self.state)
        return request

    def get_drops(self):
        return {cause: count for cause, count in self.server.dropped_counts.items() if count}


@pytest.fixture
def harness():
    with ArbiterHarness() as harness:
        harness.advance(2.02)
        yield harness


def test_a_program_that_sends_before_arming_starts_after_two_seconds():
    with ArbiterHarness() as harness:
        requests = {harness.advance(0.02, [1], forward=0.5, height=0.6) for _ in range(99)}
        assert requests == {STOPPED} and harness.arbiter.program_state.name == "STARTING"
        assert harness.advance(0.04, [1], forward=0.5, height=0.6) == (0.5, 0, 0, 0.6)


def test_silence_zeroes_the_velocities_and_keeps_the_height(harness):
    command = {"forward": 0.5, "leftward": -0.25, "yaw_rate": 0.125, "height": 0.75}
    harness.advance(0.02, [1], **command)
    assert harness.advance(0.22) == (0.5, -0.25, 0.125, 0.75)
    assert harness.advance(0.04) == (0, 0, 0, 0.75)
    assert harness.arbiter.program_state.name == "SILENT"
    assert harness.advance(0.02, [1], forward=0.5) == FORWARD


def test_without_a_height_the_knob_sets_it_and_does_not_override(harness):
    harness.set_radio(height=-1)
    assert harness.advance(0.02, [1], forward=0.5) == (0.5, 0, 0, 0.5)
    assert harness.advance(0.02, [1], forward=0.5, height=0.8) == (0.5, 0, 0, 0.8)


@pytest.mark.parametrize("stick", ["forward", "leftward", "turn_left"])
def test_a_stick_overrides_until_the_operator_hands_over(harness, stick):
    harness.set_radio(**{stick: -0.1})
    request = harness.advance(0.02, [1], forward=0.5, height=0.6)
    assert np.count_nonzero(request[:3]) == 1 and min(request) < 0 and request.height_m == 0.875
    harness.set_radio()
    # Neither a zero command, nor silence, nor a restart ends the override.
    for clients, forward in ([1], 0.5), ([1], 0), ([1], 0.5), ([], 0), ([2], 0.5):
        assert harness.advance(0.6, clients, forward=forward) == STOPPED
    harness.set_radio(handover=True)
    assert harness.advance(1.98, [2], forward=0.5) == STOPPED
    assert harness.advance(0.06, [2], forward=0.5) == FORWARD


def test_the_key_p_hands_over_after_each_override(harness, monkeypatch):
    _, terminal = (harness.enter_context(os.fdopen(end)) for end in pty.openpty())
    monkeypatch.setattr("sys.stdin", terminal)
    monkeypatch.setattr(Keyboard, "_read_keys", lambda _: None)
    keyboard = Keyboard()
    for key, expected in zip("wxpwpxp", [4, 4, 1, 4, 4, 4, 1], strict=True):
        keyboard._apply_key(key)
        harness.state.channels = keyboard.override_channels(np.zeros(16))
        harness.advance()
        assert harness.arbiter.program_state == expected


def test_a_handover_switch_that_was_moved_with_a_deflected_stick_or_left_on_does_nothing(harness):
    for inputs in {"forward": 1}, {"forward": 1, "handover": True}, {"handover": True}:
        harness.set_radio(**inputs)
        harness.advance()
    assert harness.advance(2.1, [1], forward=0.5) == STOPPED


@pytest.mark.parametrize(
    "datagram",
    [
        b"",
        b"OLQ1",
        encode_command(1, 9, 1)[:-1],
        encode_command(1, 9, 1) + b"\0",
        encode_command(1, 9, 1, magic=b"OLC2"),
        encode_command(0, 9, 1),
        encode_command(1, 9, 1, height=-0.8),
        *(
            encode_command(1, 9, **{name: value})
            for name in ("forward", "leftward", "yaw_rate", "height")
            for value in (np.nan, np.inf)
        ),
    ],
    ids=lambda _: "",
)
def test_a_malformed_datagram_is_counted_and_renews_nothing(harness, datagram):
    harness.advance(0.02, [1], forward=0.5)
    harness.advance(0.2)
    harness.send(datagram)
    assert harness.advance() == FORWARD and harness.advance(0.04) == STOPPED
    assert harness.get_drops() == {"malformed": 1}


def test_another_host_can_neither_steer_nor_read(harness):
    harness.sender = harness.open_socket("127.0.0.2")
    harness.send(b"OLQ1\0\0\0\0")
    assert harness.advance(0.02, [1], forward=0.5) == STOPPED
    assert harness.get_drops() == {"sender": 2} and not harness.sender.drain()[0]


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.lists(st.integers(1, 9), min_size=1, max_size=8))
def test_the_newest_command_wins_in_any_order_and_with_any_duplicates(times_ms):
    with ArbiterHarness() as harness:
        for time_ms in times_ms:
            harness.send(encode_command(1, time_ms / 1000, forward=time_ms))
        harness.advance()
        assert harness.server.get_current_message().command.forward_m_s == max(times_ms)
        accepted_count = len(set(np.maximum.accumulate(times_ms)))
        assert harness.server.dropped_counts["order"] == len(times_ms) - accepted_count


def test_commands_that_queued_in_the_network_or_the_socket_are_stale(harness):
    harness.advance(0.02, [1])
    sent_s = harness.clock.time_s
    harness.advance(1)
    for delay_s in (0.1, 0.4, 0.7):
        harness.send(encode_command(1, sent_s + delay_s, forward=0.5))
    assert harness.advance() == STOPPED
    harness.send(encode_command(2, 0, forward=0.5))
    harness.clock.time_s += 0.3
    assert harness.advance() == STOPPED and harness.get_drops() == {"stale": 4}


def test_a_delay_shortens_the_timeout(harness):
    harness.advance(0.02, [1])
    harness.advance(0.2)
    harness.send(encode_command(1, harness.clock.time_s - 0.18, forward=0.5))
    assert harness.advance(0.04) == FORWARD and harness.advance(0.04) == STOPPED


@pytest.mark.parametrize("relative_rate", [0.9995, 1.0005])
def test_clock_drift_over_an_hour_drops_nothing(harness, relative_rate):
    for time_s in range(10, 3600, 10):
        harness.clock.time_s = time_s
        harness.server.serve_datagrams(None)
        harness.send(encode_command(1, 1e6 + relative_rate * time_s, forward=0.5))
        assert harness.advance() == FORWARD


def test_a_restarted_client_takes_over_and_its_predecessor_cannot_return(harness):
    harness.advance(0.02, [1], forward=0.25)
    duplicate = encode_command(1, harness.clock.time_s, forward=0.25)
    assert harness.advance(0.2, [2], forward=0.5).forward_m_s == 0.25
    assert harness.advance(0.06, [2], forward=0.5) == FORWARD
    harness.advance(0.3)
    harness.send(duplicate)
    assert harness.advance(0.02, [1], forward=0.25) == STOPPED


def test_a_concurrent_client_steers_only_after_the_first_has_ended_and_it_has_sent_zero(harness):
    harness.advance(0.1, [1, 2], forward=0.5)
    assert harness.server.get_current_message().client_id == 1
    assert harness.get_drops() == {"busy": 5}
    assert harness.advance(1, [2], forward=0.5) == STOPPED
    harness.advance(0.02, [2])
    assert harness.advance(0.02, [2], forward=0.5) == FORWARD


def test_many_clients_use_bounded_memory_and_do_not_displace_the_first(harness):
    for first_id in range(2, 300, 6):
        harness.advance(0.02, [1, *range(first_id, first_id + 6)], forward=0.5)
        assert harness.server.get_current_message().client_id == 1
    assert len(harness.server._clients) == 64


def test_a_flood_costs_eight_datagrams_an_iteration_and_stops_the_robot(harness):
    harness.server.udp_socket.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65_536)
    for _ in range(20):
        for _ in range(100):
            harness.send(b"flood")
        request = harness.advance(0.02, [1], forward=0.5)
    assert request == STOPPED and sum(harness.get_drops().values()) <= 8 * 2 * 20
    assert harness.advance(1, [1], forward=0.5) == FORWARD


def test_only_a_request_without_velocity_ends_the_hold_after_a_loss_of_vision(harness):
    for command, expected in ({"yaw_rate": 0.1}, False), ({"height": 0.7}, True):
        harness.advance(0.02, [1], **command)
        assert harness.arbiter.is_neutral(harness.state) == expected


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"commands": "0.0.0.0:25004", "command_host": "192.0.2.2"}, "listens on every network"),
        ({"commands": "192.0.2.1:25004"}, "set command_host"),
        ({"commands": "127.0.0.1:25004", "command_host": "192.0.2.2"}, "set command_host"),
    ],
)
def test_settings_beyond_loopback_must_name_both_computers(flags, message):
    with pytest.raises(UserError, match=message):
        load_settings(None, flags)
    assert load_settings(None, {}).commands is None
    assert load_settings(None, {"commands": "192.0.2.1:25004", "command_host": "192.0.2.2"})
