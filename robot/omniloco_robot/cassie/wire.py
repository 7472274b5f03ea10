"""Agility's four UDP messages as packed little-endian records, with Agility's field names.

Legs are left then right. Drives go from hip roll to foot, and joints are shin, tarsus and foot.
"""

import numpy as np

_FLOAT = "<f4"
_FLAG = "u1"
HEADER_BYTES = 2


def _make_float_fields(**lengths: int) -> list[tuple]:
    return [(name, _FLOAT, (length,) if length > 1 else ()) for name, length in lengths.items()]


_MEDULLA = [("medullaCounter", "u1"), ("medullaCpuLoad", "<u2")]
_PELVIS = [
    (
        "targetPc",
        [
            ("etherCatStatus", "<i4", (6,)),
            ("etherCatNotifications", "<i4", (21,)),
            ("taskExecutionTime", _FLOAT),
            ("overloadCounter", "<u4"),
            ("cpuTemperature", _FLOAT),
        ],
    ),
    (
        "battery",
        [
            ("dataGood", _FLAG),
            *_make_float_fields(stateOfCharge=1, voltage=12, current=1, temperature=4),
        ],
    ),
    (
        "radio",
        [
            ("radioReceiverSignalGood", _FLAG),
            ("receiverMedullaSignalGood", _FLAG),
            *_make_float_fields(channel=16),
        ],
    ),
    (
        "vectorNav",
        [
            ("dataGood", _FLAG),
            ("vpeStatus", "<u2"),
            *_make_float_fields(pressure=1, temperature=1, magneticField=3, angularVelocity=3),
            *_make_float_fields(linearAcceleration=3, orientation=4),
        ],
    ),
    *_MEDULLA,
    ("bleederState", _FLAG),
    ("leftReedSwitchState", _FLAG),
    ("rightReedSwitchState", _FLAG),
    ("vtmTemperature", _FLOAT),
]
_DRIVE = [
    ("statusWord", "<u2"),
    *_make_float_fields(position=1, velocity=1, torque=1, driveTemperature=1, dcLinkVoltage=1),
    *_make_float_fields(torqueLimit=1, gearRatio=1),
]
_LEG = [
    ("drives", _DRIVE, (5,)),
    ("joints", _make_float_fields(position=1, velocity=1), (3,)),
    *_MEDULLA,
    ("reedSwitchState", _FLAG),
]

CASSIE_OUT = np.dtype(
    [("pelvis", _PELVIS), ("legs", _LEG, (2,)), ("isCalibrated", _FLAG), ("messages", "<i2", (4,))]
)
CASSIE_USER_IN = np.dtype([*_make_float_fields(torque=10), ("telemetry", "<i2", (9,))])


def _make_pd_fields(length: int) -> list[tuple]:
    return _make_float_fields(
        torque=length, pTarget=length, dTarget=length, pGain=length, dGain=length
    )


PD_IN = np.dtype(
    [
        ("legs", [("taskPd", _make_pd_fields(6)), ("motorPd", _make_pd_fields(5))], (2,)),
        *_make_float_fields(telemetry=9),
    ]
)
STATE_OUT = np.dtype(
    [
        (
            "pelvis",
            _make_float_fields(
                position=3, orientation=4, rotationalVelocity=3, translationalVelocity=3
            )
            + _make_float_fields(translationalAcceleration=3, externalMoment=3, externalForce=3),
        ),
        (
            "feet",
            _make_float_fields(position=3, orientation=4, footRotationalVelocity=3)
            + _make_float_fields(footTranslationalVelocity=3, toeForce=3, heelForce=3),
            (2,),
        ),
        ("terrain", _make_float_fields(height=1, slope=2)),
        ("motor", _make_float_fields(position=10, velocity=10, torque=10)),
        ("joint", _make_float_fields(position=6, velocity=6)),
        ("radio", [*_make_float_fields(channel=16), ("signalGood", _FLAG)]),
        ("battery", _make_float_fields(stateOfCharge=1, current=1)),
    ]
)


def pack(message: np.ndarray, counter: int, peer_counter: int) -> bytes:
    """Return a datagram whose header is the sender's counter and the last one that it received."""
    return bytes((counter % 256, peer_counter)) + message.tobytes()


def unpack(datagram: bytes, dtype: np.dtype) -> np.ndarray | None:
    """Return the record, or None if the length is wrong: only that distinguishes the messages."""
    if len(datagram) != HEADER_BYTES + dtype.itemsize:
        return None
    return np.frombuffer(datagram, dtype, 1, HEADER_BYTES).reshape(())
