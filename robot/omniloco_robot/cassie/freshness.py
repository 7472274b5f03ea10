"""Detect states that arrive but are late, intermittent or frozen."""

import math

import numpy as np

UNTIMED_COUNTER = 0
"""The header counter of commands whose echo is ignored, such as the watchdog's."""
# At one increment per command, the 8-bit counter would wrap in 128 ms on `torque`.
_MIN_COUNTER_PERIOD_S = 0.004
_MAX_ECHO_STEP = 32
_REQUIRED_ECHO_STEPS = 8
_MAX_STALE_S = 0.036
_TOLERATED_STALE_FRACTION = 0.15
_MIN_MOVING_RAD_S = 0.01


class EchoTimer:
    """Measures the round trip by the header, in which the robot echoes the last command's counter.

    The protocol does not oblige a robot to echo, so a constant or erratic byte measures nothing.
    """

    def __init__(self) -> None:
        self.delay_s = 0.0
        """A lower bound on the newest state's round trip; 0 without a usable echo."""
        self._counter = UNTIMED_COUNTER
        self._incremented_s = -math.inf
        self._superseded_s = [math.inf] * 256
        """For each counter value, when its successor was first sent."""
        self._echo = self._forward_step_count = 0

    def issue_counter(self, now_s: float) -> int:
        """Return the counter, 1 to 255, for a command sent at `now_s`."""
        if now_s - self._incremented_s >= _MIN_COUNTER_PERIOD_S:
            self._superseded_s[self._counter] = self._incremented_s = now_s
            self._counter = self._counter % 255 + 1
            self._superseded_s[self._counter] = math.inf
        return self._counter

    def record_echo(self, echo: int, arrived_s: float) -> None:
        """Update `delay_s` from a state that arrived no earlier than `arrived_s`."""
        if echo == UNTIMED_COUNTER:
            self.delay_s = 0.0
            return
        step, self._echo = (echo - self._echo + 128) % 256 - 128, echo
        if abs(step) > _MAX_ECHO_STEP:
            self._forward_step_count = 0
        elif step > 0:
            self._forward_step_count += 1
        is_usable = self._forward_step_count >= _REQUIRED_ECHO_STEPS
        self.delay_s = max(arrived_s - self._superseded_s[echo], 0.0) if is_usable else 0.0


class StaleTimeBudget:
    """A leaky bucket of time spent on stale state: isolated gaps drain, recurring ones fill it."""

    def __init__(self) -> None:
        self._level_s = 0.0

    def record_interval(self, interval_s: float, excess_latency_s: float) -> bool:
        """Add `interval_s`, which ended with `excess_latency_s`. Return whether it overflows."""
        stale_s = min(excess_latency_s, interval_s)
        level_s = self._level_s + stale_s - _TOLERATED_STALE_FRACTION * interval_s
        self._level_s = min(max(level_s, 0.0), _MAX_STALE_S)
        return level_s > _MAX_STALE_S


class RepetitionTimer:
    """Measures how long one group of sensors has repeated its readings bit for bit."""

    def __init__(self) -> None:
        self.repeated_s = 0.0
        """From the last change to the newest state."""
        self._readings = b""
        self._changed_s = 0.0
        self._rates_rad_s = np.zeros(0)

    def record_readings(self, positions: np.ndarray, rates_rad_s: np.ndarray, now_s: float) -> None:
        """Add the readings of a state that was received at `now_s`."""
        readings = positions.tobytes() + rates_rad_s.tobytes()
        if readings != self._readings:
            self._readings = readings
            self._rates_rad_s = rates_rad_s
            self._changed_s = now_s
        self.repeated_s = now_s - self._changed_s

    def is_frozen(self, timeout_s: float) -> bool:
        """Return whether readings that report motion have repeated for longer than `timeout_s`."""
        return self.repeated_s > timeout_s and bool(
            (np.abs(self._rates_rad_s) > _MIN_MOVING_RAD_S).any()
        )
