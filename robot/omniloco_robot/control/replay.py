"""Run a log's inputs through a bundle, and compare the targets with the logged ones."""

import math
from dataclasses import dataclass

import numpy as np

from omniloco_robot.common.bundle import Bundle
from omniloco_robot.common.joints import MOTORS
from omniloco_robot.common.observation import EMBEDDING_SIZE
from omniloco_robot.control.controller import compute_targets_rad
from omniloco_robot.control.log_reader import LogReader


@dataclass
class ReplayResult:
    """The number of walking steps by outcome, and the differences over the compared ones."""

    compared_count: int = 0
    after_gap_count: int = 0
    """Steps whose hidden state is unknown, because an earlier one of their walk is missing."""
    no_embedding_count: int = 0
    """Steps that used an embedding which the log lacks."""
    max_error_rad: float = 0.0
    max_error_motor: str = MOTORS[0]
    max_error_time_s: float = 0.0
    squared_error_sum: float = 0.0
    """Over steps, of the mean over motors in rad^2."""

    @property
    def rms_error_rad(self) -> float:
        """The root mean square over the compared steps and the motors."""
        return math.sqrt(self.squared_error_sum / self.compared_count)

    def record_errors(self, time_s: float, errors_rad: np.ndarray) -> None:
        """Add one step's (10,) absolute differences."""
        if not self.compared_count or errors_rad.max() > self.max_error_rad:
            self.max_error_rad = float(errors_rad.max())
            self.max_error_motor = MOTORS[errors_rad.argmax()]
            self.max_error_time_s = time_s
        self.compared_count += 1
        self.squared_error_sum += float(np.mean(errors_rad**2))


def replay_log(reader: LogReader, bundle: Bundle) -> ReplayResult:
    """Repeat each walk of `reader` from a zero hidden state, on the logged inputs."""
    network = bundle.load_policy_network()
    is_student = bundle.manifest.cameras is not None
    # The blind action does not depend on the embedding, so any value serves where it is unused.
    blank_embedding = np.zeros(EMBEDDING_SIZE, np.float32)
    result = ReplayResult()
    for step in reader.read_steps():
        if step.index is None:
            result.after_gap_count += 1
            continue
        if step.index == 0:
            network.reset_hidden_state()
        embedding = blank_embedding if step.embedding is None else step.embedding
        try:
            target_rad = compute_targets_rad(
                network,
                step.sensors,
                step.command,
                embedding if is_student else None,
                step.vision_weight,
            )
        except FloatingPointError:
            target_rad = np.full(len(MOTORS), np.inf)
        if is_student and step.vision_weight and step.embedding is None:
            result.no_embedding_count += 1
        else:
            result.record_errors(step.time_s, np.abs(target_rad - step.target_rad))
    return result
