"""All of a robot's cameras, either USB or software devices."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass

from omniloco_robot.common.camera_model import CameraSettings
from omniloco_robot.common.clock import Clock
from omniloco_robot.common.udp import Address, UdpSocket
from omniloco_robot.vision.camera_process import CameraSpec
from omniloco_robot.vision.cameras import Camera, check_serials
from omniloco_robot.vision.frames import FrameSet, merge_frames
from omniloco_robot.vision.realsense import create_context
from omniloco_robot.vision.software_cameras import FrameRouter

_WARM_UP_S = 3.0


@dataclass(frozen=True)
class CameraRig:
    """The open cameras. `frame_event` is set at each usable frame."""

    cameras: dict[str, Camera]
    """In the order of the bundle's mounts."""
    clock: Clock
    frame_event: threading.Event

    def wait_for_first_frames(self) -> None:
        """Wait until every camera has delivered a frame, for at most `_WARM_UP_S`."""
        end_s = self.clock.now_s() + _WARM_UP_S
        while self.clock.now_s() < end_s and not all(
            camera.frame_count for camera in self.cameras.values()
        ):
            self.clock.wait(0.01)

    def describe_faults(self, mounts: Iterable[str]) -> str:
        """Name each of `mounts`, with its camera's latest fault if it has one."""
        faults = {mount: self.cameras[mount].fault for mount in mounts}
        return ", ".join(
            f"{mount} ({fault})" if fault else mount for mount, fault in faults.items()
        )

    def wait_for_frames(self, timeout_s: float) -> FrameSet | None:
        """Return the newest frames once any camera has a new one, or None after `timeout_s`."""
        if not self.frame_event.wait(timeout_s / self.clock.rate):
            return None
        self.frame_event.clear()
        return merge_frames({mount: camera.frame for mount, camera in self.cameras.items()})


@contextmanager
def open_rig(
    camera_settings: CameraSettings,
    clock: Clock,
    serials: dict[str, str],
    software_address: Address | None,
) -> Iterator[CameraRig]:
    """Open the USB cameras with `serials`, or software cameras fed at `software_address`."""
    with ExitStack() as stack:
        if software_address:
            router = FrameRouter(camera_settings, UdpSocket.open(software_address, clock))
            stack.enter_context(closing(router))
            specs = [
                CameraSpec(mount, camera_settings, clock, udp_socket.socket)
                for mount, udp_socket in zip(
                    camera_settings.mounts, router.camera_sockets, strict=True
                )
            ]
        else:
            check_serials(create_context(), serials, camera_settings)
            specs = [
                CameraSpec(serials[mount], camera_settings, clock)
                for mount in camera_settings.mounts
            ]
        rig = CameraRig({}, clock, threading.Event())
        # Sequentially, since processes that enumerate at the same time contend for the devices.
        for mount, spec in zip(camera_settings.mounts, specs, strict=True):
            rig.cameras[mount] = stack.enter_context(closing(Camera(spec, rig.frame_event)))
        yield rig
