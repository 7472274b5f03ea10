"""The link and timing checks of `omniloco-robot check`, on simulated time."""

import re
from types import SimpleNamespace

import pytest

from omniloco_robot.cli import check, main
from omniloco_robot.common.schema import UserError
from tests.support.runtime_harness import select_motors

MAX_LATENCY_MS = {"pd": 30, "torque": 6}


def run_link_check(snapshots, latency_fraction, modify_state=None):
    """Check a link whose states are delayed by `latency_fraction` of its maximum latency."""
    harness = snapshots.restore("unconnected")
    harness.recorder.delay_s = 1e-3 * latency_fraction * MAX_LATENCY_MS[harness.link]
    harness.recorder.modify_state = modify_state

    def step_robot(*_):
        harness.clock.time_s += 0.0005
        harness.robot.step()

    harness.clock.wait = step_robot
    return check.check_link(harness.runner.link, 0.05)


def can_walk(snapshots, latency_fraction):
    harness = snapshots.restore("unconnected")
    harness.recorder.delay_s = 1e-3 * latency_fraction * MAX_LATENCY_MS[harness.link]
    harness.advance(0.35)
    harness.apply_event(mode="walk")
    harness.advance(0.1)
    return harness.steps[-1].mode.value == "walking"


def parse_latency_fraction(text):
    latency_ms, limit_ms = re.search(r"latency (\S+) of (\d+) ms", text).groups()
    return float(latency_ms) / float(limit_ms)


def test_a_link_that_can_walk_passes(snapshots):
    assert can_walk(snapshots, 0.7)
    assert 0.3 < parse_latency_fraction(run_link_check(snapshots, 0.7)) < 0.8


def test_a_link_that_is_too_late_to_walk_fails(snapshots):
    assert not can_walk(snapshots, 2)
    with pytest.raises(UserError, match="too late or intermittent") as error:
        run_link_check(snapshots, 2)
    assert 1.5 < parse_latency_fraction(str(error.value)) < 2.1


def test_readings_that_are_frozen_in_motion_fail(snapshots):
    def freeze_motors(state):
        select_motors(state)["position"] = select_motors(state)["velocity"] = 0.5

    with pytest.raises(UserError, match="frozen: left leg"):
        run_link_check(snapshots, 0, freeze_motors)


@pytest.mark.parametrize(("step_ms", "verdict"), [(4.9, "PASS"), (5.1, "FAIL")])
def test_the_policy_step_must_fit_its_budget(blind_bundle, monkeypatch, capsys, step_ms, verdict):
    fake_time = SimpleNamespace(now_s=0.0, perf_counter=lambda: fake_time.now_s)

    def sleep(duration_s):
        fake_time.now_s += duration_s + 1e-3 * step_ms

    fake_time.sleep = sleep
    monkeypatch.setattr(check, "time", fake_time)
    assert main(["check", str(blind_bundle.directory), "--skip", "link"]) == (verdict == "FAIL")
    assert f"{verdict}  timing       policy {step_ms:.2f} of 5 ms" in capsys.readouterr().out
