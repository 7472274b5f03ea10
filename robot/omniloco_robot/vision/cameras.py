"""Depth cameras, each read by a child process that is replaced if it dies or hangs."""

import multiprocessing
import threading
import time
from collections.abc import Iterator
from contextlib import closing, suppress

from omniloco_robot.common.camera_model import FRAME_HZ, CameraSettings
from omniloco_robot.common.schema import UserError
from omniloco_robot.vision.camera_process import (
    NO_FRAMES,
    POLL_INTERVAL_S,
    RETRY_INTERVAL_S,
    CameraSpec,
    serve_camera,
)
from omniloco_robot.vision.frames import Frame, make_blank_frame
from omniloco_robot.vision.realsense import COLUMNS, ROWS, find_devices, rs

# Longer than the 15 s for which the library waits for a device.
_MESSAGE_TIMEOUT_S = 30.0
_EXIT_TIMEOUT_S = 2.0
# A forked child would inherit the locks of librealsense's and ONNX Runtime's threads.
_SPAWN = multiprocessing.get_context("spawn")


def check_serials(
    context: rs.context, serials: dict[str, str], camera_settings: CameraSettings
) -> None:
    """Raise `UserError` unless each mount has a connected serial. USB order is not stable."""
    connected = sorted(find_devices(context))
    connected_text = f"Connected: {', '.join(connected) or 'none'}."
    if set(serials) != set(camera_settings.mounts):
        raise UserError(
            f"The settings' [cameras] must give a serial number for each of "
            f"{', '.join(camera_settings.mounts)}, but name {', '.join(serials) or 'none'}. "
            f"{connected_text}"
        )
    for mount, serial in serials.items():
        if serial not in connected:
            raise UserError(
                f"The {mount} camera (serial {serial}) is not connected. {connected_text} "
                f"Check its cable, or correct cameras.{mount}."
            )


class _CameraProcess:
    def __init__(self, spec: CameraSpec) -> None:
        self._connection, child_connection = _SPAWN.Pipe()
        self._process = _SPAWN.Process(
            target=serve_camera, args=(spec, child_connection), daemon=True
        )
        with child_connection:
            self._process.start()

    def receive_messages(self, closed: threading.Event) -> Iterator[Frame | str | None]:
        """Yield the child's messages until it exits or times out, or `closed` is set."""
        deadline_s = time.monotonic() + _MESSAGE_TIMEOUT_S
        with suppress(EOFError, OSError):
            while not closed.is_set() and time.monotonic() < deadline_s:
                if self._connection.poll(POLL_INTERVAL_S):
                    yield self._connection.recv()
                    deadline_s = time.monotonic() + _MESSAGE_TIMEOUT_S
        yield "its process has exited or timed out"

    def close(self) -> None:
        self._connection.close()
        self._process.join(_EXIT_TIMEOUT_S)
        self._process.kill()
        self._process.join()


class Camera:
    """One camera's newest usable frame, the count of such frames, and its latest fault."""

    def __init__(self, spec: CameraSpec, frame_event: threading.Event) -> None:
        """Return once the camera has started. `frame_event` is set at each usable frame."""
        self._spec = spec
        self._frame_event = frame_event
        self._closed = threading.Event()
        self.frame = make_blank_frame(spec.camera_settings)
        self.frame_count = 0
        self.fault: str | None = NO_FRAMES
        """Why there is no newer frame than `frame`; None while frames are usable."""
        process = _CameraProcess(spec)
        if error := next(process.receive_messages(self._closed)):
            process.close()
            raise UserError(
                f"The camera {spec.serial} does not give {COLUMNS} x {ROWS} depth at {FRAME_HZ} "
                f"fps: {error}. It needs a USB 3 port, and no other program may have it open."
            )
        self._thread = threading.Thread(
            target=self._supervise_process, args=(process,), daemon=True
        )
        self._thread.start()

    def _supervise_process(self, process: _CameraProcess) -> None:
        while True:
            with closing(process):
                for message in process.receive_messages(self._closed):
                    if isinstance(message, Frame):
                        self.frame = message
                        self.fault = None
                        self.frame_count += 1
                        self._frame_event.set()
                    elif message:
                        self.fault = message
            if self._closed.wait(RETRY_INTERVAL_S):
                return
            process = _CameraProcess(self._spec)

    def close(self) -> None:
        """End the camera's process."""
        self._closed.set()
        self._thread.join()
