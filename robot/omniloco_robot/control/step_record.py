"""The record of one iteration at the policy's rate."""

from dataclasses import dataclass

import numpy as np

from omniloco_robot.cassie.link import PdCommand, RobotState
from omniloco_robot.common.commands import Command
from omniloco_robot.common.program_messages import ProgramState, RobotStatus
from omniloco_robot.control.safety import Mode

_UNKNOWN_READINGS = tuple((np.nan,) * length for length in (3, 4, 3, 10, 10, 4, 4))


@dataclass(frozen=True)
class StepRecord:
    """The inputs and outputs of one policy step, for the log, the status line and programs."""

    time_s: float
    mode: Mode
    reason: str
    state: RobotState | None
    pd_command: PdCommand
    command: Command
    """NaN unless the robot is walking."""
    metrics: dict[str, float]
    """Timings and counters, by their column names in the log."""
    step_index: int | None
    """The number of earlier policy steps since arming. None unless the robot is walking."""
    embedding: np.ndarray | None
    """The (128,) input of a student that is walking."""

    def make_status(self, client_id: int) -> RobotStatus:
        """Return the reply to a program's query, while the command of `client_id` is current."""
        state = self.state
        readings = (
            (state.position_m, *(tuple(values.tolist()) for values in state.sensors))
            if state
            else _UNKNOWN_READINGS
        )
        return RobotStatus(
            self.mode.value,
            self.reason,
            ProgramState(int(self.metrics.get("program_state", ProgramState.DISARMED))),
            bool(self.metrics.get("held")),
            client_id,
            self.time_s,
            self.metrics["state_age_ms"] / 1e3,
            state.charge if state else np.nan,
            self.command,
            *readings,
        )
