"""The camera rig and its processes, on software devices."""

import multiprocessing
import threading
import time
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

from omniloco_ray.software_in_loop.subprocesses import find_free_address
from omniloco_robot.common.camera_model import CameraSettings
from omniloco_robot.common.clock import Clock
from omniloco_robot.common.udp import Address, UdpSocket
from omniloco_robot.vision.depth_stream import pack_frame
from tests.support.clusters import is_alive, wait_until
from tests.support.runtime_harness import needs_realsense

CAMERA_SETTINGS = CameraSettings()
LOOPBACK = Address("127.0.0.1", 0)


@pytest.mark.slow
@needs_realsense
def test_software_cameras_return_each_mounts_frames_and_recover_after_a_loss():
    from omniloco_robot.vision.rig import open_rig

    address, rng = find_free_address(), np.random.default_rng(0)
    frozen = rng.uniform(0.3, 3, CAMERA_SETTINGS.shape)

    def stream_until(missing, sent_indices=range(4), frozen_indices=()):
        deadline = time.monotonic() + 20
        while True:
            depths = np.where(
                np.isin(range(4), frozen_indices)[:, None, None],
                frozen,
                rng.uniform(0.3, 3, CAMERA_SETTINGS.shape),
            )
            for index in sent_indices:
                udp_socket.send(pack_frame(index, depths[index], CAMERA_SETTINGS), address)
            time.sleep(0.02)
            depths[[mount in missing for mount in CAMERA_SETTINGS.mounts]] = 0
            frame_set = rig.wait_for_frames(0.1)
            if (
                frame_set
                and frame_set.missing_mounts == missing
                and np.abs(frame_set.depth_m - depths).max() < 6e-4
            ):
                return
            assert time.monotonic() < deadline

    with (
        open_rig(CAMERA_SETTINGS, Clock(0.5), {}, address) as rig,
        closing(UdpSocket.open(LOOPBACK, Clock())) as udp_socket,
    ):
        stream_until([])
        stream_until(["left"], sent_indices=[0, 1, 3])
        # Long enough for every pipeline to be stopped and started again.
        time.sleep(2.7)
        stream_until([])
        stream_until(["back"], frozen_indices=[1])


@needs_realsense
def test_frames_are_resampled_by_the_cameras_own_intrinsics():
    from omniloco_robot.vision.camera_process import compute_pixel_indices
    from omniloco_robot.vision.realsense import rs

    intrinsics = rs.intrinsics()
    intrinsics.width = 480
    intrinsics.height = 270
    intrinsics.ppx = 243
    intrinsics.ppy = 131
    intrinsics.fx = 236
    intrinsics.fy = 238
    rows, columns = np.divmod(compute_pixel_indices(intrinsics, CAMERA_SETTINGS), 480)
    for row, column in ((2, 3), (18, 32), (30, 60)):
        ray = rs.rs2_deproject_pixel_to_point(
            intrinsics, [columns[row, column], rows[row, column]], 1
        )
        expected = np.array([column - 31.5, row - 17.5]) / 18 * np.tan(np.radians(29))
        np.testing.assert_allclose(ray[:2], expected, atol=0.003)


@pytest.mark.slow
@needs_realsense
def test_a_camera_process_is_replaced_after_30_s_without_a_message(monkeypatch):
    from omniloco_robot.vision import cameras
    from omniloco_robot.vision.camera_process import CameraSpec

    def send_frame():
        depth_m = rng.uniform(0.3, 3, CAMERA_SETTINGS.shape[1:])
        udp_socket.send(pack_frame(0, depth_m, CAMERA_SETTINGS), udp_socket.address)
        return camera.frame_count

    rng = np.random.default_rng(0)
    now_s = 0.0
    monkeypatch.setattr(cameras, "time", SimpleNamespace(monotonic=lambda: now_s))
    other_children = set(multiprocessing.active_children())
    with closing(UdpSocket.open(LOOPBACK, Clock())) as udp_socket:
        spec = CameraSpec("front", CAMERA_SETTINGS, Clock(), udp_socket.socket)
        with closing(cameras.Camera(spec, threading.Event())) as camera:
            [child] = set(multiprocessing.active_children()) - other_children
            process = psutil.Process(child.pid)
            wait_until(send_frame, 30)
            process.suspend()
            # Messages that are already in the pipe restart the timeout.
            time.sleep(0.5)
            now_s = 29.9
            time.sleep(0.5)
            assert "timed out" not in (camera.fault or "")
            frame_count = camera.frame_count
            now_s = 30.1
            wait_until(lambda: "timed out" in (camera.fault or ""), 10)
            wait_until(lambda: send_frame() > frame_count, 30)
            assert not is_alive(process)
