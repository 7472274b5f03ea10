"""The client and the runner against the datagrams of docs/programs.md."""

import re
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

from omniloco_robot.client import CommandClient, ProgramState
from omniloco_robot.common.clock import Clock
from omniloco_robot.common.udp import Address, UdpSocket
from omniloco_robot.control.command_server import CommandServer
from omniloco_robot.control.status import describe_step
from tests.support.runtime_harness import (
    PROGRAMS_PAGE,
    attach_command_server,
    encode_command,
    is_upright,
    read_doc_layout,
)


@pytest.fixture
def udp_socket():
    with closing(UdpSocket.open(Address("127.0.0.1", 0), Clock())) as udp_socket:
        yield udp_socket


def read_status(harness, client):
    """Query while the runner polls at a constant time."""
    with ThreadPoolExecutor() as executor:
        future = executor.submit(client.read_status, 30)
        while not future.done():
            harness.runner.poll()
    return future.result()


def read_example(language, udp_socket):
    [text] = re.findall(f"```{language}\n(.*?)```", PROGRAMS_PAGE, re.S)
    return text.replace("25004", str(udp_socket.address.port))


def test_the_client_sends_the_documented_layout(udp_socket):
    start_time_ns = time.monotonic_ns()
    with CommandClient(str(udp_socket.address)) as client:
        client.send_command(forward_m_s=0.5, leftward_m_s=-0.2, yaw_rate_rad_s=0.1, height_m=0.8)
        client.send_command(forward_m_s=np.float32(1), height_m=None)
    datagrams = b"".join(datagram for datagram, _ in udp_socket.drain()[0])
    first, second = np.frombuffer(datagrams, read_doc_layout("Command"))
    assert first.item() == (b"OLC1", client.client_id, first["sent_ns"], 0.5, -0.2, 0.1, 0.8)
    assert second.item()[3:] == (1, 0, 0, 0)
    assert start_time_ns <= first["sent_ns"] < second["sent_ns"] <= time.monotonic_ns()


@pytest.mark.parametrize(
    ("name", "value"),
    [("forward_m_s", np.nan), ("yaw_rate_rad_s", np.inf), ("height_m", np.nan), ("height_m", 0)],
)
def test_the_client_refuses_an_invalid_value(udp_socket, name, value):
    with CommandClient(str(udp_socket.address)) as client, pytest.raises(ValueError, match=name):
        client.send_command(**{name: value})
    assert not udp_socket.drain()[0]


def test_the_client_ignores_the_late_reply_to_an_earlier_query(udp_socket):
    with CommandClient(str(udp_socket.address)) as client:
        for _ in range(2):
            with pytest.raises(TimeoutError, match=f"--commands {udp_socket.address}"):
                client.read_status(0.01)
            [(query, sender)] = udp_socket.drain()[0]
            udp_socket.send(b"OLS1" + query[4:] + bytes(496), sender)


def test_the_status_has_the_documented_layout_and_the_simulators_state(snapshots):
    harness = snapshots.restore("walking")
    address, sender = attach_command_server(harness).address, harness.open_socket()
    sender.send(encode_command(7, 0), address)
    sender.send(np.array((b"OLQ1", 99), read_doc_layout("Query")).tobytes(), address)
    harness.runner.poll()
    [(datagram, _)] = sender.drain()[0]
    [record] = np.frombuffer(datagram, read_doc_layout("Status"))
    step = harness.steps[-1]
    assert record.item()[:8] == (b"OLS1", 99, 1, 0, 0, 0, 7, step.time_s)
    assert (record["charge"], record["state_age_s"]) == pytest.approx((1, 0.0005))
    assert tuple(record["command"]) == step.command
    names = record.dtype.names[12:-1]
    for name in names:
        np.testing.assert_array_equal(record[name], getattr(step.state, name))
    expected_m = harness.robot.cassie.qpos[:3] if harness.link == "pd" else [np.nan] * 3
    np.testing.assert_allclose(record["position_m"], expected_m, atol=0.02)
    with CommandClient(str(address)) as client:
        status = read_status(harness, client)
    assert (status.mode, status.reason) == ("walking", "")
    for name in ("client_id", "time_s", "state_age_s", "charge", "command", "position_m", *names):
        np.testing.assert_array_equal(getattr(status, name), record[name])


def test_the_status_before_any_state_gives_the_reason(pd_snapshots):
    harness = pd_snapshots.restore("unconnected")
    with CommandClient(str(attach_command_server(harness).address)) as client:
        status = read_status(harness, client)
    assert status.mode == "damping" and status.reason.startswith("no state from the robot")
    assert status.program_state is ProgramState.DISARMED and status.state_age_s == np.inf
    assert np.isnan([*status.command, *status.motor_rad, status.charge]).all()


def test_a_program_cannot_arm_obeys_the_limits_and_yields_to_the_radio(pd_snapshots):
    def send_commands(seconds):
        for _ in range(round(seconds * 10)):
            sender.send(encode_command(1, harness.clock.time_s, 0.3, 0, -1e308, 1e308), address)
            harness.advance(0.1)
        return describe_step(harness.steps[-1])[0]

    harness = pd_snapshots.restore("hanging")
    address, sender = attach_command_server(harness).address, harness.open_socket()
    assert send_commands(0.2).startswith("PROGRAM REQUESTS MOTION | DAMPING")
    assert harness.recorder.get_command_types(0) == {"damping"}
    harness.apply_event(mode="walk")
    assert send_commands(1.9) == "PROGRAM REQUESTS MOTION | WALKING | program starts within 2 s"
    assert harness.steps[-1].command == (0, 0, 0, 0.875)
    assert send_commands(0.7) == "WALKING | program steers"
    commands = [step.command for step in harness.steps[-40:]]
    assert commands[-1] == pytest.approx((0.3, 0, -0.3927, 0.95))
    assert np.abs(np.diff(commands, axis=0)).max(0) * 50 == pytest.approx([1, 0, 1.5, 0.15])
    for forward in (-0.1, 0):
        harness.apply_event(forward=forward)
        assert send_commands(0.2).endswith("radio steers: SC hands over")
    assert harness.steps[-1].command[:3] == pytest.approx((0, 0, 0)) and is_upright(harness.robot)
    harness.hang()
    harness.arm()
    assert harness.steps[-1].metrics["program_state"] == ProgramState.STARTING


@pytest.mark.slow
def test_the_documented_python_program_runs_without_onnx_runtime(pd_snapshots):
    harness = pd_snapshots.restore("hanging")
    code = read_example("python", attach_command_server(harness))
    code += "import sys; assert 'onnxruntime' not in sys.modules"
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as process:
        while process.poll() is None:
            harness.runner.poll()
            time.sleep(0.002)
        assert process.returncode == 0 and process.stdout.read().startswith(b"damping DISARMED")
    assert harness.runner.command_server.get_current_message().command == (0.5, 0, 0, 0)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
def test_the_documented_cpp_program_steers(udp_socket, tmp_path):
    (tmp_path / "main.cpp").write_text(read_example("cpp", udp_socket))
    subprocess.run(["c++", "-std=c++17", "-Wall", "-Werror", "main.cpp"], cwd=tmp_path, check=True)
    server = CommandServer(udp_socket, "127.0.0.1")
    commands = set()
    with subprocess.Popen([tmp_path / "a.out"]) as process:
        while process.poll() is None:
            udp_socket.clock.wait(0.01, udp_socket)
            server.serve_datagrams(None)
            if message := server.get_current_message():
                commands.add((message.sent_ns, message.command))
    assert len(commands) > 20 and {command for _, command in commands} == {(0.5, 0, 0, 0)}
