"""The UDP link to the robot, over either pair of messages."""

from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from omniloco_robot.cassie import wire
from omniloco_robot.cassie.freshness import UNTIMED_COUNTER, EchoTimer, RepetitionTimer
from omniloco_robot.common.joints import KD_NM_S_PER_RAD, PEAK_TORQUE_NM, STANDING_MOTORS_RAD
from omniloco_robot.common.udp import Address, UdpSocket

LinkName = Literal["pd", "torque"]
# Below the 10 ms limit, since a torque is applied until the next command arrives.
_TORQUE_STATE_AGE_S = 0.008
_SHINS_AND_TARSI = [0, 1, 3, 4]
# Bit 3 of a CiA 402 status word.
_DRIVE_FAULT_BIT = 0x0008
IMU = "IMU"
_LEG_MOTORS = {"left leg": slice(0, 5), "right leg": slice(5, 10)}


@dataclass(frozen=True)
class RobotState:
    """A decoded state message. `observation.build_observation` gives the shapes."""

    quaternion: np.ndarray
    gyro_rad_s: np.ndarray
    motor_rad: np.ndarray
    motor_rad_s: np.ndarray
    passive_rad: np.ndarray
    passive_rad_s: np.ndarray
    torque_nm: np.ndarray
    channels: np.ndarray
    radio_good: bool
    charge: float
    calibrated: bool = True
    diagnostics: tuple[int, ...] = ()
    imu_good: bool = True
    faulted_drives: tuple[int, ...] = ()
    """Indices into `joints.MOTORS`."""
    position_m: tuple[float, ...] = (np.nan,) * 3
    """Of the pelvis, from the robot's own estimator. Only reported to programs."""

    @property
    def sensors(self) -> tuple[np.ndarray, ...]:
        """The readings, in the order of `build_observation`'s parameters."""
        motors = self.motor_rad, self.motor_rad_s
        return self.quaternion, self.gyro_rad_s, *motors, self.passive_rad, self.passive_rad_s


@dataclass(frozen=True)
class PdCommand:
    """(10,) targets and gains of the motors' PD loops."""

    target_rad: np.ndarray
    kp: np.ndarray
    kd: np.ndarray


# The laboratory reports that more damping than the usual kd is unstable.
DAMPING = PdCommand(STANDING_MOTORS_RAD, np.zeros(10), KD_NM_S_PER_RAD)
ZERO_TORQUE = PdCommand(STANDING_MOTORS_RAD, np.zeros(10), np.zeros(10))


class Link:
    """Receives states, measures their freshness, and sends commands."""

    name: ClassVar[LinkName]
    state_dtype: ClassVar[np.dtype]
    closes_pd_loop: ClassVar[bool]
    """If true, every state needs a reply; otherwise the robot holds the last command."""
    max_latency_s: ClassVar[float]
    """A state whose `latency_s` exceeds this is stale."""

    def __init__(self, udp_socket: UdpSocket, robot_address: Address) -> None:
        self.udp_socket = udp_socket
        self.robot_address = robot_address
        self.state: RobotState | None = None
        self.received_count = self.dropped_count = 0
        self._arrived_s = -float("inf")
        self._peer_counter = 0
        self.echo_timer = EchoTimer()
        self.repetition_timers = {name: RepetitionTimer() for name in (IMU, *_LEG_MOTORS)}

    @property
    def age_s(self) -> float:
        """The time since the newest state arrived."""
        return self.udp_socket.clock.now_s() - self._arrived_s

    @property
    def latency_s(self) -> float:
        """The newest state's age since its arrival, plus its measured round trip."""
        return self.age_s + self.echo_timer.delay_s

    @property
    def excess_latency_s(self) -> float:
        """How far `latency_s` exceeds `max_latency_s`; 0 before the first state."""
        return max(self.latency_s - self.max_latency_s, 0) if self.state else 0

    def receive(self) -> list[RobotState]:
        """Return the new states, oldest first. Count other datagrams in `dropped_count`."""
        states = []
        datagrams, earliest_s = self.udp_socket.drain()
        for datagram, sender in datagrams:
            message = wire.unpack(datagram, self.state_dtype)
            if message is None or sender != self.robot_address:
                self.dropped_count += 1
            else:
                states.append(self.decode(message))
                self.state = states[-1]
                self._arrived_s = earliest_s
                self._peer_counter = datagram[0]
                self.echo_timer.record_echo(datagram[1], earliest_s)
                self._record_readings(states[-1])
        self.received_count += len(states)
        return states

    def _record_readings(self, state: RobotState) -> None:
        now_s = self.udp_socket.clock.now_s()
        timers = self.repetition_timers
        timers[IMU].record_readings(state.quaternion, state.gyro_rad_s, now_s)
        for leg, motors in _LEG_MOTORS.items():
            timers[leg].record_readings(state.motor_rad[motors], state.motor_rad_s[motors], now_s)

    def send(self, command: PdCommand, is_timed: bool = True) -> None:
        """Send one command. Of the processes that share a socket, only one may set `is_timed`."""
        now_s = self.udp_socket.clock.now_s()
        counter = self.echo_timer.issue_counter(now_s) if is_timed else UNTIMED_COUNTER
        self.udp_socket.send(
            wire.pack(self._encode(command), counter, self._peer_counter), self.robot_address
        )

    @staticmethod
    def decode(message: np.ndarray) -> RobotState:
        """Convert a record of `state_dtype`."""
        raise NotImplementedError

    def _encode(self, command: PdCommand) -> np.ndarray:
        raise NotImplementedError


class PdLink(Link):
    """Sends targets and gains to the robot's own PD loop."""

    name = "pd"
    state_dtype = wire.STATE_OUT
    closes_pd_loop = False
    max_latency_s = 0.03

    @staticmethod
    def decode(message: np.ndarray) -> RobotState:
        """Convert a `state_out_t` record."""
        pelvis, motor, joint, radio = (message[n] for n in ("pelvis", "motor", "joint", "radio"))
        return RobotState(
            pelvis["orientation"],
            pelvis["rotationalVelocity"],
            motor["position"],
            motor["velocity"],
            joint["position"][_SHINS_AND_TARSI],
            joint["velocity"][_SHINS_AND_TARSI],
            motor["torque"],
            radio["channel"],
            bool(radio["signalGood"]),
            float(message["battery"]["stateOfCharge"]),
            position_m=tuple(pelvis["position"].tolist()),
        )

    def _encode(self, command: PdCommand) -> np.ndarray:
        message = np.zeros((), wire.PD_IN)
        motor_pd = message["legs"]["motorPd"]
        for name, values in (
            ("pTarget", command.target_rad),
            ("pGain", command.kp),
            ("dGain", command.kd),
        ):
            motor_pd[name] = values.reshape(2, 5)
        return message


class TorqueLink(Link):
    """Computes the PD torques for each state, and sends them."""

    name = "torque"
    state_dtype = wire.CASSIE_OUT
    closes_pd_loop = True
    max_latency_s = 0.006

    @staticmethod
    def decode(message: np.ndarray) -> RobotState:
        """Convert a `cassie_out_t` record."""
        pelvis = message["pelvis"]
        drives, joints = message["legs"]["drives"], message["legs"]["joints"]
        imu, radio = pelvis["vectorNav"], pelvis["radio"]
        return RobotState(
            imu["orientation"],
            imu["angularVelocity"],
            drives["position"].ravel(),
            drives["velocity"].ravel(),
            joints["position"].ravel()[_SHINS_AND_TARSI],
            joints["velocity"].ravel()[_SHINS_AND_TARSI],
            drives["torque"].ravel(),
            radio["channel"],
            bool(radio["radioReceiverSignalGood"] and radio["receiverMedullaSignalGood"]),
            float(pelvis["battery"]["stateOfCharge"]),
            bool(message["isCalibrated"]),
            tuple(message["messages"].tolist()),
            bool(imu["dataGood"]),
            tuple(np.flatnonzero(drives["statusWord"] & _DRIVE_FAULT_BIT).tolist()),
        )

    def _encode(self, command: PdCommand) -> np.ndarray:
        message = np.zeros((), wire.CASSIE_USER_IN)
        # Damping that is computed from delayed velocities adds energy. While the policy drives,
        # the runner evaluates the delay over time, so that one corrupt header cuts no torque.
        age_s = self.age_s if command.kp.any() else self.latency_s
        if self.state and age_s <= _TORQUE_STATE_AGE_S:
            with np.errstate(invalid="ignore"):
                # A motor whose angle is unreadable can still be damped.
                spring = np.where(
                    command.kp, command.kp * (command.target_rad - self.state.motor_rad), 0
                )
                torque = spring - command.kd * self.state.motor_rad_s
            # The robot would turn a NaN into its full negative torque.
            torque[~np.isfinite(torque)] = 0
            for leg, motors in _LEG_MOTORS.items():
                # Damping a frozen velocity would be a constant torque.
                if self.repetition_timers[leg].is_frozen(_TORQUE_STATE_AGE_S):
                    torque[motors] = 0
            message["torque"] = np.minimum(np.maximum(torque, -PEAK_TORQUE_NM), PEAK_TORQUE_NM)
        return message


LINKS: dict[str, type[Link]] = {link.name: link for link in (PdLink, TorqueLink)}
