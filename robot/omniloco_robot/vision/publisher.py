"""The vision step, shared by `omniloco-robot vision` and the lockstep simulation."""

from omniloco_robot.common.bundle import Bundle
from omniloco_robot.common.depth import clean_depth
from omniloco_robot.common.udp import Address, UdpSocket
from omniloco_robot.vision.embeddings import EmbeddingSender
from omniloco_robot.vision.frames import FrameSet


class EmbeddingPublisher:
    """Cleans and encodes frames with a bundle's encoder, and sends the embeddings to `peer`."""

    def __init__(self, bundle: Bundle, udp_socket: UdpSocket, peer: Address) -> None:
        self.encoder = bundle.load_encoder_network()
        self.sender = EmbeddingSender(udp_socket, peer, bundle.identity)
        self._camera_settings = bundle.cameras

    def publish_frames(self, frame_set: FrameSet) -> None:
        """Send the embedding of `frame_set`."""
        settings = self._camera_settings
        embedding = self.encoder.encode(
            clean_depth(frame_set.depth_m, settings.near_m, settings.far_m)
        )
        self.sender.send(embedding, frame_set.taken_s, len(frame_set.missing_mounts))
