"""The datagrams from `vision` to `run`."""

import itertools
from contextlib import closing

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from omniloco_ray.software_in_loop.lockstep import SteppedClock
from omniloco_robot.common.udp import Address, UdpSocket
from omniloco_robot.vision.embeddings import PACKET_DTYPE, EmbeddingReceiver, EmbeddingSender

LOOPBACK = Address("127.0.0.1", 0)
IDENTITY = "a" * 64


@pytest.fixture(scope="module")
def udp_sockets():
    with (
        closing(UdpSocket.open(LOOPBACK, SteppedClock())) as sender_socket,
        closing(UdpSocket.open(LOOPBACK, SteppedClock())) as receiver_socket,
    ):
        yield sender_socket, receiver_socket


def test_an_embeddings_age_needs_no_agreement_between_the_clocks(udp_sockets):
    sender_socket, receiver_socket = udp_sockets
    receiver = EmbeddingReceiver(receiver_socket, "127.0.0.1", IDENTITY)
    sender_socket.clock.time_s, receiver_socket.clock.time_s = 5000.0, 7.0
    receiver.receive()
    EmbeddingSender(sender_socket, receiver_socket.address, IDENTITY).send(np.ones(128), 4999.97, 0)
    receiver_socket.clock.time_s += 0.01
    receiver.receive()
    assert receiver.age_s == pytest.approx(0.04)


def test_reordered_foreign_and_malformed_embeddings_are_dropped_and_a_restart_is_accepted(
    udp_sockets,
):
    sender_socket, receiver_socket = udp_sockets
    receiver = EmbeddingReceiver(receiver_socket, "127.0.0.1", IDENTITY)
    unique_values = itertools.count(1)

    def is_accepted(sender, value=1.0, sequence=None):
        sender.sent_count = sender.sent_count if sequence is None else sequence - 1
        receiver.receive()
        sender.send(
            np.full(128, marker := value * next(unique_values)), sender_socket.clock.time_s, 0
        )
        receiver.receive()
        return receiver.latest.embedding[0] == marker

    first, restarted = (
        EmbeddingSender(sender_socket, receiver_socket.address, IDENTITY) for _ in range(2)
    )
    assert (
        is_accepted(first, sequence=5)
        and not is_accepted(first, sequence=5)
        and not is_accepted(first, sequence=4)
    )
    assert not is_accepted(first, np.nan, sequence=6) and is_accepted(first)
    assert not is_accepted(
        EmbeddingSender(sender_socket, receiver_socket.address, "b" * 64)
    ) and not is_accepted(restarted)
    with closing(UdpSocket.open(Address("127.0.0.2", 0), sender_socket.clock)) as foreign_socket:
        assert not is_accepted(EmbeddingSender(foreign_socket, receiver_socket.address, IDENTITY))
    receiver_socket.clock.time_s += 0.2
    assert is_accepted(restarted) and not is_accepted(first)
    assert receiver.dropped_counts == {"malformed": 1, "sender": 1, "bundle": 1, "order": 4}


@given(st.binary(max_size=700), st.booleans())
def test_no_datagram_gives_an_embedding_that_is_not_finite(udp_sockets, noise, has_valid_prefix):
    sender_socket, receiver_socket = udp_sockets
    receiver = EmbeddingReceiver(receiver_socket, "127.0.0.1", IDENTITY)
    datagram = (b"OLE1" + b"a" * 16 + (noise + b"\xff") * 600)[: PACKET_DTYPE.itemsize]
    sender_socket.socket.sendto(datagram if has_valid_prefix else noise, receiver_socket.address)
    receiver.receive()
    assert np.isfinite(receiver.latest.embedding).all() and receiver.age_s >= 0
