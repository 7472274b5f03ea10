"""The control loop. It never blocks: the log and the status line have their own threads."""

from collections import deque
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from omniloco_robot.cassie.freshness import StaleTimeBudget
from omniloco_robot.cassie.link import DAMPING, IMU, ZERO_TORQUE, Link, PdCommand, RobotState
from omniloco_robot.common.bundle import PolicyNetwork
from omniloco_robot.common.commands import Command, CommandRanges
from omniloco_robot.common.joints import POLICY_STEP_S
from omniloco_robot.common.program_messages import ProgramState
from omniloco_robot.control.arbiter import CommandArbiter
from omniloco_robot.control.command_server import CommandServer
from omniloco_robot.control.commands import CommandSource
from omniloco_robot.control.controller import RAMP_S, PolicyController
from omniloco_robot.control.safety import Mode, Supervisor
from omniloco_robot.control.step_record import StepRecord
from omniloco_robot.vision.embeddings import EmbeddingReceiver

MAX_STATE_AGE_S = 0.05
POLL_INTERVAL_S = 0.001
"""The longest interval between calls of `Runner.poll`."""
_MAX_MISSED_DEADLINES = 3
_DEADLINE_WINDOW_S = 1.0
_NO_COMMAND = Command(np.nan, np.nan, np.nan, np.nan)


class Runner:
    """Connects the link, the supervisor and the controller. Calls `on_step` at 50 Hz."""

    def __init__(
        self,
        network: PolicyNetwork,
        ranges: CommandRanges,
        command_source: CommandSource,
        link: Link,
        embedding_receiver: EmbeddingReceiver | None,
        min_charge: float,
        on_step: Callable[[StepRecord], None],
        command_server: CommandServer | None = None,
    ) -> None:
        self.link = link
        self.embedding_receiver = embedding_receiver
        self.command_server = command_server
        """A program's commands, which `command_source` overrides."""
        self._on_step = on_step
        self._network = network
        self._ranges = ranges
        self._command_source = command_source
        self.override_channels: Callable[[np.ndarray], np.ndarray] | None = None
        """Changes the radio's channels, as the keyboard does."""
        self.supervisor = Supervisor(min_charge)
        self._clock = link.udp_socket.clock
        self._start_time_s = self.due_s = self._polled_s = self._clock.now_s()
        self._state: RobotState | None = None
        self._controller: PolicyController | None = None
        self._arbiter: CommandArbiter | None = None
        self._latest_step: StepRecord | None = None
        self._arming_count = 0
        self._policy_command = self._sent_command = DAMPING
        self._miss_times_s: deque[float] = deque(maxlen=_MAX_MISSED_DEADLINES)
        self._missed_deadline_count = 0
        self._stale_time_budget = StaleTimeBudget()

    def poll(self) -> None:
        """Run one iteration. Call it when a state arrives, and at least every `POLL_INTERVAL_S`."""
        for state in self.link.receive():
            self._state = (
                replace(state, channels=self.override_channels(state.channels))
                if self.override_channels
                else state
            )
            self.supervisor.update_mode(self._state, self._clock.now_s())
        if self.embedding_receiver:
            self.embedding_receiver.receive()
        start_time_s = self._clock.now_s()
        if is_step_due := start_time_s >= self.due_s:
            self._step_policy()
            self._update_schedule(start_time_s)
        # Last, so that nothing from before a stall is sent after it.
        self._check_freshness()
        pd_command = self._select_pd_command()
        if is_step_due or self.link.closes_pd_loop or pd_command is not self._sent_command:
            self.link.send(pd_command)
            self._sent_command = pd_command
        if is_step_due:
            self._latest_step = self._make_record(start_time_s)
            self._on_step(self._latest_step)
        # After sending, so that a program's datagrams never delay the reply to a state.
        if self.command_server and self._latest_step:
            self.command_server.serve_datagrams(self._latest_step.make_status)

    def stop(self, reason: str) -> None:
        """Enter damping, send it, and report a final step with `reason`."""
        self.supervisor.enter_damping(reason)
        self._sent_command = DAMPING
        self.link.send(DAMPING)
        self._on_step(self._make_record(self._clock.now_s()))

    def _select_pd_command(self) -> PdCommand:
        mode = self.supervisor.mode
        if mode is Mode.WALKING and self._arming_count == self.supervisor.arming_count:
            return self._policy_command
        return ZERO_TORQUE if mode is Mode.ZERO_TORQUE else DAMPING

    def _create_controller(self) -> PolicyController:
        source = self._command_source
        if self.command_server:
            source = self._arbiter = CommandArbiter(source, self.command_server)
        return PolicyController(self._network, self._ranges, source, self.embedding_receiver)

    def _step_policy(self) -> None:
        if self.supervisor.mode is not Mode.WALKING or not self._state:
            self._controller = None
            return
        try:
            if not self._controller or self._arming_count != self.supervisor.arming_count:
                self._controller = self._create_controller()
                self._arming_count = self.supervisor.arming_count
            self._policy_command = self._controller.step(self._state)
        except Exception as error:
            self.supervisor.enter_damping(f"{type(error).__name__}: {error}")

    def _update_schedule(self, start_time_s: float) -> None:
        """Set `due_s`. A step misses its deadline if it ends after the next one was due."""
        now_s = self._clock.now_s()
        missed_count = int((now_s - self.due_s) / POLICY_STEP_S)
        # Missed steps are skipped: a burst of them would all read the same state.
        self.due_s = (start_time_s if missed_count else self.due_s) + POLICY_STEP_S
        self._missed_deadline_count += missed_count
        self._miss_times_s.extend([now_s] * min(missed_count, _MAX_MISSED_DEADLINES))
        is_over_limit = (
            len(self._miss_times_s) == _MAX_MISSED_DEADLINES
            and now_s - self._miss_times_s[0] < _DEADLINE_WINDOW_S
        )
        if missed_count and is_over_limit:
            self.supervisor.enter_damping(
                f"{_MAX_MISSED_DEADLINES} deadlines were missed within a second"
            )

    def _check_freshness(self) -> None:
        previous_poll_s, self._polled_s = self._polled_s, self._clock.now_s()
        interval_s = self._polled_s - previous_poll_s
        is_over_budget = self._stale_time_budget.record_interval(
            interval_s, self.link.excess_latency_s
        )
        if interval_s > MAX_STATE_AGE_S:
            self.supervisor.enter_damping("the control loop stalled")
        elif self.link.age_s > MAX_STATE_AGE_S:
            self.supervisor.enter_damping(f"no state from the robot at {self.link.robot_address}")
        elif sensor_group := self._find_frozen_sensor_group():
            self.supervisor.enter_damping(
                f"the robot's state is frozen: {sensor_group} readings repeat"
            )
        elif is_over_budget:
            self.supervisor.enter_damping("the robot's state is late or intermittent")

    def _find_frozen_sensor_group(self) -> str | None:
        is_walking = self.supervisor.mode is Mode.WALKING
        driven_s = self._polled_s - self.supervisor.armed_s if is_walking else 0
        for name, timer in self.link.repetition_timers.items():
            # Readings at rest may repeat until the motors move the robot, and static friction
            # can hold a leg's encoders still while the gains ramp up.
            must_change = driven_s > (MAX_STATE_AGE_S if name == IMU else RAMP_S)
            is_repeating = timer.repeated_s > MAX_STATE_AGE_S
            if is_repeating and (must_change or timer.is_frozen(MAX_STATE_AGE_S)):
                return name
        return None

    def _make_record(self, start_time_s: float) -> StepRecord:
        supervisor = self.supervisor
        link = self.link
        embedding_receiver = self.embedding_receiver
        controller = self._controller if supervisor.mode is Mode.WALKING else None
        metrics = {
            "step_ms": 1e3 * (self._clock.now_s() - start_time_s),
            "state_age_ms": 1e3 * link.age_s,
            "missed_deadlines": self._missed_deadline_count,
            "dropped_states": link.dropped_count,
            "unsent_commands": link.udp_socket.unsent_count,
            "gain": controller.gain if controller else 0,
        }
        if embedding_receiver:
            metrics |= {
                "vision_age_ms": 1e3 * embedding_receiver.age_s,
                "missing_cameras": embedding_receiver.latest.missing_count,
                "sight": controller.vision_weight if controller else 0,
                "held": bool(controller and controller.is_held),
            } | {
                f"dropped_embeddings_{cause}": count
                for cause, count in embedding_receiver.dropped_counts.items()
            }
        if server := self.command_server:
            arbiter = self._arbiter if controller else None
            message = server.get_current_message()
            metrics |= {
                "program_state": arbiter.program_state if arbiter else ProgramState.DISARMED,
                "program_requests_motion": bool(message and message.command.is_moving),
                "command_age_ms": 1e3 * server.age_s,
            } | {
                f"dropped_commands_{cause}": count for cause, count in server.dropped_counts.items()
            }
        return StepRecord(
            start_time_s - self._start_time_s,
            supervisor.mode,
            supervisor.reason,
            self._state,
            self._sent_command,
            controller.command if controller else _NO_COMMAND,
            metrics,
            controller.step_index if controller else None,
            controller.embedding if controller else None,
        )
