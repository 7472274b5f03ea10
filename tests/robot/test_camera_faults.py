"""`omniloco-robot vision` with software cameras that are covered, frozen or disconnected."""

import json
import os
import re
import subprocess
import sys
import time
from contextlib import ExitStack, closing, contextmanager
from importlib.metadata import distribution

import numpy as np
import psutil
import pytest

from omniloco_ray.software_in_loop.subprocesses import find_free_address, start_software_vision
from omniloco_robot.common.clock import Clock
from omniloco_robot.common.udp import Address, UdpSocket
from omniloco_robot.vision.depth_stream import pack_frame
from omniloco_robot.vision.embeddings import EmbeddingReceiver
from tests.support.clusters import is_alive, wait_until
from tests.support.paths import ROOT
from tests.support.runtime_harness import needs_realsense

pytestmark = [needs_realsense, pytest.mark.slow]
# At this rate a camera counts as missing after 0.25 s, which tolerates a loaded machine.
CLOCK = Clock(0.2)
LEFT_INDEX = 2


class VisionClient:
    """Sends frames to a `vision` process, and receives its embeddings."""

    def __init__(self, bundle, udp_socket, frame_address, process):
        self.camera_settings = bundle.cameras
        self.udp_socket = udp_socket
        self.frame_address = frame_address
        self.receiver = EmbeddingReceiver(udp_socket, "127.0.0.1", bundle.identity)
        self.process, self.rng = psutil.Process(process.pid), np.random.default_rng(0)

    def send_frames(self, transform=lambda depth_m: depth_m):
        """Return the missing-camera count of a new embedding, or None if there is none.

        `transform` changes the left camera's frame, or returns None to drop it.
        """
        frames = list(self.rng.normal(1.2, 0.01, self.camera_settings.shape))
        frames[LEFT_INDEX] = transform(frames[LEFT_INDEX])
        for index, depth_m in enumerate(frames):
            if depth_m is not None:
                self.udp_socket.send(
                    pack_frame(index, depth_m, self.camera_settings), self.frame_address
                )
        time.sleep(0.03)
        previous = self.receiver.latest
        self.receiver.receive()
        return None if self.receiver.latest is previous else self.receiver.latest.missing_count

    def wait_for_missing_count(self, expected, *transform):
        deadline = time.monotonic() + 15
        while self.send_frames(*transform) != expected:
            assert time.monotonic() < deadline, f"no embedding with missing_count={expected}"


@contextmanager
def start_vision(bundle):
    with ExitStack() as stack:
        udp_socket = stack.enter_context(closing(UdpSocket.open(Address("127.0.0.1", 0), CLOCK)))
        address = find_free_address()
        process = stack.enter_context(
            start_software_vision(bundle, address, udp_socket.address, CLOCK)
        )
        yield VisionClient(bundle, udp_socket, address, process)


@pytest.fixture
def install_mock(tmp_path, monkeypatch):
    def install(call):
        (tmp_path / "sitecustomize.py").write_text(f"import realsense_mocks as m\nm.{call}\n")
        paths = os.pathsep.join([str(tmp_path), str(ROOT / "tests/support")])
        monkeypatch.setenv("PYTHONPATH", paths, prepend=os.pathsep)

    return install


@pytest.fixture(scope="module")
def vision(student_bundle):
    with start_vision(student_bundle) as client:
        yield client


def invalidate_94_percent(depth_m):
    return np.where(np.arange(depth_m.size).reshape(depth_m.shape) % 50 < 3, depth_m, 0)


def cover_all_but_one_pixel(depth_m):
    return np.pad(depth_m[:1, :1], [(0, size - 1) for size in depth_m.shape])


def freeze_all_but_one_pixel(depth_m):
    return 1 + cover_all_but_one_pixel(depth_m)


@pytest.mark.parametrize(
    "transform", [invalidate_94_percent, cover_all_but_one_pixel, freeze_all_but_one_pixel]
)
def test_a_camera_without_content_counts_as_missing_until_it_recovers(vision, transform):
    vision.wait_for_missing_count(0)
    vision.wait_for_missing_count(1, transform)
    assert 0 not in [vision.send_frames(transform) for _ in range(30)]
    vision.wait_for_missing_count(0)


def test_a_blocked_reconnection_does_not_stop_the_other_cameras(
    student_bundle, install_mock, tmp_path
):
    marker = tmp_path / "marker"
    install_mock(f"mock_disconnection({str(marker)!r})")
    with start_vision(student_bundle) as vision:
        vision.wait_for_missing_count(0)
        marker.touch()
        wait_until(lambda: (vision.send_frames(lambda _: None), marker.read_text())[1], 20)
        counts = [vision.send_frames(lambda _: None) for _ in range(60)]
        assert counts.count(1) > 30


def test_crashed_camera_processes_are_replaced_and_none_outlives_vision(student_bundle):
    with start_vision(student_bundle) as vision:
        vision.wait_for_missing_count(0)
        children = [p for p in vision.process.children() if "spawn_main" in " ".join(p.cmdline())]
        assert len(children) == 4
        children[0].kill()
        vision.wait_for_missing_count(1)
        vision.wait_for_missing_count(0)
        children = vision.process.children()
        vision.process.kill()
        wait_until(lambda: not any(map(is_alive, children)), 10)


@pytest.mark.parametrize("has_limit", [True, False])
def test_the_exposure_fits_in_the_frame_period(student_bundle, install_mock, tmp_path, has_limit):
    defaults = {"enable_auto_exposure": 1, "exposure": 33_000}
    if has_limit:
        defaults |= {"auto_exposure_limit": 165_000, "auto_exposure_limit_toggle": 0}
    log = tmp_path / "options.jsonl"
    install_mock(f"record_exposure_options({str(log)!r}, {defaults})")
    with start_vision(student_bundle):
        records = [json.loads(line) for line in log.read_text().splitlines()]
    assert len(records) >= 4
    for options in records:
        assert options["enable_auto_exposure"] == has_limit
        assert options.get("auto_exposure_limit_toggle", 0) == has_limit
        assert 5000 < options["auto_exposure_limit" if has_limit else "exposure"] < 1e6 / 90 - 1000


def test_the_import_error_names_the_python_version_of_each_jetpack():
    metadata = distribution("pyrealsense2").read_text("METADATA")
    wheels = re.findall(r"^JetPack (\d+)\.x .* (3\.1\d)\s*$", metadata, re.M)
    program = (
        "import sys; sys.modules['pyrealsense2'] = None; import omniloco_robot.vision.realsense"
    )
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert wheels
    for jetpack, python in wheels:
        assert f"Python {python} for JetPack {jetpack}" in result.stderr
