"""A process that damps the robot, through the runner's own socket, whenever the runner is silent.

The runner's heartbeat arrives through a pipe, which closes on any exit of the runner.
"""

import os
import signal
import socket
import subprocess
import sys
from collections.abc import Callable

from omniloco_robot.cassie.link import DAMPING, LINKS, Link
from omniloco_robot.common.clock import Clock
from omniloco_robot.common.schema import UserError
from omniloco_robot.common.udp import Address, UdpSocket

FINAL_DAMPING_S = 2.0
"""Long enough for the robot to sink onto its harness or the floor."""
# On `pd` longer than the runner tolerates a stall, so that it always stays in damping afterwards.
# On `torque` a stall leaves the last torque on, and a brief one is bridged by damping.
_HEARTBEAT_TIMEOUT_S = {"pd": 0.06, "torque": 0.008}
_HEARTBEAT_INTERVAL_S = 0.002
_PD_INTERVAL_S = 0.005
_TORQUE_INTERVAL_S = 0.001


def _damp_until(link: Link, is_done: Callable[[], bool]) -> None:
    clock = link.udp_socket.clock
    while not is_done():
        if link.closes_pd_loop:
            link.receive()
            link.send(DAMPING, is_timed=False)
            clock.wait(_TORQUE_INTERVAL_S, link.udp_socket)
        else:
            link.send(DAMPING, is_timed=False)
            clock.wait(_PD_INTERVAL_S)


def _send_final_damping(link: Link) -> None:
    end_s = link.udp_socket.clock.now_s() + FINAL_DAMPING_S
    _damp_until(link, lambda: link.udp_socket.clock.now_s() > end_s)


class Watchdog:
    """The runner's handle on the watchdog process."""

    def __init__(self, link: Link) -> None:
        """Start the process, and return once it monitors the heartbeat."""
        self._link = link
        udp_socket = link.udp_socket
        arguments = link.name, udp_socket.fileno(), link.robot_address, udp_socket.clock.rate
        read_descriptor, self._write_descriptor = os.pipe()
        # A new session does not receive the terminal's signals.
        self._process = subprocess.Popen(
            [sys.executable, "-m", __name__, *map(str, arguments)],
            stdin=read_descriptor,
            stdout=subprocess.PIPE,
            pass_fds=[udp_socket.fileno()],
            start_new_session=True,
        )
        os.close(read_descriptor)
        os.set_blocking(self._write_descriptor, False)
        self._heartbeat_s = -float("inf")
        assert self._process.stdout
        with self._process.stdout as output:
            if not output.readline():
                raise UserError("The watchdog did not start, so nothing was sent to the robot.")

    def send_heartbeat(self) -> bool:
        """Send a heartbeat if one is due. Return false if the watchdog has exited."""
        now_s = self._link.udp_socket.clock.now_s()
        if now_s < self._heartbeat_s + _HEARTBEAT_INTERVAL_S:
            return True
        try:
            os.write(self._write_descriptor, b".")
        except OSError:
            return False
        self._heartbeat_s = now_s
        return True

    def close(self) -> None:
        """Send damping for `FINAL_DAMPING_S`, then end the watchdog, which does so too."""
        try:
            _send_final_damping(self._link)
        finally:
            self._process.kill()
            self._process.wait()
            os.close(self._write_descriptor)


def _monitor_heartbeat(
    link_name: str, descriptor: str, robot_address: str, clock_rate: str
) -> None:
    # A service manager signals every process of the service, and this one must exit last.
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(signal_number, signal.SIG_IGN)
    clock = Clock(float(clock_rate))
    link = LINKS[link_name](
        UdpSocket(socket.socket(fileno=int(descriptor)), clock), Address.parse(robot_address)
    )
    print("ready", flush=True)
    while os.read(sys.stdin.fileno(), 65_536):
        if not clock.wait(_HEARTBEAT_TIMEOUT_S[link_name], sys.stdin):
            _damp_until(link, lambda: clock.wait(0, sys.stdin))
    _send_final_damping(link)


if __name__ == "__main__":
    _monitor_heartbeat(*sys.argv[1:])
