"""Addresses, and a non-blocking UDP socket that bounds the age of its datagrams."""

import socket
from ipaddress import IPv4Address
from typing import Annotated, Any, NamedTuple

from pydantic import AfterValidator, PlainValidator

from omniloco_robot.common.clock import Clock
from omniloco_robot.common.schema import UserError

MAX_DATAGRAM_BYTES = 65_507
# Bounds the time that a flood of datagrams can take from the control loop.
_MAX_DRAIN_COUNT = 128


def _parse_host(host: str) -> str:
    """Return a numeric IPv4 address. Host names are rejected, because a lookup can block."""
    return str(IPv4Address("127.0.0.1" if host == "localhost" else host))


class Address(NamedTuple):
    """A numeric IPv4 address and a port."""

    host: str
    port: int

    @classmethod
    def parse(cls, text: Any) -> "Address":
        """Parse `HOST:PORT`, or raise `ValueError`."""
        host, _, port = str(text).strip().rpartition(":")
        if not (host and port.isdecimal() and 0 < int(port) < 2**16):
            raise ValueError(f"write an address as 127.0.0.1:25000, not '{text}'")
        return cls(_parse_host(host), int(port))

    @property
    def is_loopback(self) -> bool:
        """Whether the host is in 127.0.0.0/8."""
        return IPv4Address(self.host).is_loopback

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


Host = Annotated[str, AfterValidator(_parse_host)]
AddressSetting = Annotated[Address, PlainValidator(Address.parse)]


class UdpSocket:
    """A bound, non-blocking UDP socket."""

    def __init__(self, bound_socket: socket.socket, clock: Clock) -> None:
        self.socket = bound_socket
        self.clock = clock
        bound_socket.setblocking(False)
        self._emptied_s = -float("inf")
        self.unsent_count = 0

    @classmethod
    def open(cls, address: Address, clock: Clock) -> "UdpSocket":
        """Bind to `address`, or raise `UserError`."""
        raw_socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        try:
            raw_socket.bind(address)
        except OSError as error:
            raw_socket.close()
            raise UserError(
                f"Cannot listen on {address}: {error.strerror}. Stop the program that has this "
                "port, or name an address of this computer."
            ) from error
        udp_socket = cls(raw_socket, clock)
        udp_socket.drain()
        return udp_socket

    @classmethod
    def open_for_sending(cls, peer: Address, clock: Clock) -> "UdpSocket":
        """Bind to an ephemeral port, on loopback if `peer` is on loopback."""
        return cls.open(Address("127.0.0.1" if peer.is_loopback else "0.0.0.0", 0), clock)

    @property
    def address(self) -> Address:
        """The bound address."""
        return Address(*self.socket.getsockname())

    def drain(
        self, max_count: int = _MAX_DRAIN_COUNT
    ) -> tuple[list[tuple[bytes, tuple[str, int]]], float]:
        """Return up to `max_count` (datagram, sender) pairs, and a lower bound on their arrival.

        The time of reading would make datagrams that queued during a stall appear fresh.
        """
        datagrams = []
        earliest_s = self._emptied_s
        for _ in range(max_count):
            read_time_s = self.clock.now_s()
            try:
                datagrams.append(self.socket.recvfrom(MAX_DATAGRAM_BYTES))
            except BlockingIOError:
                self._emptied_s = read_time_s
                break
        return datagrams, earliest_s

    def send(self, datagram: bytes, peer: tuple[str, int]) -> None:
        """Send `datagram`. After a socket error, drop it and increment `unsent_count`."""
        try:
            self.socket.sendto(datagram, peer)
        except OSError:
            self.unsent_count += 1

    def fileno(self) -> int:
        """Return the file descriptor, for `select`."""
        return self.socket.fileno()

    def close(self) -> None:
        """Close the socket."""
        self.socket.close()
