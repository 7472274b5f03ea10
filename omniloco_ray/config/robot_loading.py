"""Find the robot that a flag or a settings file names, and save it beside saved settings."""

from pathlib import Path
from typing import Literal

from omniloco_ray.config.loading import PRESETS, ROBOT_JSON_FILE, Config, format_config
from omniloco_ray.policy.files import read_policy
from omniloco_ray.robots import CASSIE, ROBOTS, RobotModel
from omniloco_ray.robots.serialisation import RobotField, encode_robot
from omniloco_ray.sim.robot_settings import load_robot_file
from omniloco_ray.storage.files import read_json, write_json, write_text
from omniloco_robot.common.schema import (
    SettingsModel,
    UserError,
    expand_user_path,
    read_toml,
    validate_model,
)


class _SavedRobot(SettingsModel):
    format_version: Literal[1]
    robot: RobotField


def load_robot(name: str, directory: Path = Path()) -> RobotModel:
    """Return a built-in robot, or that of a robot file, a robot.json or a policy in `directory`."""
    if name in ROBOTS:
        return ROBOTS[name]
    path = directory / expand_user_path(name)
    if path.suffix.lower() == ".toml":
        return load_robot_file(path)
    if path.suffix == ".json":
        return validate_model(_SavedRobot, read_json(path), str(path)).robot
    if path.is_dir() or path.suffix == ".safetensors":
        return read_policy(str(path.absolute())).spec.robot
    raise UserError(
        f"'{name}' is not a robot. Give a .toml robot file, which names the MJCF model, or a "
        "stage directory or policy file, which carries its robot."
    )


def read_config_robot(name: str) -> RobotModel | None:
    """Return the robot that the `robot` key of the settings file `name` selects, if it has one."""
    path = expand_user_path(name)
    robot_name = None if name in PRESETS or not path.exists() else read_toml(path).get("robot")
    if robot_name is not None and not isinstance(robot_name, str):
        raise UserError(f"{path}: robot must be the path of a robot file, got {robot_name!r}.")
    return None if robot_name is None else load_robot(robot_name, path.parent)


def write_config(path: Path, config: Config, robot: RobotModel) -> None:
    """Write a complete settings file, and beside it the robot that it names, unless Cassie."""
    if robot != CASSIE:
        saved = {"format_version": 1, "robot": encode_robot(robot)}
        write_json(path.with_name(ROBOT_JSON_FILE), saved)
    write_text(path, format_config(config, robot))
