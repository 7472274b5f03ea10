"""`omniloco-robot` as real processes, on a slow clock so that CPU load causes no timeout."""

import csv
import os
import pty
import re
import shutil
import signal
import subprocess
import threading
import time
from contextlib import ExitStack, closing, contextmanager

import psutil
import pytest

from omniloco_ray.software_in_loop.robot import DepthStream, SimulatedRobot
from omniloco_ray.software_in_loop.subprocesses import (
    find_free_address,
    start_robot_command,
    start_software_vision,
)
from omniloco_robot.cli import main
from omniloco_robot.cli.settings import load_settings
from omniloco_robot.common.camera_model import CameraSettings
from omniloco_robot.common.clock import Clock
from omniloco_robot.common.udp import Address, UdpSocket
from tests.support.runtime_harness import (
    EMPTY_SCRIPT,
    CommandRecorder,
    apply_event,
    is_upright,
    make_scenario,
    needs_realsense,
)

CLOCK, LOOPBACK = Clock(0.5), Address("127.0.0.1", 0)


class ProcessHarness:
    """A simulated robot in this process, and the commands that drive it in others."""

    def __init__(self, stack, directory, has_cameras=False, clock=CLOCK, terrain="flat"):
        self.clock = clock
        self.stack, self.directory = stack, directory
        self.frame_address, self.embedding_address = find_free_address(), find_free_address()
        udp_socket = stack.enter_context(closing(UdpSocket.open(LOOPBACK, self.clock)))
        sender = stack.enter_context(closing(UdpSocket.open(LOOPBACK, self.clock)))
        depth = (
            DepthStream(sender, self.frame_address, CameraSettings(), 0) if has_cameras else None
        )
        self.robot = SimulatedRobot(udp_socket, make_scenario(terrain), EMPTY_SCRIPT, depth)
        self.recorder = CommandRecorder(self.robot)
        self.flags = {
            "robot": udp_socket.address,
            "listen": find_free_address(),
            "clock-rate": self.clock.rate,
        }

    def run_until(self, is_done, timeout_s=60):
        deadline = time.monotonic() + timeout_s
        self.robot.run(lambda: is_done() or time.monotonic() > deadline)
        assert is_done()

    def collect_command_types(self, seconds):
        start_time_s = self.clock.now_s()
        # Simulated time lags the clock on a busy machine, and the harness's release depends on it.
        end_time_s = self.robot.time_s + seconds
        self.run_until(lambda: self.robot.time_s > end_time_s, 60 + 2 * seconds / self.clock.rate)
        self.run_until(lambda: self.clock.now_s() > start_time_s + seconds)
        return self.recorder.get_command_types(start_time_s)

    def start_runner(self, bundle, flags, **options):
        flags = (
            self.flags
            | {"log-folder": self.directory, "embeddings": self.embedding_address}
            | flags
        )
        self.process = self.stack.enter_context(
            start_robot_command("run", bundle, flags, **options)
        )
        self.run_until(lambda: len(self.recorder.commands) > 5)
        [self.watchdog] = psutil.Process(self.process.pid).children()
        # Skips the final 2 s of damping.
        self.stack.callback(self.kill_processes)
        # Arming needs 0.2 s of fault-free states with the mode switch at damping.
        self.collect_command_types(0.3)

    def kill_processes(self):
        self.process.kill()
        if self.watchdog.is_running():
            self.watchdog.kill()

    def walk(self, seconds=0.8):
        apply_event(self.robot, mode="walk")
        self.collect_command_types(0.6)
        apply_event(self.robot, forward=0.5)
        self.collect_command_types(seconds - 0.6)
        assert self.recorder.get_command_types(self.clock.now_s() - 0.2) >= {"walking"}

    def read_log_rows(self):
        [path] = self.directory.glob("*.csv")
        return list(csv.DictReader(path.read_text().splitlines()))

    @contextmanager
    def simulate_in_background(self):
        stop = threading.Event()
        thread = threading.Thread(target=self.robot.run, args=[stop.is_set])
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()


@pytest.fixture
def stack(disable_gc):
    with ExitStack() as stack:
        yield stack


@pytest.mark.slow
@pytest.mark.parametrize(
    ("link", "target_process", "signal_number"),
    [
        ("pd", "process", signal.SIGINT),
        ("torque", "process", signal.SIGTERM),
        ("pd", "process", signal.SIGKILL),
        ("torque", "process", signal.SIGKILL),
        ("pd", "process", signal.SIGSTOP),
        ("torque", "process", signal.SIGSTOP),
        ("pd", "watchdog", signal.SIGKILL),
        ("torque", "watchdog", signal.SIGKILL),
    ],
    ids=lambda value: getattr(value, "name", value),
)
def test_a_signal_in_mid_walk_gives_damping_within_100_ms(
    stack, tmp_path, blind_bundle, link, target_process, signal_number
):
    harness = ProcessHarness(stack, tmp_path)
    harness.start_runner(blind_bundle, {"link": link})
    harness.walk()
    start_time_s = CLOCK.now_s()
    getattr(harness, target_process).send_signal(signal_number)
    harness.collect_command_types(0.3)
    # Zero torque replaces damping whenever the newest state is a few milliseconds old.
    assert harness.recorder.get_command_types(start_time_s + 0.1) - {"zero torque"} == {"damping"}
    assert "damping" in harness.recorder.get_command_types(start_time_s, start_time_s + 0.1)
    if signal_number == signal.SIGSTOP:
        harness.process.send_signal(signal.SIGCONT)
        assert "walking" not in harness.collect_command_types(0.3)
        assert re.search("stalled|deadlines", harness.read_log_rows()[-1]["reason"])
    elif link == "pd":
        # The remaining process exits by itself, and the log is complete up to the signal.
        assert (
            not psutil.wait_procs([harness.watchdog], 20)[1]
            or harness.watchdog.status() == "zombie"
        )
        assert harness.process.wait(20) == (
            2 if target_process == "watchdog" else -9 * (signal_number == signal.SIGKILL)
        )
        walking_rows = [row for row in harness.read_log_rows() if row["mode"] == "walking"]
        sent_count = [command_type for _, command_type, _ in harness.recorder.commands].count(
            "walking"
        )
        assert (
            sent_count - 1 <= len(walking_rows) <= sent_count
            and walking_rows[-1]["format_version"] == "1"
        )
        assert (
            float(walking_rows[-1]["forward_m_s"]) > 0.1
            and float(walking_rows[-1]["left-knee_rad"]) < -1
        )


@pytest.mark.slow
def test_keys_steer_and_a_closed_terminal_leaves_the_robot_stepping(stack, tmp_path, blind_bundle):
    harness, (controller_terminal, terminal) = ProcessHarness(stack, tmp_path), pty.openpty()
    harness.start_runner(
        blind_bundle, {"keyboard": True}, stdin=terminal, stdout=terminal, stderr=terminal
    )
    os.close(terminal)
    os.write(controller_terminal, b"\n")
    harness.collect_command_types(0.2)
    os.write(controller_terminal, b"wwwwa")
    harness.collect_command_types(1.4)
    output = b""
    # One read returns at most the terminal's 4 kB buffer.
    while CLOCK.wait(0, controller_terminal):
        output += os.read(controller_terminal, 10_000)
    assert b"WALKING | +0.50 +0.06 m/s" in output
    os.close(controller_terminal)
    harness.process.send_signal(signal.SIGHUP)
    assert harness.collect_command_types(0.8) == {"walking"} and is_upright(harness.robot)
    assert float(harness.read_log_rows()[-1]["forward_m_s"]) == 0


@needs_realsense
@pytest.mark.slow
def test_the_robot_stays_upright_without_vision_or_a_camera_and_resumes_afterwards(
    stack, tmp_path, student_bundle
):
    # Seven processes share the cores. A simulator that lags the clock would distort the gait.
    harness = ProcessHarness(stack, tmp_path, has_cameras=True, clock=Clock(0.125))

    def start_vision():
        return start_software_vision(
            student_bundle, harness.frame_address, harness.embedding_address, harness.clock
        )

    def assert_settles_to(**expected):
        harness.collect_command_types(0.8)
        row = harness.read_log_rows()[-1]
        assert row["mode"] == "walking", row["reason"]
        assert {name: float(row[name]) for name in expected} == expected
        assert is_upright(harness.robot)

    first_process = stack.enter_context(start_vision())
    harness.start_runner(student_bundle, {})
    harness.walk(1.0)
    assert_settles_to(sight=1, forward_m_s=0.5)
    first_process.kill()
    assert_settles_to(sight=0, forward_m_s=0)
    with harness.simulate_in_background():
        stack.enter_context(start_vision())
    assert_settles_to(sight=1, forward_m_s=0)
    apply_event(harness.robot, unplugged=["back"], forward=0)
    assert_settles_to(sight=1, missing_cameras=1, held=1)
    apply_event(harness.robot, unplugged=[])
    assert_settles_to(missing_cameras=0, held=0)
    apply_event(harness.robot, forward=0.5)
    assert_settles_to(forward_m_s=0.5)


@needs_realsense
@pytest.mark.slow
def test_check_and_calibrate_pass_on_the_simulated_robot(stack, tmp_path, student_bundle):
    # At this rate every limit on timing is ten times as long, so load does not decide the result.
    harness = ProcessHarness(stack, tmp_path, has_cameras=True, clock=Clock(0.1))

    def run_subcommand(name, **flags):
        flags |= {"software-cameras": harness.frame_address, "clock-rate": harness.clock.rate}
        with start_robot_command(
            name, student_bundle, flags, stdout=subprocess.PIPE, text=True
        ) as process:
            harness.run_until(lambda: process.poll() is not None)
            return process.returncode, process.stdout.read()

    exit_status, text = run_subcommand("check", **harness.flags)
    assert re.fullmatch(
        r"PASS  bundle .*\nPASS  test vectors .*\nPASS  cameras +front \d+, back .*\n"
        r"PASS  link +\d+ states a second.* latency .*\nPASS  timing +policy .* encoder .*\n",
        text,
    ), text
    assert exit_status == 0 and harness.recorder.get_command_types(0) == {"damping"}
    exit_status, text = run_subcommand("calibrate")
    assert exit_status == 0 and text.count("PASS") == 4 and "front: measured" in text
    exit_status, text = run_subcommand("calibrate", **{"pelvis-height": 0.9})
    assert exit_status == 1 and text.count("FAIL") == 4


@needs_realsense
def test_check_fails_without_a_robot_or_cameras(student_bundle, capsys):
    flags = "--robot", str(find_free_address()), "--listen", str(find_free_address())
    assert main(["check", str(student_bundle.directory), *flags]) == 1
    text = capsys.readouterr().out
    assert re.search("FAIL  cameras .*serial number for each of front.*\nFAIL  link .*no pd", text)


def test_a_damaged_bundle_is_refused_before_anything_is_sent(blind_bundle, tmp_path, capsys):
    directory = shutil.copytree(blind_bundle.directory, tmp_path / "bundle")
    (directory / "policy.onnx").write_bytes((directory / "policy.onnx").read_bytes()[:-1])
    with closing(UdpSocket.open(LOOPBACK, CLOCK)) as robot:
        assert main(["run", str(directory), "--robot", str(robot.address)]) == 2
        assert not robot.drain()[0]
    assert "policy.onnx does not match its checksum" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "text", "message"),
    [
        ("run {blind} --robot cassie", "", "robot: write an address as 127.0.0.1:25000"),
        ("run {blind} --robot 127.0.0.1:70000", "", "write an address"),
        ("run {blind} --keyboard --listen {free}", "", "--keyboard needs a terminal"),
        ("run {blind} --commands 25004", "", "commands: write an address"),
        ("run {blind} --clock-rate 2", "", "clock_rate: Input should be less than"),
        ("run {blind}", 'lnk = "pd"', "robot.toml: lnk: no such key. Choose from link, robot"),
        ("run {blind}/gone", "", "Name a directory that 'omniloco export' wrote"),
        ("vision {blind}", "", "is a blind policy"),
        ("vision {student}", "cameras = {{front=1, back=1}}", "the same serial number"),
        (
            "vision {student}",
            "cameras = {{front=1, back=2, left=3, right=4}}",
            "The front camera (serial 1) is not connected",
        ),
    ],
)
@needs_realsense
def test_invalid_input_gives_a_one_line_error(
    blind_bundle, student_bundle, tmp_path, capsys, arguments, text, message
):
    names = {
        "blind": blind_bundle.directory,
        "student": student_bundle.directory,
        "free": find_free_address(),
    }
    (path := tmp_path / "robot.toml").write_text(text.format())
    assert (
        main([*(word.format(**names) for word in arguments.split()), "--settings", str(path)]) == 2
    )
    [line] = capsys.readouterr().err.splitlines()
    assert message in line


def test_the_defaults_stay_on_loopback_and_the_log_directory_is_relative_to_the_file(tmp_path):
    defaults = load_settings(None, {})
    assert all(a.is_loopback for a in (defaults.robot, defaults.listen, defaults.embeddings))
    (path := tmp_path / "robot.toml").write_bytes(
        b'\xef\xbb\xbflog_folder = "logs"\r\nlink = "pd"\r\n'
    )
    settings = load_settings(path, {"link": "torque", "robot": None})
    assert (settings.log_folder, settings.link) == (tmp_path / "logs", "torque")
