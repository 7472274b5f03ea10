"""The control loop against the simulated robot, verified on the datagrams that it sends."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from omniloco_robot.cassie import wire
from omniloco_robot.common.bundle import PolicyNetwork
from tests.support.runtime_harness import KD, KP, is_upright, select_imu, select_motors


def corrupt_state(select, field, value):
    def modify_state(state):
        select(state)[field] = value

    return lambda harness, patch: patch.setattr(harness.recorder, "modify_state", modify_state)


def inject_event(**changes):
    return lambda harness, patch: harness.apply_event(**changes)


def replace_action(get_action):
    return lambda harness, patch: patch.setattr(PolicyNetwork, "step", lambda *_: get_action())


def delay_policy(seconds):
    def inject(harness, patch):
        def step(*arguments, original_step=PolicyNetwork.step):
            for _ in range(round(2000 * seconds)):
                harness.clock.time_s += 0.0005
                harness.robot.step()
            return original_step(*arguments)

        patch.setattr(PolicyNetwork, "step", step)

    return inject


def drop_states(harness, patch):
    patch.setattr(harness.recorder, "drops_states", True)


TILTED_QUATERNION = np.cos(0.35), np.sin(0.35), 0, 0
TRIGGERS = {
    "torque is switched off": inject_event(torque=False),
    "switch is at damping": inject_event(mode="damping"),
    "no state": drop_states,
    "sent a value that is not finite": corrupt_state(select_imu, "orientation", np.nan),
    "not finite": corrupt_state(select_motors, "position", np.inf),
    "policy gave a value": replace_action(lambda: np.full((2, 10), np.nan)),
    "ZeroDivisionError": replace_action(lambda: 1 / 0),
    "has fallen": corrupt_state(select_imu, "orientation", TILTED_QUATERNION),
    "fallen": corrupt_state(select_imu, "orientation", 0),
    "radio is lost": inject_event(radio_good=False),
    "battery is empty": inject_event(charge=0.01),
    "diagnostic 640": inject_event(diagnostic=640),
    "deadlines were missed": delay_policy(0.021),
    "stalled": delay_policy(0.055),
}


@pytest.mark.parametrize("reason", TRIGGERS)
def test_a_fault_in_mid_walk_gives_damping_within_100_ms_until_armed_again(snapshots, reason):
    harness = snapshots.restore("walking")
    if reason.startswith("diagnostic") and harness.link == "pd":
        pytest.skip("only the torque link carries diagnostics")
    start_time_s = harness.clock.time_s
    with pytest.MonkeyPatch.context() as patch:
        TRIGGERS[reason](harness, patch)
        while harness.clock.time_s < start_time_s + 0.13:
            harness.advance(0.001)
    # Without a state there is no speed to damp.
    has_no_state = reason == "no state" and harness.link == "torque"
    assert harness.recorder.get_command_types(start_time_s + 0.1) == {
        "zero torque" if has_no_state else "damping"
    }
    assert reason in harness.steps[-1].reason
    mode = "damping" if "switch is" in reason else "walk"
    harness.apply_event(mode=mode, torque=True, radio_good=True, charge=1, diagnostic=0, forward=0)
    harness.advance(0.005)
    assert harness.collect_command_types(0.1) == {"damping"}


def test_the_far_end_gives_zero_torque_and_returning_to_the_middle_does_not_arm(snapshots):
    harness = snapshots.restore("walking")
    harness.apply_event(mode="zero_torque", forward=0)
    assert harness.collect_command_types(0.03) == {"zero torque"}
    harness.apply_event(mode="walk")
    assert harness.collect_command_types(0.05) == {"damping"}


def test_warnings_and_a_random_header_do_not_stop_the_walk(snapshots, monkeypatch):
    harness = snapshots.restore("walking")
    harness.apply_event(diagnostic=215, charge=0.1)
    send, rng = harness.robot.udp_socket.send, np.random.default_rng(0)
    monkeypatch.setattr(
        harness.robot.udp_socket, "send", lambda d, to: send(rng.bytes(2) + d[2:], to)
    )
    assert harness.collect_command_types(0.3) == {"walking"}


@pytest.mark.parametrize(
    "violation",
    [
        inject_event(torque=False),
        inject_event(forward=0.2),
        inject_event(leftward=-0.2),
        inject_event(turn_left=0.2),
        inject_event(radio_good=False),
        corrupt_state(select_imu, "orientation", (np.cos(0.12), 0, np.sin(0.12), 0)),
    ],
)
def test_it_arms_only_when_the_switch_moves_and_every_condition_holds(snapshots, violation):
    harness = snapshots.restore("hanging")
    with pytest.MonkeyPatch.context() as patch:
        violation(harness, patch)
        harness.advance(0.21)
        harness.apply_event(mode="walk")
        assert "walking" not in harness.collect_command_types(0.05)
    harness.apply_event(torque=True, forward=0, leftward=0, turn_left=0, radio_good=True)
    assert "walking" not in harness.collect_command_types(0.05)


def test_it_sends_first_and_does_not_arm_if_the_switch_starts_in_the_middle(snapshots):
    harness = snapshots.restore("unconnected")
    harness.apply_event(mode="walk")
    assert harness.collect_command_types(0.2) == {"damping"}
    assert harness.runner.link.received_count > 300


def test_gains_ramp_up_to_the_laboratorys_and_arming_resets_the_hidden_state(pd_snapshots):
    def take_pd_commands():
        commands = harness.recorder.commands
        payloads = [each.datagram[2:] for each in commands if each.command_type == "walking"]
        commands.clear()
        return np.frombuffer(b"".join(payloads), wire.PD_IN)["legs"]["motorPd"]

    harness = pd_snapshots.restore("walking")
    harness.apply_event(mode="damping")
    harness.advance(0.02)
    walks = [take_pd_commands()]
    harness.hang()
    harness.arm()
    walks.append(take_pd_commands())
    np.testing.assert_allclose(walks[0]["pTarget"][0], walks[1]["pTarget"][0], atol=0.01)
    gain_fractions = walks[0]["pGain"].reshape(-1, 10) / KP
    assert gain_fractions[0].max() < 0.05 and (np.diff(gain_fractions, axis=0) >= 0).all()
    assert (gain_fractions[-1] == 1).all() and (walks[0]["dGain"].reshape(-1, 10) == KD).all()


def test_no_torque_comes_from_a_state_over_10_ms_old(torque_snapshots):
    harness = torque_snapshots.restore("walking")
    start_time_s = harness.clock.time_s
    harness.recorder.drops_states = True
    harness.advance(0.03)
    assert harness.recorder.get_command_types(start_time_s + 0.0095) == {"zero torque"}
    harness.recorder.drops_states = False
    assert harness.collect_command_types(0.1) == {"walking"}
    # A state that waited in the socket during a stall is just as old.
    harness.robot.step()
    harness.clock.time_s += 0.015
    harness.runner.poll()
    harness.robot.step()
    assert harness.recorder.commands[-1].command_type == "zero torque"


def test_an_extreme_action_gives_bounded_targets(snapshots, monkeypatch):
    harness = snapshots.restore("walking")
    extreme_actions = np.tile([1e6, -1e6], (2, 5))
    replace_action(lambda: extreme_actions)(harness, monkeypatch)
    assert harness.collect_command_types(0.025) == {"walking"}
    # The free range's end, plus the position error that gives the peak torque.
    expected = [0.199 + 112.5 / 80, -0.234 - 112.5 / 80, 1.246 + 195.2 / 110, -2.573 - 195.2 / 110]
    np.testing.assert_allclose(harness.steps[-1].pd_command.target_rad[:4], expected, atol=1e-3)


@pytest.mark.slow
def test_the_blind_bundle_follows_each_stick_on_either_link(snapshots):
    harness = snapshots.restore("walking")
    cassie = harness.robot.cassie
    for sticks, axis, expected in (
        ({"forward": 0.6}, 0, 0.6),
        ({"forward": 0, "leftward": 0.7}, 1, 0.7 * 0.45),
    ):
        harness.apply_event(**sticks)
        harness.advance(1)
        start_m = cassie.qpos[axis]
        harness.advance(2)
        assert (cassie.qpos[axis] - start_m) / 2 == pytest.approx(expected, abs=0.1)
    harness.apply_event(leftward=0, turn_left=1, height=-0.4)
    harness.advance(0.5)
    start_yaw_rad = 2 * np.arcsin(cassie.qpos[6])
    harness.advance(2)
    assert (2 * np.arcsin(cassie.qpos[6]) - start_yaw_rad) / 2 == pytest.approx(0.39, abs=0.12)
    assert cassie.qpos[2] == pytest.approx(0.875 - 0.4 * 0.375, abs=0.05)


def test_foreign_senders_and_wrong_lengths_are_dropped_and_counted(snapshots):
    harness = snapshots.restore("walking")
    link, robot = harness.runner.link, harness.robot
    initial_count, zeroed_state = link.dropped_count, bytes(2 + link.state_dtype.itemsize)
    harness.open_socket().send(zeroed_state, link.udp_socket.address)
    for datagram in (b"", zeroed_state[1:], zeroed_state + b"\0", bytes(60_000)):
        robot.udp_socket.socket.sendto(datagram, link.udp_socket.address)
    assert harness.collect_command_types(0.1) == {"walking"} and is_upright(robot)
    assert harness.steps[-1].metrics["dropped_states"] == initial_count + 5


@settings(max_examples=60)
@given(st.data())
def test_no_datagram_crashes_the_loop_or_causes_an_unbounded_command(snapshots, data):
    harness = snapshots.restore("armed")
    link, robot = harness.runner.link, harness.robot
    valid_datagram = bytes(2) + robot.handler.state.tobytes()
    start = data.draw(st.integers(0, len(valid_datagram)))
    noise = data.draw(st.binary(max_size=800) | st.sampled_from([b"\xff" * 8, b"\x7f" * 64]))
    datagram = (valid_datagram[:start] + noise + valid_datagram[start + len(noise) :])[
        : data.draw(st.sampled_from([len(valid_datagram), None]))
    ]
    # Just before a policy step, so that the policy reads it too. The recorder checks every command.
    harness.clock.time_s = harness.runner.due_s
    robot.udp_socket.socket.sendto(datagram, link.udp_socket.address)
    harness.runner.poll()
    assert harness.collect_command_types(0.025)
