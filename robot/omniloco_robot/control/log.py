"""The CSV log, with a row for each step. It is line-buffered: a kill loses only queued rows."""

import csv
import os
import queue
import threading
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np

from omniloco_robot.cassie import radio
from omniloco_robot.common.joints import MOTORS, PASSIVE_JOINTS, POLICY_HZ
from omniloco_robot.common.observation import EMBEDDING_SIZE
from omniloco_robot.common.schema import UserError
from omniloco_robot.control.step_record import StepRecord

FORMAT_VERSION = 1
_MAX_QUEUED_STEPS = 60 * POLICY_HZ
STATE_COLUMNS = {
    "quaternion": [f"quaternion_{axis}" for axis in "wxyz"],
    "gyro_rad_s": [f"gyro_{axis}_rad_s" for axis in "xyz"],
    "motor_rad": [f"{motor}_rad" for motor in MOTORS],
    "motor_rad_s": [f"{motor}_rad_s" for motor in MOTORS],
    "passive_rad": [f"{joint}_rad" for joint in PASSIVE_JOINTS],
    "passive_rad_s": [f"{joint}_rad_s" for joint in PASSIVE_JOINTS],
    "torque_nm": [f"{motor}_nm" for motor in MOTORS],
}
TARGET_COLUMNS = [f"{motor}_target_rad" for motor in MOTORS]
EMBEDDING_COLUMNS = [f"embedding_{index}" for index in range(EMBEDDING_SIZE)]
STEP_COLUMN = "policy_step"


def _format_numbers(columns: dict[str, float]) -> dict[str, str]:
    # Nine digits reproduce a float32 exactly.
    return {name: f"{value:.9g}" for name, value in columns.items()}


def _get_replay_columns(step: StepRecord) -> dict[str, float]:
    columns: dict[str, float] = {}
    if "sight" in step.metrics:
        values = [np.nan] * EMBEDDING_SIZE if step.embedding is None else step.embedding.tolist()
        columns.update(zip(EMBEDDING_COLUMNS, values, strict=True))
    # Last, so that a row which is cut inside its last number appears as a gap.
    return columns | {STEP_COLUMN: np.nan if step.step_index is None else step.step_index}


def _format_row(step: StepRecord, bundle_label: str) -> dict[str, Any]:
    state = step.state
    numeric_columns = step.metrics | {
        "charge": state.charge if state else np.nan,
        "marker": bool(state and state.channels[radio.MARKER] < 0),
    }
    numeric_columns.update(step.command._asdict())
    for field, names in STATE_COLUMNS.items():
        values = getattr(state, field).tolist() if state else [np.nan] * len(names)
        numeric_columns.update(zip(names, values, strict=True))
    numeric_columns.update(zip(TARGET_COLUMNS, step.pd_command.target_rad.tolist(), strict=True))
    text_columns = {"time_s": f"{step.time_s:.4f}", "mode": step.mode.value, "reason": step.reason}
    # New columns go at the end, for programs that read them by position.
    return (
        text_columns
        | _format_numbers(numeric_columns)
        | {"format_version": FORMAT_VERSION, "bundle": bundle_label}
        | _format_numbers(_get_replay_columns(step))
    )


class StepLog:
    """Writes on its own thread, so that a slow or full disk never blocks the control loop."""

    def __init__(self, directory: Path, bundle_label: str) -> None:
        self.path = directory / f"{datetime.now():%Y-%m-%d-%H%M%S}-{os.getpid()}.csv"
        try:
            directory.mkdir(parents=True, exist_ok=True)
            self._file = self.path.open("x", buffering=1, newline="", encoding="utf-8")
        except OSError as error:
            raise UserError(
                f"Cannot write a log in {directory}: {error.strerror}. Name another --log-folder."
            ) from error
        self._bundle_label = bundle_label
        self.error_message = ""
        self._steps: queue.Queue[StepRecord | None] = queue.Queue()
        self._thread = threading.Thread(target=self._write_rows, daemon=True)
        self._thread.start()

    def append_step(self, step: StepRecord) -> None:
        """Queue a row. If the queue is full, drop the row and set `error_message`."""
        if self._steps.qsize() < _MAX_QUEUED_STEPS:
            self._steps.put(step)
        else:
            self.error_message = self.error_message or "the disk is too slow"

    def _write_rows(self) -> None:
        writer = csv.writer(self._file)
        for index, step in enumerate(iter(self._steps.get, None)):
            row = _format_row(step, self._bundle_label)
            try:
                writer.writerows([row.values()] if index else [row.keys(), row.values()])
            except OSError as error:
                self.error_message = str(error.strerror)
        with suppress(OSError):
            self._file.close()

    def close(self) -> None:
        """Write the queued rows, waiting for at most 5 s."""
        self._steps.put(None)
        self._thread.join(timeout=5)
