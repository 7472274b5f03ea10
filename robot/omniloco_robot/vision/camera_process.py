"""The child process that reads one camera, and restarts its pipeline after a failure.

pyrealsense2 holds the GIL while it enumerates or starts a device, for up to 15 s. On a thread,
one camera's reconnection would block the other cameras and the encoder.
"""

import signal
import socket
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection

import numpy as np

from omniloco_robot.common.camera_model import FRAME_HZ, CameraSettings
from omniloco_robot.common.clock import Clock
from omniloco_robot.common.udp import UdpSocket
from omniloco_robot.vision.depth_health import FROZEN
from omniloco_robot.vision.frames import Frame, FrameChecker
from omniloco_robot.vision.realsense import (
    COLUMNS,
    ROWS,
    create_context,
    find_devices,
    limit_exposure,
    rs,
)
from omniloco_robot.vision.software_cameras import SoftwareCamera

POLL_INTERVAL_S = 0.1
RETRY_INTERVAL_S = 0.5
# A camera takes up to a second or so to give its first frame.
_MAX_EMPTY_POLLS = 20
NO_FRAMES = "it sends no frames"


@dataclass(frozen=True)
class CameraSpec:
    """What a child process needs to open one camera."""

    serial: str
    camera_settings: CameraSettings
    clock: Clock
    software_socket: socket.socket | None = None
    """Receives a simulator's frames for a software device. None selects a USB device."""


def compute_pixel_indices(intrinsics: rs.intrinsics, camera_settings: CameraSettings) -> np.ndarray:
    """Return (rows, columns) flat indices into a camera's frame. Training point-samples too."""
    rightward, downward = camera_settings.compute_pixel_tangents()
    columns = np.clip(np.rint(intrinsics.ppx + intrinsics.fx * rightward), 0, intrinsics.width - 1)
    rows = np.clip(np.rint(intrinsics.ppy + intrinsics.fy * downward), 0, intrinsics.height - 1)
    return (rows[:, None] * intrinsics.width + columns).astype(np.intp)


def _start_pipeline(context: rs.context, serial: str) -> rs.pipeline:
    # Without this check, `start` would wait 15 s for an absent serial.
    if (device := find_devices(context).get(serial)) is None:
        raise RuntimeError("it is not connected")
    limit_exposure(device.first_depth_sensor())
    config = rs.config()
    pipeline = rs.pipeline(context)
    config.enable_device(serial)
    config.enable_stream(rs.stream.depth, COLUMNS, ROWS, rs.format.z16, FRAME_HZ)
    pipeline.start(config)
    return pipeline


def _forward_frames(pipeline: rs.pipeline, spec: CameraSpec, connection: Connection) -> None:
    """Return when the stream has stopped or frozen, or the parent has closed `connection`."""
    stream = pipeline.get_active_profile().get_stream(rs.stream.depth)
    pixel_indices = compute_pixel_indices(
        stream.as_video_stream_profile().get_intrinsics(), spec.camera_settings
    )
    checker = FrameChecker(spec.camera_settings)
    empty_poll_count = 0
    while empty_poll_count < _MAX_EMPTY_POLLS and not connection.poll():
        empty_poll_count += 1
        has_frames, frames = pipeline.try_wait_for_frames(round(1e3 * POLL_INTERVAL_S))
        if not has_frames:
            connection.send(NO_FRAMES)
            continue
        taken_s = spec.clock.now_s()
        depth = frames.get_depth_frame()
        depth_m = np.asarray(depth.get_data()).take(pixel_indices) * np.float32(depth.get_units())
        frame = Frame(depth_m, taken_s)
        fault = checker.find_fault(frame)
        connection.send(fault or frame)
        # A restart can clear a frozen stream, but would only delay an occluded one's recovery.
        if fault != FROZEN:
            empty_poll_count = 0


def serve_camera(spec: CameraSpec, connection: Connection) -> None:
    """Run until the parent closes `connection` or dies.

    Sends None when a pipeline has started, each usable `Frame`, and a string for each fault.
    """
    # The terminal signals the whole process group, and the parent decides when to stop.
    for signal_number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(signal_number, signal.SIG_IGN)
    context = create_context()
    with suppress(ConnectionError), ExitStack() as stack:
        if spec.software_socket:
            udp_socket = UdpSocket(spec.software_socket, spec.clock)
            stack.enter_context(
                closing(SoftwareCamera(context, spec.serial, spec.camera_settings, udp_socket))
            )
        while True:
            try:
                pipeline = _start_pipeline(context, spec.serial)
                try:
                    connection.send(None)
                    _forward_frames(pipeline, spec, connection)
                finally:
                    pipeline.stop()
            except RuntimeError as error:  # the library's type for every device failure
                connection.send(str(error))
            if connection.poll(RETRY_INTERVAL_S):
                return
