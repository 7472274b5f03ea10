"""The socket of `--commands`: it keeps one program's newest command, and answers queries."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from omniloco_robot.common import program_messages
from omniloco_robot.common.commands import Command
from omniloco_robot.common.program_messages import CommandMessage, RobotStatus
from omniloco_robot.common.udp import UdpSocket

COMMAND_TIMEOUT_S = 0.25
# Bounds a flood's cost in each iteration. The backlog then makes every command stale.
_MAX_DATAGRAMS_PER_POLL = 8
_MAX_CLIENT_COUNT = 64
# The tolerated relative difference between the rates of a client's clock and this computer's.
_MAX_CLOCK_DRIFT = 1e-3


@dataclass
class _ClientRecord:
    """What is known of one client's clock and order. Times are real, whatever the clock's rate."""

    initial_accepted_count: int
    """The server's count of accepted commands when this client first sent."""
    sent_ns: int = -1
    received_s: float = 0.0
    delay_s: float = 0.0
    """Of the newest datagram, beyond that of the client's fastest one."""

    def record_datagram(self, sent_ns: int, received_s: float) -> None:
        """Update `delay_s` from the intervals on both clocks, which need no common origin."""
        if self.sent_ns >= 0:
            interval_s = (received_s - self.received_s) * (1 - _MAX_CLOCK_DRIFT)
            self.delay_s = max(self.delay_s + interval_s - (sent_ns - self.sent_ns) / 1e9, 0)
        self.sent_ns = sent_ns
        self.received_s = received_s


class CommandServer:
    """Accepts datagrams from `host`, and counts the dropped ones by cause."""

    def __init__(self, udp_socket: UdpSocket, host: str) -> None:
        self.udp_socket = udp_socket
        self._host = host
        self._clients: dict[int, _ClientRecord] = {}
        """In the order of their latest datagrams."""
        self._latest = CommandMessage(0, 0, Command())
        self._issued_s = -math.inf
        self._accepted_count = 0
        self.dropped_counts = dict.fromkeys(("malformed", "sender", "order", "stale", "busy"), 0)

    @property
    def age_s(self) -> float:
        """The time since the newest accepted command was sent."""
        return self.udp_socket.clock.now_s() - self._issued_s

    def get_current_message(self) -> CommandMessage | None:
        """Return the newest accepted command, or None once it has expired."""
        return self._latest if self.age_s <= COMMAND_TIMEOUT_S else None

    def serve_datagrams(self, make_status: Callable[[int], RobotStatus]) -> None:
        """Process a bounded number of datagrams. `make_status` takes the current client's ID."""
        datagrams, earliest_s = self.udp_socket.drain(_MAX_DATAGRAMS_PER_POLL)
        status_body = b""
        for datagram, sender in datagrams:
            if sender[0] != self._host:
                self.dropped_counts["sender"] += 1
            elif (query_id := program_messages.unpack_query(datagram)) is not None:
                if not status_body:
                    client_id = self._latest.client_id if self.get_current_message() else 0
                    status_body = program_messages.pack_status_body(make_status(client_id))
                header = program_messages.pack_status_header(query_id)
                self.udp_socket.send(header + status_body, sender)
            elif fault := self._accept_command(datagram, earliest_s):
                self.dropped_counts[fault] += 1

    def _register_client(self, client_id: int) -> _ClientRecord:
        client = self._clients.pop(client_id, None) or _ClientRecord(self._accepted_count)
        self._clients[client_id] = client
        if len(self._clients) > _MAX_CLIENT_COUNT:
            del self._clients[next(key for key in self._clients if key != self._latest.client_id)]
        return client

    def _accept_command(self, datagram: bytes, earliest_s: float) -> str | None:
        """Return None if `datagram` is accepted, or else its key in `dropped_counts`."""
        if not (message := program_messages.unpack_command(datagram)):
            return "malformed"
        client = self._register_client(message.client_id)
        if message.sent_ns <= client.sent_ns:
            return "order"
        clock = self.udp_socket.clock
        now_s = clock.now_s()
        client.record_datagram(message.sent_ns, now_s / clock.rate)
        issued_s = min(now_s - client.delay_s * clock.rate, earliest_s)
        if now_s - issued_s > COMMAND_TIMEOUT_S:
            return "stale"
        if message.client_id != self._latest.client_id:
            # Ending one program must not give the robot to another that was sending meanwhile.
            was_concurrent = client.initial_accepted_count < self._accepted_count
            if self.get_current_message() or (was_concurrent and message.command.is_moving):
                return "busy"
        self._latest = message
        self._issued_s = issued_s
        self._accepted_count += 1
        return None
