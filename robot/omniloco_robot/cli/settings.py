"""One robot's addresses and cameras. The defaults reach only a simulator on loopback."""

from ipaddress import IPv4Address
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, model_validator

from omniloco_robot.cassie.link import LinkName
from omniloco_robot.common.clock import Clock
from omniloco_robot.common.schema import (
    Fraction,
    SettingsModel,
    expand_user_path,
    read_toml,
    validate_model,
)
from omniloco_robot.common.udp import Address, AddressSetting, Host

Serial = Annotated[str, Field(coerce_numbers_to_str=True)]
ClockRate = Annotated[float, Field(ge=0.01, le=1)]


class RobotSettings(SettingsModel):
    """The keys of a `--settings` file."""

    link: LinkName = "pd"
    robot: AddressSetting = Address("127.0.0.1", 25000)
    listen: AddressSetting = Address("127.0.0.1", 25001)
    """Where `run` receives states."""
    embeddings: AddressSetting = Address("127.0.0.1", 25002)
    """Where `run` receives embeddings."""
    vision_host: Host = "127.0.0.1"
    """Embeddings from any other computer are dropped."""
    commands: AddressSetting | None = None
    """Where `run` receives a program's commands. Without it, only the radio steers."""
    command_host: Host = "127.0.0.1"
    """Commands and queries from any other computer are dropped."""
    cameras: dict[str, Serial] = Field({})
    """The serial number of the camera on each mount."""
    min_charge: Fraction = 0.05
    """The battery counts as empty at this charge."""
    log_folder: Path = Path("robot-logs")
    software_cameras: AddressSetting | None = None
    """Take frames from a simulator at this address, in place of real cameras."""
    clock_rate: ClockRate = 1.0

    @model_validator(mode="after")
    def _check_consistency(self) -> "RobotSettings":
        if self.listen.is_loopback and not self.robot.is_loopback:
            raise ValueError(f"listen must be this computer's address on {self.robot}'s network")
        if not self.robot.is_loopback and (self.clock_rate != 1 or self.software_cameras):
            raise ValueError("clock_rate and software_cameras are only for a robot on loopback")
        if self.commands and IPv4Address(self.commands.host).is_unspecified:
            raise ValueError(
                f"commands is {self.commands}, which listens on every network: name 127.0.0.1, "
                "or this computer's address on the cable to the program's"
            )
        if (
            self.commands
            and self.commands.is_loopback != IPv4Address(self.command_host).is_loopback
        ):
            raise ValueError(
                f"command_host ({self.command_host}) cannot reach commands ({self.commands}): "
                "set command_host to the address of the program's computer on that network"
            )
        if len(set(self.cameras.values())) < len(self.cameras):
            raise ValueError("two of the cameras have the same serial number")
        return self

    @property
    def clock(self) -> Clock:
        """A clock that runs at `clock_rate`."""
        return Clock(self.clock_rate)


def load_settings(path: Path | None, flags: dict[str, Any]) -> RobotSettings:
    """Read `path`, overridden by `flags` that are set. Its `log_folder` is relative to it."""
    values = read_toml(path) if path else {}
    if path and isinstance(directory := values.get("log_folder"), str):
        values["log_folder"] = path.parent / expand_user_path(directory)
    overrides = {
        key: flags[key] for key in RobotSettings.model_fields if flags.get(key) is not None
    }
    source = " with ".join([str(path)] * bool(path) + ["command line"] * bool(overrides))
    return validate_model(RobotSettings, values | overrides, source)
