"""Software RealSense devices that a simulator feeds, so that it exercises the camera code."""

import threading
from collections.abc import Callable

import numpy as np

from omniloco_robot.common.camera_model import FRAME_HZ, CameraSettings
from omniloco_robot.common.udp import Address, UdpSocket
from omniloco_robot.vision.depth_stream import DEPTH_UNIT_M, get_frame_dtype
from omniloco_robot.vision.realsense import COLUMNS, ROWS, rs


def _find_nearest_indices(coarse: np.ndarray, fine: np.ndarray) -> np.ndarray:
    return np.abs(fine[:, None] - coarse).argmin(axis=1)


class _PacketListener:
    """Calls `callback`, on its own thread, with each frame packet that arrives at `udp_socket`."""

    def __init__(
        self,
        udp_socket: UdpSocket,
        camera_settings: CameraSettings,
        callback: Callable[[np.void], None],
    ) -> None:
        self._udp_socket = udp_socket
        self._frame_dtype = get_frame_dtype(camera_settings)
        self._callback = callback
        self._closed = False
        self._thread = threading.Thread(target=self._receive_packets, daemon=True)
        self._thread.start()

    def _receive_packets(self) -> None:
        while not self._closed:
            self._udp_socket.clock.wait(0.02, self._udp_socket)
            for datagram, _ in self._udp_socket.drain()[0]:
                if len(datagram) == self._frame_dtype.itemsize:
                    self._callback(np.frombuffer(datagram, self._frame_dtype)[0])

    def close(self) -> None:
        self._closed = True
        self._thread.join()
        self._udp_socket.close()


class FrameRouter:
    """Forwards each frame that arrives at `udp_socket` to the socket of its camera's process."""

    def __init__(self, camera_settings: CameraSettings, udp_socket: UdpSocket) -> None:
        self.camera_sockets = [
            UdpSocket.open(Address("127.0.0.1", 0), udp_socket.clock)
            for _ in camera_settings.mounts
        ]
        """In the order of the mounts."""
        self._listener = _PacketListener(udp_socket, camera_settings, self._forward_packet)

    def _forward_packet(self, packet: np.void) -> None:
        if packet["camera"] < len(self.camera_sockets):
            udp_socket = self.camera_sockets[packet["camera"]]
            udp_socket.send(packet.tobytes(), udp_socket.address)

    def close(self) -> None:
        """Stop forwarding, and close the sockets."""
        self._listener.close()
        for udp_socket in self.camera_sockets:
            udp_socket.close()


class SoftwareCamera:
    """A device in `context` with a D455's frame size. It streams what arrives at `udp_socket`."""

    def __init__(
        self,
        context: rs.context,
        serial: str,
        camera_settings: CameraSettings,
        udp_socket: UdpSocket,
    ) -> None:
        intrinsics = rs.intrinsics()
        intrinsics.width, intrinsics.height = COLUMNS, ROWS
        intrinsics.ppx, intrinsics.ppy = (COLUMNS - 1) / 2, (ROWS - 1) / 2
        intrinsics.fx = intrinsics.fy = camera_settings.compute_focal_length_px(ROWS)
        rightward, downward = camera_settings.compute_pixel_tangents()
        self._columns = _find_nearest_indices(
            rightward, (np.arange(COLUMNS) - intrinsics.ppx) / intrinsics.fx
        )
        self._rows = _find_nearest_indices(
            downward, (np.arange(ROWS) - intrinsics.ppy) / intrinsics.fy
        )
        # A context drops a software device unless its list of new devices is kept.
        self._device_lists: list[object] = []
        context.set_devices_changed_callback(
            lambda event: self._device_lists.append(event.get_new_devices())
        )
        self._device = rs.software_device()
        self._device.register_info(rs.camera_info.serial_number, serial)
        self._sensor = self._device.add_sensor("Depth")
        self._sensor.add_read_only_option(rs.option.depth_units, DEPTH_UNIT_M)
        stream = rs.video_stream()
        stream.type = rs.stream.depth
        stream.fmt = rs.format.z16
        stream.intrinsics = intrinsics
        stream.width = COLUMNS
        stream.height = ROWS
        stream.fps = FRAME_HZ
        stream.bpp = 2
        stream.uid = 1
        self._profile = self._sensor.add_video_stream(stream).as_video_stream_profile()
        self._device.add_to(context)
        self._frame_count = 0
        self._listener = _PacketListener(udp_socket, camera_settings, self._publish_frame)

    def _publish_frame(self, packet: np.void) -> None:
        self._frame_count += 1
        frame = rs.software_video_frame()
        frame.pixels = packet["depth"].take(self._columns, 1).take(self._rows, 0)
        frame.stride = 2 * COLUMNS
        frame.bpp = 2
        frame.depth_units = DEPTH_UNIT_M
        frame.profile = self._profile
        frame.frame_number = self._frame_count
        self._sensor.on_video_frame(frame)

    def close(self) -> None:
        """Stop streaming, and close the socket."""
        self._listener.close()
