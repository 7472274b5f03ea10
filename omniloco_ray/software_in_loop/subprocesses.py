"""Start `omniloco-robot`'s processes for a simulated robot, all on loopback."""

import importlib
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from omniloco_robot.common.bundle import Bundle
from omniloco_robot.common.clock import Clock
from omniloco_robot.common.schema import UserError
from omniloco_robot.common.udp import Address, UdpSocket


def has_realsense() -> bool:
    """Return whether pyrealsense2 can be imported."""
    try:
        importlib.import_module("omniloco_robot.vision.realsense")
    except UserError:
        return False
    return True


def find_free_address() -> Address:
    """Return a loopback address whose UDP port is currently unused."""
    with closing(UdpSocket.open(Address("127.0.0.1", 0), Clock())) as udp_socket:
        return udp_socket.address


@contextmanager
def start_robot_command(
    name: str, bundle: Bundle, flags: dict[str, object], **options: Any
) -> Iterator[subprocess.Popen[bytes]]:
    """Run subcommand `name` until the context exits. `options` go to `Popen`.

    A value in `flags` is true for a switch, and None or false to omit the flag.
    """
    arguments = [sys.executable, "-m", "omniloco_robot", name, str(bundle.directory.absolute())]
    arguments += [
        f"--{flag}" if value is True else f"--{flag}={value}"
        for flag, value in flags.items()
        if value
    ]
    with subprocess.Popen(arguments, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def start_software_vision(
    bundle: Bundle, frame_address: Address, embedding_address: Address, clock: Clock
) -> Iterator[subprocess.Popen[bytes]]:
    """Start `vision`, and yield once its cameras are open. Its status line is discarded."""
    flags = {
        "software-cameras": frame_address,
        "embeddings": embedding_address,
        "clock-rate": clock.rate,
    }
    with start_robot_command("vision", bundle, dict(flags), stdout=subprocess.PIPE) as process:
        assert process.stdout
        if not process.stdout.readline():
            raise UserError("omniloco-robot vision did not start.")
        process.stdout.close()
        yield process
