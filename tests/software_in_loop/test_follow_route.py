"""examples/follow_route.py as a separate process, which steers the runtime's processes."""

import os
import re
import subprocess
import sys
import time
from contextlib import ExitStack, closing, contextmanager

import numpy as np
import pytest

from omniloco_ray.software_in_loop.script import read_script
from omniloco_ray.software_in_loop.subprocesses import find_free_address, start_software_vision
from omniloco_robot.cli import main
from omniloco_robot.common.clock import Clock
from tests.robot.test_cli import ProcessHarness
from tests.support.paths import ROOT
from tests.support.runtime_harness import (
    LockstepHarness,
    attach_command_server,
    is_upright,
    needs_realsense,
)

# 1 is real time, which needs a fast, idle machine.
CLOCK = Clock(float(os.environ.get("OMNILOCO_TEST_CLOCK_RATE", "0.2")))
[ARMING_EVENT] = read_script(ROOT / "examples/arm_only.toml").cue
pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("disable_gc")]


@contextmanager
def start_example(address, *waypoints):
    command = [sys.executable, ROOT / "examples/follow_route.py", f"--commands={address}"]
    with subprocess.Popen([*command, *waypoints]) as process:
        try:
            yield process
        finally:
            process.kill()


def simulate_until(harness, is_done, timeout_s):
    def should_stop():
        is_walking = harness.recorder.commands[-1].command_type == "walking"
        return is_done() or not is_walking or harness.robot.time_s > end_time_s

    end_time_s = harness.robot.time_s + timeout_s
    harness.collect_command_types(0.1)
    harness.run_until(should_stop, timeout_s=3 * timeout_s / harness.clock.rate)
    assert is_done(), harness.read_log_rows()[-1]["reason"]


@needs_realsense
def test_a_program_steers_the_student_up_a_flight_and_its_death_leaves_the_robot_standing(
    tmp_path, student_bundle, capsys
):
    with ExitStack() as stack:
        harness = ProcessHarness(stack, tmp_path, True, CLOCK, terrain="flight")
        addresses = harness.frame_address, harness.embedding_address
        stack.enter_context(start_software_vision(student_bundle, *addresses, CLOCK))
        address = find_free_address()
        program = stack.enter_context(start_example(address, "9,0"))
        harness.start_runner(student_bundle, {"commands": address})
        harness.robot.apply_event(ARMING_EVENT)
        cassie = harness.robot.cassie
        # The landing begins at x = 3.7 m, and is 1.5 m long.
        simulate_until(harness, lambda: cassie.qpos[0] > 4.0, 20)
        assert program.poll() is None
        program.kill()
        killed_position_m = cassie.qpos[:2].copy()
        assert harness.collect_command_types(1) == {"walking"}
        stopped_position_m = cassie.qpos[:2].copy()
        assert harness.collect_command_types(3) == {"walking"}
        drift_m = np.linalg.norm(cassie.qpos[:2] - stopped_position_m)
        assert is_upright(harness.robot) and cassie.qpos[2] > 10 * 0.17 + 0.75 and drift_m < 0.6
    rows = harness.read_log_rows()
    last_active = [row for row in rows if row["program_state"] == "3"][-1]
    assert float(last_active["forward_m_s"]) > 0.2 and float(last_active["command_age_ms"]) > 200
    assert {(row["forward_m_s"], row["program_state"]) for row in rows[-140:]} == {("0", "2")}

    [log_path] = tmp_path.glob("*.csv")
    assert main(["replay", str(log_path), str(student_bundle.directory)]) == 0
    report = capsys.readouterr().out
    step_count = sum(row["mode"] == "walking" for row in rows)
    assert float(re.search(rf"over {step_count} of .* at most (\S+) rad", report)[1]) < 1e-4
    stopping_m = np.linalg.norm(stopped_position_m - killed_position_m)
    print(f"{report}{stopping_m:.2f} m in the second after the kill, {drift_m:.2f} m in 3 s more.")


def test_the_example_turns_a_corner_and_ends_at_the_last_waypoint(blind_bundle):
    with closing(LockstepHarness(blind_bundle, "pd")) as harness:
        harness.hang()
        udp_socket = attach_command_server(harness)
        with start_example(udp_socket.address, "0.8,0", "1.3,-1") as program:
            assert Clock().wait(60, udp_socket)
            harness.robot.apply_event(ARMING_EVENT)
            while program.poll() is None and harness.clock.time_s < 15:
                harness.advance(0.01)
                # The program's clock is real, so the simulation must not be faster.
                time.sleep(0.01)
            assert program.returncode == 0 and is_upright(harness.robot)
        assert np.linalg.norm(harness.robot.cassie.qpos[:2] - [1.3, -1]) < 0.4
