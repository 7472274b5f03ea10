"""The datagrams between a program and `run`. docs/programs.md specifies their layout."""

import math
import struct
from enum import IntEnum
from itertools import islice
from typing import Any, NamedTuple

from omniloco_robot.common.commands import Command

_COMMAND_MAGIC = b"OLC1"
_QUERY_MAGIC = b"OLQ1"
_STATUS_MAGIC = b"OLS1"
_COMMAND_LAYOUT = struct.Struct("<4sIQ4d")
_QUERY_LAYOUT = struct.Struct("<4sI")
_STATUS_HEADER_LAYOUT = struct.Struct("<4sI")
_STATUS_BODY_LAYOUT = struct.Struct("<BB?xI45d128s")
_MODES = ("damping", "walking", "zero torque")
_VECTOR_LENGTHS = (4, 3, 4, 3, 10, 10, 4, 4)
KNOB_HEIGHT = 0.0
"""As a command's `height_m`, leaves the height to the radio's knob."""


class ProgramState(IntEnum):
    """Whether a program's commands take effect. The values appear in datagrams and the log."""

    DISARMED = 0
    STARTING = 1
    """The delay after arming or a handover."""
    SILENT = 2
    """A command would take effect, but none is current."""
    ACTIVE = 3
    OVERRIDDEN = 4
    """A stick has moved, and the operator has not handed control back."""


class CommandMessage(NamedTuple):
    """One command of a program."""

    client_id: int
    """Random for each start of the program."""
    sent_ns: int
    """On the program's monotonic clock."""
    command: Command


class RobotStatus(NamedTuple):
    """The runtime's latest step. Unknown values are NaN, and joints are as in the observation."""

    mode: str
    """One of "damping", "walking" and "zero torque"."""
    reason: str
    """Why the robot is not walking."""
    program_state: ProgramState
    is_held: bool
    """After a loss of vision, velocities stay zero until vision is back and zero is requested."""
    client_id: int
    """Of the client whose command is current, or 0."""
    time_s: float
    """As in the log."""
    state_age_s: float
    charge: float
    command: Command
    """What the policy received, after the limits."""
    position_m: tuple[float, ...]
    """(3,) of the pelvis, from the robot's own estimator. The `torque` link has none."""
    quaternion: tuple[float, ...]
    """(4,) pelvis to world, (w, x, y, z)."""
    gyro_rad_s: tuple[float, ...]
    motor_rad: tuple[float, ...]
    motor_rad_s: tuple[float, ...]
    passive_rad: tuple[float, ...]
    passive_rad_s: tuple[float, ...]


def _unpack_fields(layout: struct.Struct, magic: bytes, datagram: bytes) -> tuple | None:
    is_match = len(datagram) == layout.size and datagram.startswith(magic)
    return layout.unpack(datagram)[1:] if is_match else None


def pack_command(message: CommandMessage) -> bytes:
    """Return the datagram of `message`."""
    return _COMMAND_LAYOUT.pack(
        _COMMAND_MAGIC, message.client_id, message.sent_ns, *message.command
    )


def unpack_command(datagram: bytes) -> CommandMessage | None:
    """Return the message, or None if `datagram` is not a valid command."""
    if not (fields := _unpack_fields(_COMMAND_LAYOUT, _COMMAND_MAGIC, datagram)):
        return None
    client_id, sent_ns, *values = fields
    command = Command(*values)
    is_valid = client_id and all(map(math.isfinite, command)) and command.height_m >= 0
    return CommandMessage(client_id, sent_ns, command) if is_valid else None


def pack_query(query_id: int) -> bytes:
    """Return a request for the status."""
    return _QUERY_LAYOUT.pack(_QUERY_MAGIC, query_id)


def unpack_query(datagram: bytes) -> int | None:
    """Return the query's ID, or None if `datagram` is not a query."""
    fields = _unpack_fields(_QUERY_LAYOUT, _QUERY_MAGIC, datagram)
    return fields[0] if fields else None


def pack_status_header(query_id: int) -> bytes:
    """Return the start of the reply to a query. The status's body follows it."""
    return _STATUS_HEADER_LAYOUT.pack(_STATUS_MAGIC, query_id)


def pack_status_body(status: RobotStatus) -> bytes:
    """Return the part of a reply that is the same for every query. `reason` may be truncated."""
    vectors: tuple[Any, ...] = status[-len(_VECTOR_LENGTHS) :]
    return _STATUS_BODY_LAYOUT.pack(
        _MODES.index(status.mode),
        status.program_state,
        status.is_held,
        status.client_id,
        status.time_s,
        status.state_age_s,
        status.charge,
        *(value for vector in vectors for value in vector),
        status.reason.encode("ascii", "replace")[:127],
    )


def unpack_status(datagram: bytes, query_id: int) -> RobotStatus | None:
    """Return the status, or None if `datagram` is not the reply to `query_id`."""
    header = pack_status_header(query_id)
    if len(datagram) != len(header) + _STATUS_BODY_LAYOUT.size or not datagram.startswith(header):
        return None
    fields = _STATUS_BODY_LAYOUT.unpack_from(datagram, len(header))
    mode_index, program_state, is_held, client_id, time_s, state_age_s, charge = fields[:7]
    values = iter(fields[7:-1])
    command, *vectors = (tuple(islice(values, length)) for length in _VECTOR_LENGTHS)
    return RobotStatus(
        _MODES[mode_index],
        fields[-1].rstrip(b"\0").decode(),
        ProgramState(program_state),
        is_held,
        client_id,
        time_s,
        state_age_s,
        charge,
        Command(*command),
        *vectors,
    )
