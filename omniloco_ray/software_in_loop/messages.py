"""The robot's side of both message pairs. Fields that the runtime ignores hold idle values or 0."""

import numpy as np

from omniloco_ray.robots import CASSIE
from omniloco_ray.sim.reduced_model import get_reduced_model
from omniloco_ray.sim.torque_interface import TorqueControlledCassie
from omniloco_ray.software_in_loop.script import ScriptEvent
from omniloco_robot.cassie import wire
from omniloco_robot.common.joints import (
    DRIVE_LIMIT_NM,
    FREE_HIGH_RAD,
    FREE_LOW_RAD,
    FREE_PITCH_PLUS_KNEE_LOW_RAD,
    PEAK_TORQUE_NM,
    SIDES,
)
from omniloco_robot.control.safety import JOINT_LIMIT_CODE, TORQUE_LIMIT_CODE

_MODEL = get_reduced_model(CASSIE)
_MOTORS = np.reshape(_MODEL.motor_joints, (2, 5))
_JOINTS = np.array(
    [
        [_MODEL.joint_names.index(f"{side}-{name}") for name in ("shin", "tarsus", "foot")]
        for side in SIDES
    ]
)
_GEAR_RATIOS = (25, 25, 16, 16, 50)
_DRIVE_ENABLED = 0x0637
# Indices into `messages`.
_SCRIPTED_INDEX, _JOINT_LIMIT_INDEX, _TORQUE_LIMIT_INDEX = range(3)
_JOINT_LIMIT_TOLERANCE_RAD = 0.001
_PEAK_TORQUE_NM = PEAK_TORQUE_NM.astype(np.float32)


def _exceeds_joint_limit(motor_rad: np.ndarray) -> bool:
    """Return whether any of the (10,) angles is outside the safety layer's free ranges."""
    excess_rad = np.maximum(FREE_LOW_RAD - motor_rad, motor_rad - FREE_HIGH_RAD).max()
    coupled_excess_rad = FREE_PITCH_PLUS_KNEE_LOW_RAD - (motor_rad[2::5] + motor_rad[3::5]).min()
    return bool(max(excess_rad, coupled_excess_rad) >= _JOINT_LIMIT_TOLERANCE_RAD)


class ProtocolHandler:
    """Decodes one type of command, and maintains the matching `state` message."""

    command_dtype: np.dtype
    timeout_s: float
    """Without a command for this long the torque is zero, as in the laboratory's simulator."""
    state: np.ndarray

    def apply_command(self, command: np.ndarray) -> None:
        """Store a record of `command_dtype` as the current command."""
        raise NotImplementedError

    def compute_torques_nm(self, cassie: TorqueControlledCassie) -> np.ndarray:
        """Return the (10,) torques of the current command."""
        raise NotImplementedError

    def write_event(self, event: ScriptEvent) -> None:
        """Write the radio, battery and diagnostic values of `event` to `state`."""
        raise NotImplementedError

    def write_readings(self, cassie: TorqueControlledCassie) -> None:
        """Write the sensor readings of `cassie` to `state`."""
        raise NotImplementedError


class PdHandler(ProtocolHandler):
    """Receives `pd_in_t` and sends `state_out_t`."""

    command_dtype = wire.PD_IN
    timeout_s = 0.1

    def __init__(self) -> None:
        self.state = np.zeros((), wire.STATE_OUT)

    def apply_command(self, command: np.ndarray) -> None:
        """Store the motors' targets and gains."""
        self._motor_pd = command["legs"]["motorPd"]

    def compute_torques_nm(self, cassie: TorqueControlledCassie) -> np.ndarray:
        """Return the (10,) torques of the robot's own PD loop."""
        motor_pd = self._motor_pd
        angle, speed = cassie.get_motor_readings()
        spring = motor_pd["pGain"] * (motor_pd["pTarget"] - angle.reshape(2, 5))
        damper = motor_pd["dGain"] * (motor_pd["dTarget"] - speed.reshape(2, 5))
        return (motor_pd["torque"] + spring + damper).ravel()

    def write_event(self, event: ScriptEvent) -> None:
        """Write the radio and the battery. This message has no diagnostics."""
        self.state["radio"] = event.get_channels(), event.radio_good
        self.state["battery"]["stateOfCharge"] = event.charge

    def write_readings(self, cassie: TorqueControlledCassie) -> None:
        """Write the pelvis, motor and joint readings."""
        pelvis = self.state["pelvis"]
        angles, speeds = cassie.get_joint_readings()
        pelvis["position"], pelvis["orientation"] = cassie.qpos[:3], cassie.qpos[3:7]
        pelvis["translationalVelocity"] = cassie.qvel[:3]
        pelvis["rotationalVelocity"] = cassie.qvel[3:6]
        motors, joints = _MOTORS.ravel(), _JOINTS.ravel()
        self.state["motor"] = angles[motors], speeds[motors], cassie.get_torques_nm()
        self.state["joint"] = angles[joints], speeds[joints]


class TorqueHandler(ProtocolHandler):
    """Receives `cassie_user_in_t` and sends `cassie_out_t`."""

    command_dtype = wire.CASSIE_USER_IN
    timeout_s = 0.01

    def __init__(self) -> None:
        self.state = state = np.zeros((), wire.CASSIE_OUT)
        drives, pelvis = state["legs"]["drives"], state["pelvis"]
        drives["statusWord"], drives["gearRatio"] = _DRIVE_ENABLED, _GEAR_RATIOS
        drives["dcLinkVoltage"], drives["driveTemperature"] = 48, 30
        drives["torqueLimit"] = DRIVE_LIMIT_NM.reshape(2, 5)
        state["isCalibrated"] = pelvis["battery"]["dataGood"] = pelvis["vectorNav"]["dataGood"] = 1
        pelvis["battery"]["voltage"] = 4.2

    def apply_command(self, command: np.ndarray) -> None:
        """Store the (10,) torques."""
        self._torque_nm = command["torque"]

    def compute_torques_nm(self, cassie: TorqueControlledCassie) -> np.ndarray:
        """Return the stored (10,) torques."""
        return self._torque_nm

    def write_event(self, event: ScriptEvent) -> None:
        """Write the radio, the battery and the diagnostic. `event.hang` clears earlier codes."""
        self.state["pelvis"]["radio"] = event.radio_good, event.radio_good, event.get_channels()
        self.state["pelvis"]["battery"]["stateOfCharge"] = event.charge
        if event.hang:
            self.state["messages"] = 0
        self.state["messages"][_SCRIPTED_INDEX] = event.diagnostic

    def write_readings(self, cassie: TorqueControlledCassie) -> None:
        """Write the IMU, drive and joint readings, and raise the routine diagnostics."""
        imu, legs = self.state["pelvis"]["vectorNav"], self.state["legs"]
        imu["orientation"], imu["angularVelocity"] = cassie.qpos[3:7], cassie.qvel[3:6]
        angles, speeds = cassie.get_joint_readings()
        drives, joints = legs["drives"], legs["joints"]
        drives["position"], drives["velocity"] = angles[_MOTORS], speeds[_MOTORS]
        drives["torque"] = cassie.get_torques_nm().reshape(2, 5)
        joints["position"], joints["velocity"] = angles[_JOINTS], speeds[_JOINTS]
        # The routine diagnostics stay listed once raised, as in Agility's library.
        codes = self.state["messages"]
        if not codes[_JOINT_LIMIT_INDEX] and _exceeds_joint_limit(angles[_MOTORS].ravel()):
            codes[_JOINT_LIMIT_INDEX] = JOINT_LIMIT_CODE
        if not codes[_TORQUE_LIMIT_INDEX] and (np.abs(self._torque_nm) >= _PEAK_TORQUE_NM).any():
            codes[_TORQUE_LIMIT_INDEX] = TORQUE_LIMIT_CODE
