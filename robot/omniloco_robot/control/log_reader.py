"""Read the policy's inputs and targets from a log, also after a crash or a spreadsheet's save."""

import csv
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from omniloco_robot.common.commands import Command
from omniloco_robot.common.joints import POLICY_STEP_S
from omniloco_robot.common.schema import UserError
from omniloco_robot.control import log
from omniloco_robot.control.controller import RAMP_S
from omniloco_robot.control.safety import Mode

_SENSOR_COLUMNS = [names for field, names in log.STATE_COLUMNS.items() if field != "torque_nm"]
_REQUIRED_COLUMNS = [
    *("time_s", "mode", "gain", "missed_deadlines", "format_version", "bundle"),
    *Command._fields,
    *(name for names in _SENSOR_COLUMNS for name in names),
    *log.TARGET_COLUMNS,
]
# Two periods between consecutive steps would have counted as a missed deadline.
_MAX_INTERVAL_STEPS = 1.95


@dataclass(frozen=True)
class LoggedStep:
    """A row in which the policy drove the motors."""

    time_s: float
    index: int | None
    """The number of steps since arming, or None if one of those is missing from the log."""
    sensors: tuple[np.ndarray, ...]
    command: Command
    embedding: np.ndarray | None
    vision_weight: float
    target_rad: np.ndarray


def _parse_numbers(row: dict[str, str], names: Iterable[str]) -> list[float]:
    numbers = []
    for name in names:
        try:
            # A spreadsheet may write a decimal comma.
            number = float(row[name].replace(",", "."))
        except ValueError:
            number = math.nan
        if not abs(number) <= np.finfo(np.float32).max:
            raise ValueError(f"{name} is {row[name]!r}")
        numbers.append(number)
    return numbers


class LogReader:
    """Parses each line separately, so that a damaged row affects no other."""

    def __init__(self, lines: Iterable[str]) -> None:
        """Read the header, or raise `UserError`."""
        # A power cut can leave zero bytes in a file.
        self._lines = enumerate((line.replace("\0", "") for line in lines), 1)
        header = next((line for _, line in self._lines if "time_s" in line), "")
        self._delimiter = max(",;\t", key=header.count)
        self._columns = self._split_line(header)
        self.has_vision = "sight" in self._columns
        """Whether a student wrote the log."""
        self.has_embeddings = not set(log.EMBEDDING_COLUMNS).isdisjoint(self._columns)
        required = _REQUIRED_COLUMNS + ["sight", *log.EMBEDDING_COLUMNS] * self.has_embeddings
        if missing := [name for name in required if name not in self._columns]:
            raise UserError(
                f"there is no column {missing[0]}. Name a log of 'omniloco-robot run', as UTF-8 "
                "CSV with all its columns."
            )
        self.bundle_label = ""
        """Of the bundle that ran. Known once a row has been read."""
        self.damaged_row_count = 0
        self.first_damage = ""
        """The line number and fault of the first damaged row."""
        self._next_index: int | None = None
        self._previous_time_s = self._previous_missed_count = 0.0

    def _split_line(self, line: str) -> list[str]:
        try:
            [cells] = csv.reader([line], delimiter=self._delimiter, skipinitialspace=True)
        except csv.Error:
            return [line]
        return [cell.strip() for cell in cells]

    def read_steps(self) -> Iterator[LoggedStep]:
        """Yield the walking rows. Count and skip those that are damaged."""
        for line_number, line in self._lines:
            if not any(cells := self._split_line(line)):
                continue
            try:
                step = self._parse_row(cells)
            except ValueError as error:
                self.damaged_row_count += 1
                self.first_damage = self.first_damage or f"line {line_number}: {error}"
                step = None
            self._next_index = None if step is None or step.index is None else step.index + 1
            if step:
                yield step

    def _parse_row(self, cells: list[str]) -> LoggedStep | None:
        """Return None unless the robot was walking. Raise `ValueError` for a damaged row."""
        if len(cells) != len(self._columns):
            raise ValueError(f"it has {len(cells)} of {len(self._columns)} columns")
        row = dict(zip(self._columns, cells, strict=True))
        [version] = _parse_numbers(row, ["format_version"])
        if version > log.FORMAT_VERSION:
            raise UserError(
                f"the log has format {version:g}, and this omniloco-robot reads up to "
                f"{log.FORMAT_VERSION}. Upgrade omniloco-robot."
            )
        self.bundle_label = self.bundle_label or row["bundle"]
        if Mode(row["mode"]) is not Mode.WALKING:
            return None
        [time_s] = _parse_numbers(row, ["time_s"])
        return LoggedStep(
            time_s,
            self._find_index(row, time_s),
            tuple(np.array(_parse_numbers(row, names), np.float32) for names in _SENSOR_COLUMNS),
            Command(*_parse_numbers(row, Command._fields)),
            np.array(_parse_numbers(row, log.EMBEDDING_COLUMNS), np.float32)
            if self.has_embeddings
            else None,
            _parse_numbers(row, ["sight"])[0] if self.has_vision else 0.0,
            np.array(_parse_numbers(row, log.TARGET_COLUMNS)),
        )

    def _find_index(self, row: dict[str, str], time_s: float) -> int | None:
        if log.STEP_COLUMN in row:
            [index] = _parse_numbers(row, [log.STEP_COLUMN])
            return int(index) if index in (0, self._next_index) else None
        # Without that column, the gain ramp shows the first step, and the times show a gap.
        gain, missed_count = _parse_numbers(row, ["gain", "missed_deadlines"])
        interval_steps = (time_s - self._previous_time_s) / POLICY_STEP_S
        max_interval_steps = _MAX_INTERVAL_STEPS + missed_count - self._previous_missed_count
        self._previous_time_s = time_s
        self._previous_missed_count = missed_count
        if round(gain * RAMP_S / POLICY_STEP_S) == 1:
            return 0
        return self._next_index if 0 < interval_steps < max_interval_steps else None
