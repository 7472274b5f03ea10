"""The radio as a command source, and the limits that apply to every source."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from omniloco_robot.common.commands import Command, CommandRanges
from omniloco_robot.control.commands import CommandLimiter, RadioCommandSource


def run_radio(ranges, channel_sequence, hold=False):
    """Return the limited command for each (16,) entry of `channel_sequence`."""
    source = RadioCommandSource(ranges)
    limiter = CommandLimiter(ranges)
    states = [SimpleNamespace(channels=np.array(channels)) for channels in channel_sequence]
    return np.array([limiter.limit_command(source.read_command(state), hold) for state in states])


def assert_within_limits(commands):
    assert (np.min(commands, 0) >= np.array([-0.6, -0.45, -0.3927, 0.5]) - 1e-9).all()
    assert (np.max(commands, 0) <= np.array([1, 0.45, 0.3927, 0.95]) + 1e-9).all()
    assert (np.abs(np.diff(commands, axis=0)) * 50 <= np.array([1, 1, 1.5, 0.15]) + 1e-9).all()


@given(st.lists(st.lists(st.floats(-2, 2), min_size=16, max_size=16), min_size=1, max_size=5))
def test_radio_commands_stay_in_the_trained_ranges_and_change_slowly(channel_values):
    commands = run_radio(CommandRanges(), [np.zeros(16), *np.repeat(channel_values, 60, axis=0)])
    assert list(commands[0]) == [0, 0, 0, 0.875]
    assert_within_limits(commands)


@given(st.lists(st.builds(Command, *[st.floats(-1e6, 1e6)] * 4), min_size=1, max_size=5))
def test_any_requests_start_from_rest_stay_in_the_trained_ranges_and_change_slowly(requests):
    limiter = CommandLimiter(CommandRanges())
    commands = [limiter.limit_command(request, False) for request in requests for _ in range(60)]
    assert_within_limits([Command(height_m=commands[0].height_m), *commands])


@pytest.mark.parametrize(("request_m_s", "expected_m_s"), [(-1, 0), (0, 0), (0.7, 0.7), (3, 1)])
def test_clipping_never_starts_or_reverses_a_motion(request_m_s, expected_m_s):
    limiter = CommandLimiter(CommandRanges(forward_m_s=(0.4, 1.0)))
    commands = [limiter.limit_command(Command(request_m_s), False) for _ in range(60)]
    assert commands[-1] == pytest.approx((expected_m_s, 0, 0, 0.875))


@pytest.mark.parametrize("field", Command._fields)
def test_a_request_that_is_not_finite_is_rejected(field):
    with pytest.raises(FloatingPointError, match=f"{field}=nan"):
        CommandLimiter(CommandRanges()).limit_command(Command(**{field: np.nan}), False)


@pytest.mark.parametrize(
    ("channel", "value", "expected"),
    [
        (0, 1, [1, 0, 0, 0.875]),
        (0, -0.5, [-0.3, 0, 0, 0.875]),
        (0, 0.04, [0, 0, 0, 0.875]),
        (1, 1, [0, -0.45, 0, 0.875]),
        (3, 1, [0, 0, -0.3927, 0.875]),
        (5, 1, [0, 0, 0, 0.95]),
        (5, -1, [0, 0, 0, 0.5]),
    ],
)
def test_the_channels_have_the_laboratorys_meanings_and_signs(channel, value, expected):
    commands = run_radio(CommandRanges(), [np.zeros(16)] + [value * np.eye(16)[channel]] * 150)
    np.testing.assert_allclose(commands[-1], expected)


velocity_ranges = st.tuples(st.floats(-1, 1), st.floats(-1, 1)).map(sorted)


@given(velocity_ranges, velocity_ranges, velocity_ranges, st.floats(-1, 1))
def test_the_robot_moves_only_in_the_direction_of_a_deflected_stick(forward, leftward, yaw, stick):
    ranges = CommandRanges(forward_m_s=forward, leftward_m_s=leftward, yaw_rate_rad_s=yaw)
    channels = stick * np.array([1, -1, 0, -1] + [0] * 12)
    assert not run_radio(ranges, [np.zeros(16)] * 2)[:, :3].any()
    assert not run_radio(ranges, [channels] * 2, hold=True)[:, :3].any()
    command = run_radio(ranges, [channels] * 60)[-1]
    for value, (low, high) in zip(command, (forward, leftward, yaw), strict=False):
        assert value == 0 or (value * stick >= 0 and low - 1e-9 <= value <= high + 1e-9)


@pytest.mark.parametrize(("stick", "expected_m_s"), [(-1, 0), (0, 0), (0.5, 0.7), (1, 1)])
def test_a_range_that_excludes_zero_spans_one_side_of_the_stick(stick, expected_m_s):
    commands = run_radio(CommandRanges(forward_m_s=(0.4, 1.0)), [stick * np.eye(16)[0]] * 60)
    assert commands[-1][0] == pytest.approx(expected_m_s)


def test_the_runner_limits_another_source_and_the_radio_still_stops_it(pd_snapshots):
    harness = pd_snapshots.restore("hanging")
    harness.runner._command_source = SimpleNamespace(read_command=lambda _: Command(0, 9, 0, 9))
    harness.arm()
    harness.finish_ramp()
    harness.advance(0.5)
    commands = [step.command for step in harness.steps if step.mode.value == "walking"]
    assert_within_limits(commands)
    assert commands[0] == (0, 0, 0, 0.95) and commands[-1] == pytest.approx((0, 0.45, 0, 0.95))
    harness.apply_event(mode="damping")
    assert harness.collect_command_types(0.03) == {"damping"}
