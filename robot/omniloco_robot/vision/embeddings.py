"""The datagrams from `vision` to `run`. They carry an age, so clocks need no synchronisation."""

import secrets
from dataclasses import dataclass

import numpy as np

from omniloco_robot.common.observation import EMBEDDING_SIZE
from omniloco_robot.common.udp import Address, UdpSocket

MAX_EMBEDDING_AGE_S = 0.1
"""An embedding whose oldest frame is older than this is stale."""
_MAGIC = b"OLE1"
PACKET_DTYPE = np.dtype(
    [
        ("magic", "S4"),
        ("bundle", "S16"),  # a prefix of the bundle's identity
        ("stream", "<u4"),  # random for each start of `vision`, which restarts the sequence
        ("sequence", "<u8"),
        ("age_s", "<f4"),  # of the oldest frame, at sending
        ("missing", "u1"),  # cameras whose frames were left blank
        ("embedding", "<f4", (EMBEDDING_SIZE,)),
    ]
)


def _encode_bundle_tag(identity: str) -> bytes:
    return identity.encode()[: PACKET_DTYPE["bundle"].itemsize]


class EmbeddingSender:
    """Sends numbered embeddings, tagged with a bundle's `identity`, to `peer`."""

    def __init__(self, udp_socket: UdpSocket, peer: Address, identity: str) -> None:
        self._udp_socket = udp_socket
        self._peer = peer
        self._prefix = _MAGIC, _encode_bundle_tag(identity), secrets.randbits(32)
        self.sent_count = 0

    def send(self, embedding: np.ndarray, taken_s: float, missing_count: int) -> None:
        """Send a (128,) embedding of frames from `taken_s`, `missing_count` of them blank."""
        self.sent_count += 1
        age_s = self._udp_socket.clock.now_s() - taken_s
        packet = np.array(
            (*self._prefix, self.sent_count, age_s, missing_count, embedding), PACKET_DTYPE
        )
        self._udp_socket.send(packet.tobytes(), self._peer)


@dataclass(frozen=True)
class TimedEmbedding:
    """A (128,) embedding, and the time of its oldest frame."""

    embedding: np.ndarray
    taken_s: float
    """On this computer's clock, less the unknown time on the network."""
    missing_count: int = 0
    """The number of cameras whose frames were blank."""


class EmbeddingReceiver:
    """Keeps the newest valid embedding from `host`, and counts dropped datagrams by cause."""

    def __init__(self, udp_socket: UdpSocket, host: str, identity: str) -> None:
        self.udp_socket = udp_socket
        self._host = host
        self._bundle_tag = _encode_bundle_tag(identity)
        self.latest = TimedEmbedding(np.zeros(EMBEDDING_SIZE, np.float32), -float("inf"))
        self.dropped_counts = dict.fromkeys(("malformed", "sender", "bundle", "order"), 0)
        self._stream_id, self._sequence = -1, 0

    @property
    def age_s(self) -> float:
        """The age of the newest embedding's oldest frame."""
        return self.udp_socket.clock.now_s() - self.latest.taken_s

    def receive(self) -> None:
        """Process the queued datagrams."""
        datagrams, earliest_s = self.udp_socket.drain()
        for datagram, (host, _) in datagrams:
            if host != self._host:
                self.dropped_counts["sender"] += 1
            elif fault := self._accept_datagram(datagram, earliest_s):
                self.dropped_counts[fault] += 1

    def _accept_datagram(self, datagram: bytes, arrived_s: float) -> str | None:
        """Return None if `datagram` is valid, or else its key in `dropped_counts`."""
        if len(datagram) != PACKET_DTYPE.itemsize:
            return "malformed"
        [packet] = np.frombuffer(datagram, PACKET_DTYPE)
        magic, tag, stream_id, sequence, age_s, missing_count, embedding = packet.item()
        if magic != _MAGIC or not age_s >= 0 or not np.isfinite(embedding).all():
            return "malformed"
        if tag != self._bundle_tag:
            return "bundle"
        # Another stream is accepted only when the current one is stale.
        if (
            sequence <= self._sequence
            if stream_id == self._stream_id
            else self.age_s <= MAX_EMBEDDING_AGE_S
        ):
            return "order"
        self._stream_id, self._sequence = stream_id, sequence
        # Real frames never repeat exactly, so a repeat is frozen vision and must become stale.
        if not np.array_equal(embedding, self.latest.embedding):
            self.latest = TimedEmbedding(embedding.copy(), arrived_s - age_s, missing_count)
        return None
