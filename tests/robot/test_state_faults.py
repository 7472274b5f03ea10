"""Frozen, late and faulty state, and the conditions for arming, on both links."""

import numpy as np
import pytest

from omniloco_robot.cassie import wire
from omniloco_robot.cassie.link import TorqueLink
from omniloco_robot.common.bundle import PolicyNetwork
from omniloco_robot.control.safety import estimate_pelvis_heights_m, find_fault
from tests.support.runtime_harness import is_upright, select_motors


def assert_safe_within(harness, timeout_s, reason):
    """On `torque`, state that is not current has no velocity to damp, so the torque is zero."""
    harness.advance(timeout_s)
    assert harness.collect_command_types(0.05) == {
        "damping" if harness.link == "pd" else "zero torque"
    }
    assert reason in harness.steps[-1].reason


def select_readings(state, group):
    """Return writable views of one group of sensors."""
    is_pd = "motor" in state.dtype.names
    if group == "IMU" and is_pd:
        return [state["pelvis"][name] for name in ("orientation", "rotationalVelocity")]
    if group == "IMU":
        return [state["pelvis"]["vectorNav"][name] for name in ("orientation", "angularVelocity")]
    if group == "right leg":
        motors = select_motors(state)
        return [motors[name].reshape(2, 5)[1] for name in ("position", "velocity")]
    return [state]


def freeze_readings(harness, group):
    frozen = select_readings(harness.robot.handler.state.copy(), group)

    def modify_state(state):
        for view, values in zip(select_readings(state, group), frozen, strict=True):
            view[...] = values

    harness.recorder.modify_state = modify_state


def test_a_repeated_payload_stops_the_motors_within_100_ms_until_armed_again(snapshots):
    harness = snapshots.restore("full gain")
    freeze_readings(harness, "payload")
    assert_safe_within(harness, 0.06, "frozen")
    harness.recorder.modify_state = None
    assert harness.collect_command_types(0.05) == {"damping"}


@pytest.mark.parametrize("group", ["IMU", "right leg"])
def test_one_frozen_sensor_group_stops_the_policy_within_100_ms(snapshots, group):
    harness = snapshots.restore("armed")
    freeze_readings(harness, group)
    harness.advance(0.08)
    assert f"frozen: {group}" in harness.steps[-1].reason
    assert not harness.steps[-1].pd_command.kp.any()
    if harness.link == "torque" and group == "right leg":
        torque_nm = wire.unpack(harness.recorder.commands[-1].datagram, wire.CASSIE_USER_IN)[
            "torque"
        ]
        assert torque_nm[:5].all() and not torque_nm[5:].any()


@pytest.mark.parametrize("stays_frozen", [False, True])
def test_constant_readings_at_rest_allow_arming_but_must_then_change(snapshots, stays_frozen):
    def modify_state(state):
        orientation, gyro_rad_s = select_readings(state, "IMU")
        orientation[:], gyro_rad_s[:] = (1, 0, 0, 0), 0

    harness = snapshots.restore("hanging")
    harness.recorder.modify_state = modify_state
    harness.advance(0.1)
    harness.apply_event(mode="walk")
    assert "walking" in harness.collect_command_types(0.03)
    harness.recorder.modify_state = modify_state if stays_frozen else None
    harness.advance(0.04)
    assert harness.collect_command_types(0.03) == {"damping" if stays_frozen else "walking"}


@pytest.mark.parametrize("fault", ["IMU", "right-knee", "236", "245", "246"])
def test_a_bad_imu_or_a_drive_fault_gives_damping(torque_snapshots, fault):
    def modify_state(state):
        if fault == "IMU":
            state["pelvis"]["vectorNav"]["dataGood"] = 0
        elif fault == "right-knee":
            state["legs"]["drives"]["statusWord"][1, 3] = 0x0618
        else:
            state["messages"][3] = int(fault)

    # Only this link's state has these fields.
    harness = torque_snapshots.restore("armed")
    harness.recorder.modify_state = modify_state
    assert harness.collect_command_types(0.03) == {"damping"} and fault in harness.steps[-1].reason


def test_exactly_the_documented_diagnostics_are_fatal(torque_snapshots):
    message = torque_snapshots.restore("hanging").robot.handler.state.copy()

    def is_fatal(code):
        message["messages"] = 630, 635, 0, code
        return find_fault(TorqueLink.decode(message), 0.05) is not None

    expected = {5, 6, 7, 8, 236, 245, 246, *range(590, 800)} - {630, 635}
    assert set(filter(is_fatal, range(800))) == expected


def test_the_simulator_raises_routine_diagnostics_and_the_policy_continues(
    torque_snapshots, monkeypatch
):
    harness = torque_snapshots.restore("full gain")
    # The left hip yaw saturates, and passes the end of its free range.
    action_rad = 3 * np.eye(10)[1]
    monkeypatch.setattr(PolicyNetwork, "step", lambda *_: (action_rad, action_rad))
    assert harness.collect_command_types(0.15) == {"walking"}
    assert set(harness.robot.handler.state["messages"].tolist()) == {0, 630, 635}
    harness.apply_event(mode="damping")
    harness.advance(0.02)
    harness.hang()
    assert not harness.robot.handler.state["messages"].any()


def test_state_in_20_ms_bursts_stops_the_torque_link_but_not_the_pd_link(snapshots):
    harness = snapshots.restore("armed")
    harness.recorder.burst_period_s = 0.02
    harness.advance(0.1)
    if harness.link == "pd":
        assert harness.collect_command_types(0.4) == {"walking"}
    else:
        assert "walking" not in harness.collect_command_types(0.05)
        assert "intermittent" in harness.steps[-1].reason


# 128 ms is 256 states at 2 kHz, which a counter that increments with each command would alias to 0.
@pytest.mark.parametrize("delay_s", [0.1, 0.128])
def test_a_delay_that_grows_without_a_long_gap_stops_the_policy(snapshots, delay_s):
    harness = snapshots.restore("armed")
    for growing_delay_s in np.linspace(0, delay_s, 33):
        harness.recorder.delay_s = growing_delay_s
        harness.advance(0.006)
    assert_safe_within(harness, 0.02, "late")
    harness.apply_event(mode="damping")
    harness.advance(0.4)
    harness.apply_event(mode="walk")
    assert "walking" not in harness.collect_command_types(delay_s + 0.05)


def test_a_link_that_is_late_from_the_start_does_not_arm(snapshots):
    harness = snapshots.restore("unconnected")
    harness.recorder.delay_s = 0.1
    harness.advance(0.4)
    harness.apply_event(mode="walk")
    assert "walking" not in harness.collect_command_types(0.15)


def test_scheduling_jitter_does_not_stop_the_walk(snapshots):
    harness = snapshots.restore("full gain")
    harness.advance(0.225)
    rng = np.random.default_rng(0)
    for pause_s in (0.015, 0.008, 0.025, 0.012):
        harness.recorder.delay_s = pause_s
        harness.advance(pause_s)
        for delay_s in rng.uniform(0, 0.003, 40):
            harness.recorder.delay_s = delay_s
            harness.advance(0.005)
    # On `torque` the longer pauses cut the torque, so the pelvis dips before it recovers.
    harness.recorder.delay_s = 0
    harness.advance(0.4)
    assert harness.steps[-1].mode.value == "walking" and is_upright(harness.robot)


@pytest.mark.parametrize("echo", [0, 77])
def test_a_robot_that_never_echoes_the_counter_can_walk(snapshots, echo):
    harness = snapshots.restore("unconnected")
    send = harness.robot.udp_socket.send
    harness.robot.udp_socket.send = lambda data, peer: send(bytes([0, echo]) + data[2:], peer)
    harness.advance(0.25)
    harness.arm()


@pytest.mark.parametrize("datagram_count", [1, 50])
def test_old_datagrams_with_the_switch_at_damping_do_not_rearm(snapshots, datagram_count):
    harness = snapshots.restore("hanging")
    robot = harness.robot
    old_datagram = wire.pack(robot.handler.state, 0, 0)
    harness.arm()
    harness.apply_event(radio_good=False)
    harness.advance(0.005)
    harness.apply_event(radio_good=True)
    for _ in range(datagram_count):
        robot.udp_socket.socket.sendto(old_datagram, harness.runner.link.udp_socket.address)
    assert harness.collect_command_types(0.05) == {"damping"}


@pytest.mark.parametrize(("dwell_s", "expected"), [(0.18, "damping"), (0.21, "walking")])
def test_the_switch_must_dwell_at_damping(snapshots, dwell_s, expected):
    harness = snapshots.restore("hanging")
    for mode, duration_s in (("zero_torque", 0.005), ("damping", dwell_s), ("walk", 0.025)):
        harness.apply_event(mode=mode)
        harness.advance(duration_s)
    assert harness.collect_command_types(0.025) == {expected}


def test_a_collapsed_but_level_robot_does_not_arm(snapshots):
    harness = snapshots.restore("hanging")
    cassie = harness.robot.cassie
    # The harness keeps the pelvis level while its rope is lengthened.
    cassie._harness_pose[2] = 0.5
    harness.advance(0.9)
    assert cassie.qpos[2] < 0.55 and abs(cassie.qpos[3]) > np.cos(np.radians(5) / 2)
    harness.apply_event(mode="walk")
    assert harness.collect_command_types(0.05) == {"damping"}
    assert "pelvis is less than 0.6 m" in harness.steps[-1].reason


def test_the_estimated_pelvis_height_matches_mujoco(snapshots):
    harness = snapshots.restore("hanging")
    cassie = harness.robot.cassie
    for lowering_m in (0, 0.15):
        cassie._harness_pose[2] -= lowering_m
        harness.advance(0.5)
        heights_m = estimate_pelvis_heights_m(harness.runner.link.state)
        np.testing.assert_allclose(heights_m, cassie.qpos[2], atol=0.02)
