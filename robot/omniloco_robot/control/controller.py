"""The policy step, with the gain ramp after arming and the fade after a loss of vision."""

import numpy as np

from omniloco_robot.cassie.link import PdCommand, RobotState
from omniloco_robot.common import joints
from omniloco_robot.common.bundle import PolicyNetwork
from omniloco_robot.common.commands import Command, CommandRanges
from omniloco_robot.common.observation import build_observation
from omniloco_robot.control.commands import CommandLimiter, CommandSource
from omniloco_robot.vision.embeddings import MAX_EMBEDDING_AGE_S, EmbeddingReceiver

RAMP_S = 0.5
FADE_S = 0.5
# Torque is proportional to the position error, so targets may exceed the joints' ranges by the
# error that gives the peak torque.
_TARGET_MARGIN_RAD = joints.PEAK_TORQUE_NM / joints.KP_NM_PER_RAD
MIN_TARGET_RAD = joints.FREE_LOW_RAD - _TARGET_MARGIN_RAD
MAX_TARGET_RAD = joints.FREE_HIGH_RAD + _TARGET_MARGIN_RAD
# Training blanks one camera at a time, and never more.
_MAX_MISSING_CAMERAS = 1


def compute_targets_rad(
    network: PolicyNetwork,
    sensors: tuple[np.ndarray, ...],
    command: Command,
    embedding: np.ndarray | None,
    vision_weight: float,
) -> np.ndarray:
    """Step `network`, and return the (10,) PD targets. Raise `FloatingPointError` if not finite."""
    inputs = *sensors, np.array(command)
    action, blind_action = network.step(build_observation(*inputs), embedding)
    correction_rad = vision_weight * (action - blind_action)
    target_rad = joints.STANDING_MOTORS_RAD + blind_action + correction_rad
    if not np.isfinite(target_rad).all():
        raise FloatingPointError("the policy gave a value that is not finite")
    return np.clip(target_rad, MIN_TARGET_RAD, MAX_TARGET_RAD)


class PolicyController:
    """Computes the PD commands of one walk. Each arming creates a new controller."""

    def __init__(
        self,
        network: PolicyNetwork,
        ranges: CommandRanges,
        command_source: CommandSource,
        embedding_receiver: EmbeddingReceiver | None,
    ) -> None:
        network.reset_hidden_state()
        self._network = network
        self._command_source = command_source
        self._limiter = CommandLimiter(ranges)
        self._embedding_receiver = embedding_receiver
        self.command = Command()
        """The limited command of the latest step."""
        self.embedding: np.ndarray | None = None
        """A student's (128,) input in the latest step."""
        self.step_index = -1
        """Of the latest step."""
        self.gain = 0.0
        """The fraction of the full stiffness."""
        self.vision_weight = 0.0
        """The fraction of the student's correction that is added to the blind action."""
        self.is_held = False
        """Velocity commands are zero until vision is complete and the source is neutral."""

    def _update_vision(self, receiver: EmbeddingReceiver, state: RobotState) -> np.ndarray:
        """Update `vision_weight` and `is_held`, and return the newest embedding."""
        missing_count = receiver.latest.missing_count
        is_usable = receiver.age_s <= MAX_EMBEDDING_AGE_S and missing_count <= _MAX_MISSING_CAMERAS
        change = joints.POLICY_STEP_S / FADE_S if self.gain else 1
        weight = self.vision_weight + (change if is_usable else -change)
        self.vision_weight = min(max(weight, 0), 1)
        if self.vision_weight < 1 or missing_count:
            self.is_held = True
        elif self._command_source.is_neutral(state):
            self.is_held = False
        return receiver.latest.embedding

    def step(self, state: RobotState) -> PdCommand:
        """Run one policy step. Raise `FloatingPointError` if a value is not finite."""
        request = self._command_source.read_command(state)
        receiver = self._embedding_receiver
        self.embedding = self._update_vision(receiver, state) if receiver else None
        self.command = self._limiter.limit_command(request, hold=self.is_held or self.gain < 1)
        target_rad = compute_targets_rad(
            self._network, state.sensors, self.command, self.embedding, self.vision_weight
        )
        self.step_index += 1
        self.gain = min(self.gain + joints.POLICY_STEP_S / RAMP_S, 1)
        return PdCommand(target_rad, self.gain * joints.KP_NM_PER_RAD, joints.KD_NM_S_PER_RAD)
