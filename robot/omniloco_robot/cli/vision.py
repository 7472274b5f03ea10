"""`omniloco-robot vision`."""

import argparse
import gc
from contextlib import closing

from omniloco_robot.cli.settings import load_settings
from omniloco_robot.cli.signals import record_stop_signals
from omniloco_robot.common.bundle import Bundle
from omniloco_robot.common.udp import UdpSocket
from omniloco_robot.control.status import StatusLine
from omniloco_robot.vision.embeddings import MAX_EMBEDDING_AGE_S
from omniloco_robot.vision.publisher import EmbeddingPublisher
from omniloco_robot.vision.rig import open_rig


def run(arguments: argparse.Namespace) -> int:
    """Send an embedding for each new frame, until SIGINT or SIGTERM."""
    settings = load_settings(arguments.settings, vars(arguments))
    bundle = Bundle(arguments.bundle)
    camera_settings = bundle.cameras
    missing_mounts = list(camera_settings.mounts)

    def get_status() -> tuple[str, str]:
        faults = rig.describe_faults(missing_mounts)
        summary = f"MISSING: {faults}" if faults else "all cameras good"
        return summary, f"sent {publisher.sender.sent_count}, unsent {udp_socket.unsent_count}"

    with closing(UdpSocket.open_for_sending(settings.embeddings, settings.clock)) as udp_socket:
        publisher = EmbeddingPublisher(bundle, udp_socket, settings.embeddings)
        with open_rig(
            camera_settings, settings.clock, settings.cameras, settings.software_cameras
        ) as rig:
            stop_signals = record_stop_signals()
            gc.freeze()
            provider = publisher.encoder.provider
            print(f"Encoding on {provider}, for {settings.embeddings}.", flush=True)
            with closing(StatusLine(get_status)):
                while not stop_signals:
                    if frame_set := rig.wait_for_frames(MAX_EMBEDDING_AGE_S):
                        missing_mounts = frame_set.missing_mounts
                        publisher.publish_frames(frame_set)
                    else:
                        missing_mounts = list(camera_settings.mounts)
    return 0
