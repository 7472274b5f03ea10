"""The conditions under which the policy may drive the motors."""

import math
from enum import Enum

import numpy as np

from omniloco_robot.cassie import radio
from omniloco_robot.cassie.link import RobotState
from omniloco_robot.cassie.radio import ModeSwitch
from omniloco_robot.common.joints import MOTORS

UPRIGHT_DEG = 10
FALLEN_DEG = 30
MIN_ARMING_HEIGHT_M = 0.6
"""Of the pelvis over each foot."""
DAMPING_DWELL_S = 0.2
"""How long states must show the mode switch at damping, with no fault, before arming."""
TORQUE_LIMIT_CODE = 630
JOINT_LIMIT_CODE = 635
"""Agility's safety layer raises these diagnostics in normal walking, and keeps driving."""
FATAL_DIAGNOSTICS = {
    5: "left hip not calibrated",
    6: "left knee not calibrated",
    7: "right hip not calibrated",
    8: "right knee not calibrated",
    236: "bad IMU data",
    245: "bad IMU attitude",
    246: "IMU attitude not tracking",
    590: "calibration data not loaded",
    600: "critical battery charge",
    605: "critical CPU temperature",
    610: "critical VTM temperature",
    615: "critical drive temperature",
    620: "critical stator temperature",
    625: "critical battery temperature",
    640: "encoder failure",
    645: "spring failure",
    700: "left leg board hung",
    701: "right leg board hung",
    703: "pelvis board hung",
    704: "CPU overload",
}
_FIRST_CRITICAL_CODE = 590
# Each link's vector to the next joint in the leg's plane, in m, as (along + across j).
_THIGH_M = 0.12
_KNEE_M = 0.06068 + 0.04741j
_SHIN_M = 0.43476 + 0.02j
_TARSUS_M = 0.408 - 0.04j
# From the pelvis down to the hip-pitch axis, plus from the foot's axis down to its sole.
_HIP_AND_FOOT_M = 0.15
_ARMING_INSTRUCTION = "to arm, move the mode switch from damping to the middle"


class Mode(Enum):
    """The type of command that the runner sends. The values appear in the log."""

    DAMPING = "damping"
    WALKING = "walking"
    ZERO_TORQUE = "zero torque"


def compute_tilt_deg(quaternion: np.ndarray) -> float:
    """Return the pelvis's angle from the vertical, or 180 if `quaternion` is far from unit."""
    w, x, y, z = quaternion.tolist()
    if not 0.5 < w * w + x * x + y * y + z * z < 2:
        return 180.0
    return math.degrees(2 * math.atan2(math.hypot(x, y), math.hypot(w, z)))


def estimate_pelvis_heights_m(state: RobotState) -> np.ndarray:
    """Return the (2,) heights of a level pelvis over the left and right soles, ignoring roll."""
    _, _, hip, knee, _ = np.exp(1j * state.motor_rad.reshape(2, 5).T)
    shin, tarsus = np.exp(1j * state.passive_rad.reshape(2, 2).T)
    foot_m = hip * (_THIGH_M + knee * (_KNEE_M + shin * (_SHIN_M + tarsus * _TARSUS_M)))
    return foot_m.real + _HIP_AND_FOOT_M


def _describe_fatal_diagnostic(code: int) -> str | None:
    if code in FATAL_DIAGNOSTICS:
        return FATAL_DIAGNOSTICS[code]
    is_routine = code in (TORQUE_LIMIT_CODE, JOINT_LIMIT_CODE)
    return "unknown critical code" if code >= _FIRST_CRITICAL_CODE and not is_routine else None


def find_fault(state: RobotState, min_charge: float) -> str | None:
    """Return the fault in `state` that forbids walking in any switch position, or None."""
    values = np.concatenate((*state.sensors, state.torque_nm, state.channels))
    if not (np.isfinite(values).all() and math.isfinite(state.charge)):
        return "the robot sent a value that is not finite"
    if not state.radio_good:
        return "the radio is lost"
    if state.charge <= min_charge:
        return "the battery is empty"
    for code in state.diagnostics:
        if description := _describe_fatal_diagnostic(code):
            return f"the robot reports diagnostic {code} ({description})"
    if not state.imu_good:
        return "the IMU reports bad data"
    if state.faulted_drives:
        return f"drive fault in {', '.join(MOTORS[index] for index in state.faulted_drives)}"
    if not state.calibrated:
        return "the robot is not calibrated"
    if compute_tilt_deg(state.quaternion) > FALLEN_DEG:
        return "the robot has fallen"
    return None


def _find_arming_error(state: RobotState) -> str | None:
    if not radio.are_sticks_centred(state.channels):
        return "not armed: the sticks are not centred"
    if compute_tilt_deg(state.quaternion) > UPRIGHT_DEG:
        return "not armed: the robot is not upright"
    if estimate_pelvis_heights_m(state).min() < MIN_ARMING_HEIGHT_M:
        return f"not armed: the pelvis is less than {MIN_ARMING_HEIGHT_M} m above a foot"
    return None


class Supervisor:
    """The state machine of `Mode`. `reason` explains any mode other than walking."""

    def __init__(self, min_charge: float) -> None:
        self._min_charge = min_charge
        self.mode = Mode.DAMPING
        self.reason = _ARMING_INSTRUCTION
        self.arming_count = 0
        self.armed_s = -math.inf
        """The time of the latest arming."""
        self._dwell_s: tuple[float, float] | None = None
        """Times of the first and last state of the current fault-free run at damping."""
        self._first_fault = ""
        """Why the latest walk ended. It stays in `reason`, since it can cause further faults."""

    def enter_damping(self, reason: str) -> None:
        """Switch to damping until the operator arms again."""
        if self.mode is Mode.WALKING:
            self._first_fault = reason
        self.mode = Mode.DAMPING
        self._dwell_s = None
        self.reason = (
            reason if self._first_fault in ("", reason) else f"{self._first_fault}; now {reason}"
        )

    def update_mode(self, state: RobotState, now_s: float) -> None:
        """Update the mode from a state that was received at `now_s`."""
        switch = radio.get_mode_switch(state.channels)
        dwell_s = self._dwell_s
        fault = find_fault(state, self._min_charge)
        if switch is ModeSwitch.ZERO_TORQUE and state.radio_good:
            # Also after a fall, so that the robot can be picked up.
            self.enter_damping("the mode switch is at its far end")
            self.mode = Mode.ZERO_TORQUE
        elif fault:
            self.enter_damping(fault)
        elif not radio.is_torque_enabled(state.channels):
            self.enter_damping("torque is switched off")
        elif switch is ModeSwitch.DAMPING:
            self._first_fault = ""
            self.enter_damping("the mode switch is at damping")
            self._dwell_s = dwell_s[0] if dwell_s else now_s, now_s
        elif dwell_s and dwell_s[1] - dwell_s[0] < DAMPING_DWELL_S:
            self.enter_damping(
                f"not armed: hold the mode switch at damping for {DAMPING_DWELL_S} s first"
            )
        elif dwell_s and (arming_error := _find_arming_error(state)):
            self.enter_damping(arming_error)
        elif dwell_s:
            self.mode = Mode.WALKING
            self.reason = ""
            self._dwell_s = None
            self.armed_s = now_s
            self.arming_count += 1
        elif self.mode is Mode.ZERO_TORQUE:
            self.enter_damping(_ARMING_INSTRUCTION)
