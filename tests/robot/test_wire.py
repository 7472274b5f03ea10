"""The four messages, against bytes that Agility's own library made."""

import json
import re
from contextlib import closing

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from omniloco_robot.cassie import wire
from omniloco_robot.cassie.link import PdCommand, PdLink, TorqueLink
from omniloco_robot.common.clock import Clock
from omniloco_robot.common.udp import Address, UdpSocket

LAYOUTS = {
    "cassie_out_t": wire.CASSIE_OUT,
    "cassie_user_in_t": wire.CASSIE_USER_IN,
    "pd_in_t": wire.PD_IN,
    "state_out_t": wire.STATE_OUT,
}
LEGS = "leftLeg", "rightLeg"
DRIVES = "hipRollDrive", "hipYawDrive", "hipPitchDrive", "kneeDrive", "footDrive"
JOINTS = "shinJoint", "tarsusJoint", "footJoint"
ARRAYS = {"legs": LEGS, "feet": ("leftFoot", "rightFoot"), "drives": DRIVES, "joints": JOINTS}
MEMBERS = {name: (array, n) for array, names in ARRAYS.items() for n, name in enumerate(names)}


@pytest.fixture(scope="module")
def vectors(lab_files):
    return json.loads((lab_files / "wire-vectors.json").read_text())


def select_field(message, name):
    """A writable view of the field that Agility calls `name`."""
    for word in re.findall(r"\w+", name):
        for key in MEMBERS.get(word, [int(word) if word.isdigit() else word]):
            message = message[key] if isinstance(key, str) else message[key, ...]
    return message


def test_the_datagrams_have_the_robots_lengths():
    sizes = [len(wire.pack(np.zeros((), layout), 0, 0)) for layout in LAYOUTS.values()]
    assert sizes == [699, 60, 478, 495]


@pytest.mark.parametrize("name", LAYOUTS)
def test_each_message_matches_the_vectors_byte_for_byte_in_both_directions(vectors, name):
    assert vectors[name]
    for case in vectors[name]:
        datagram, packed = bytes([7, 9]) + bytes.fromhex(case["hex"]), np.zeros((), LAYOUTS[name])
        unpacked = wire.unpack(datagram, LAYOUTS[name])
        for field, value in case["fields"].items():
            select_field(packed, field)[...] = value
            assert select_field(unpacked, field) == value, field
        assert wire.pack(packed, 256 + 7, 9) == datagram


def decode_case(link, case):
    state = link.decode(wire.unpack(bytes(2) + bytes.fromhex(case["hex"]), link.state_dtype))
    return state, np.concatenate([*state.sensors, state.torque_nm, state.channels, [state.charge]])


def format_indexed_names(name, indices):
    return [f"{name}[{index}]" for index in indices]


def test_the_pd_link_decodes_the_expected_fields(vectors):
    names = format_indexed_names("pelvis.orientation", range(4)) + format_indexed_names(
        "pelvis.rotationalVelocity", range(3)
    )
    names += format_indexed_names("motor.position", range(10)) + format_indexed_names(
        "motor.velocity", range(10)
    )
    names += format_indexed_names("joint.position", [0, 1, 3, 4]) + format_indexed_names(
        "joint.velocity", [0, 1, 3, 4]
    )
    names += format_indexed_names("motor.torque", range(10)) + format_indexed_names(
        "radio.channel", range(16)
    )
    for case in vectors["state_out_t"]:
        state, values = decode_case(PdLink, case)
        assert list(values) == [case["fields"][n] for n in [*names, "battery.stateOfCharge"]]
        assert state.radio_good == bool(case["fields"]["radio.signalGood"])


def test_the_torque_link_decodes_the_expected_fields(vectors):
    def format_leg_fields(parts, field):
        return [f"{leg}.{part}.{field}" for leg in LEGS for part in parts]

    names = format_indexed_names("pelvis.vectorNav.orientation", range(4))
    names += format_indexed_names("pelvis.vectorNav.angularVelocity", range(3))
    names += format_leg_fields(DRIVES, "position") + format_leg_fields(DRIVES, "velocity")
    names += (
        format_leg_fields(JOINTS[:2], "position")
        + format_leg_fields(JOINTS[:2], "velocity")
        + format_leg_fields(DRIVES, "torque")
    )
    names += [
        *format_indexed_names("pelvis.radio.channel", range(16)),
        "pelvis.battery.stateOfCharge",
    ]
    for case in vectors["cassie_out_t"]:
        state, values = decode_case(TorqueLink, case)
        assert list(values) == [case["fields"][name] for name in names]
        assert list(state.diagnostics) == [
            case["fields"][n] for n in format_indexed_names("messages", range(4))
        ]
        assert state.imu_good == bool(case["fields"]["pelvis.vectorNav.dataGood"])
        status_words = [case["fields"][name] for name in format_leg_fields(DRIVES, "statusWord")]
        assert list(state.faulted_drives) == [i for i, w in enumerate(status_words) if w >> 3 & 1]


def test_a_pd_command_has_each_motor_at_its_offset_and_echoes_the_robots_counter():
    loopback = Address("127.0.0.1", 0)
    with (
        closing(UdpSocket.open(loopback, Clock())) as robot,
        closing(UdpSocket.open(loopback, Clock())) as udp_socket,
    ):
        link = PdLink(udp_socket, robot.address)
        robot.send(wire.pack(np.zeros((), wire.STATE_OUT), 77, 0), udp_socket.address)
        assert len(link.receive()) == 1
        link.send(PdCommand(*np.arange(30.0).reshape(3, 10)))
        [(datagram, _)], _ = robot.drain()
    values, expected = np.frombuffer(datagram, "<f4", offset=2), np.zeros(119)
    for leg in range(2):
        # 30 numbers of task PD, then five each of torque, target, speed, kp and kd.
        for block, first in ((1, 0), (3, 10), (4, 20)):
            start = 55 * leg + 30 + 5 * block
            expected[start : start + 5] = first + 5 * leg + np.arange(5)
    assert list(values) == list(expected) and datagram[:2] == bytes([1, 77])


@given(st.text(max_size=25))
def test_any_text_is_an_address_or_a_value_error(text):
    try:
        address = Address.parse(text)
    except ValueError:
        return
    assert Address.parse(str(address)) == address
