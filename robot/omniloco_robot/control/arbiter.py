"""The choice between the radio's command and a program's."""

from omniloco_robot.cassie import radio
from omniloco_robot.cassie.link import RobotState
from omniloco_robot.common.commands import Command
from omniloco_robot.common.program_messages import KNOB_HEIGHT, ProgramState
from omniloco_robot.control.command_server import CommandServer
from omniloco_robot.control.commands import CommandSource

START_DELAY_S = 2.0
"""After arming or a handover, so that the operator can let go of the robot or override."""


class CommandArbiter:
    """The `CommandSource` of one walk with a program. Each arming creates a new arbiter.

    A deflected stick takes control, and only the operator's handover switch returns it: neither
    centring the sticks nor anything that a program sends can start a motion after an override.
    """

    def __init__(self, radio_source: CommandSource, server: CommandServer) -> None:
        self._radio_source = radio_source
        self._server = server
        self._clock = server.udp_socket.clock
        self._was_handover_on = True
        self._request = Command()
        self._hand_over_control()

    def _hand_over_control(self) -> None:
        self.program_state = ProgramState.STARTING
        self._start_time_s = self._clock.now_s() + START_DELAY_S
        self._height_m = KNOB_HEIGHT

    def read_command(self, state: RobotState) -> Command:
        """Return the request for the policy step on `state`, and update `program_state`."""
        is_handover_on = radio.is_handover_on(state.channels)
        is_handover = is_handover_on and not self._was_handover_on
        self._was_handover_on = is_handover_on
        if not self._radio_source.is_neutral(state):
            self.program_state = ProgramState.OVERRIDDEN
        elif self.program_state is ProgramState.OVERRIDDEN and is_handover:
            self._hand_over_control()
        self._request = self._radio_source.read_command(state)
        is_overridden = self.program_state is ProgramState.OVERRIDDEN
        if not is_overridden and self._clock.now_s() >= self._start_time_s:
            self._request = self._read_program_command(self._request.height_m)
        return self._request

    def _read_program_command(self, knob_height_m: float) -> Command:
        message = self._server.get_current_message()
        self.program_state = ProgramState.ACTIVE if message else ProgramState.SILENT
        # Silence keeps the height, since the robot may be crouching under an obstacle.
        command = message.command if message else Command(height_m=self._height_m)
        self._height_m = command.height_m
        is_knob_height = command.height_m == KNOB_HEIGHT
        return command._replace(height_m=knob_height_m) if is_knob_height else command

    def is_neutral(self, state: RobotState) -> bool:
        """Return whether the sticks are centred and the latest request has no velocity."""
        return self._radio_source.is_neutral(state) and not self._request.is_moving
