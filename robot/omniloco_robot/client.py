"""Steer a robot that runs `omniloco-robot run --commands HOST:PORT`, and read its status."""

import math
import secrets
import time

from omniloco_robot.common import program_messages
from omniloco_robot.common.clock import Clock
from omniloco_robot.common.commands import Command
from omniloco_robot.common.program_messages import ProgramState, RobotStatus
from omniloco_robot.common.udp import Address, UdpSocket

__all__ = ["CommandClient", "ProgramState", "RobotStatus"]

# A loop without a sleep would otherwise flood the runtime, which then stops the robot.
_MIN_SEND_INTERVAL_S = 0.001


class CommandClient:
    """One program's connection, for use by one thread.

    It never repeats a command in the background, so a program that hangs stops the robot.
    """

    def __init__(self, address: str) -> None:
        """`address` is the numeric `HOST:PORT` of `--commands`. Raise `ValueError` if invalid."""
        self._peer = Address.parse(address)
        self._clock = Clock()
        self._udp_socket = UdpSocket.open_for_sending(self._peer, self._clock)
        self.client_id = 1 + secrets.randbelow(2**32 - 1)
        """Equals `RobotStatus.client_id` while this client's command is current."""
        self._sent_s = -math.inf

    def send_command(
        self,
        forward_m_s: float = 0.0,
        leftward_m_s: float = 0.0,
        yaw_rate_rad_s: float = 0.0,
        height_m: float | None = None,
    ) -> None:
        """Send a command, which expires after 0.25 s. A call within 1 ms of the last one waits.

        A `height_m` of None leaves the height to the radio's knob. Raise `ValueError`, and send
        nothing, if a value is not finite or `height_m` is not positive.
        """
        if height_m is not None and height_m <= 0:
            raise ValueError(f"height_m must be positive or None, got {height_m}")
        height_m = program_messages.KNOB_HEIGHT if height_m is None else height_m
        command = Command(forward_m_s, leftward_m_s, yaw_rate_rad_s, height_m)
        for name, value in command._asdict().items():
            if not math.isfinite(value):
                raise ValueError(f"{name} must be finite, got {value}")
        self._clock.wait(self._sent_s + _MIN_SEND_INTERVAL_S - self._clock.now_s())
        self._sent_s = self._clock.now_s()
        message = program_messages.CommandMessage(self.client_id, time.monotonic_ns(), command)
        self._udp_socket.send(program_messages.pack_command(message), self._peer)

    def read_status(self, timeout_s: float = 0.2) -> RobotStatus:
        """Query the runtime's latest step, or raise `TimeoutError`. A query steers nothing."""
        query_id = secrets.randbits(32)
        deadline_s = self._clock.now_s() + timeout_s
        self._udp_socket.send(program_messages.pack_query(query_id), self._peer)
        while (remaining_s := deadline_s - self._clock.now_s()) > 0:
            self._clock.wait(remaining_s, self._udp_socket)
            for datagram, sender in self._udp_socket.drain()[0]:
                status = program_messages.unpack_status(datagram, query_id)
                if status and sender == self._peer:
                    return status
        raise TimeoutError(
            f"No status from {self._peer} within {timeout_s} s. Start 'omniloco-robot run' with "
            f"--commands {self._peer}, and with this computer as its command_host."
        )

    def close(self) -> None:
        """Close the socket. The last command then expires."""
        self._udp_socket.close()

    def __enter__(self) -> "CommandClient":
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()
