"""Load a robot, and adapt settings that were chosen for Cassie to it."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from omniloco_ray.robots import CASSIE, RobotModel
from omniloco_ray.sim.graphics import import_mujoco
from omniloco_ray.sim.settings import EnvSettings

_TERRAIN_SIZE_KEYS = (
    *(f"{obstacle}_height_m" for obstacle in ("ridge", "stair", "block", "ledge")),
    "gap_width_m",
)
_MAX_GAP_WIDTH_M = 1.0


def load_robot_file(path: Path) -> RobotModel:
    """Return the robot that a robot file describes. Only this needs MuJoCo's compiler."""
    import_mujoco()
    from omniloco_ray.robots.robot_file import read_robot_file

    return read_robot_file(path)


def convert_height(height_m: float, robot: RobotModel) -> float:
    """Map a height command of Cassie's to the same fraction of the robot's range."""
    if robot.height_range_m == CASSIE.height_range_m:
        return height_m
    return round(float(np.interp(height_m, CASSIE.height_range_m, robot.height_range_m)), 6)


def adapt_tables(tables: Mapping[str, Any], robot: RobotModel) -> dict[str, Any]:
    """Return some or all tables of Cassie's `EnvSettings`, with the sizes for `robot`."""
    adapted = {
        key: dict(value) if isinstance(value, dict) else value for key, value in tables.items()
    }
    if robot == CASSIE:
        return adapted

    def scale_setting(section: str, key: str, factor: float, maximum: float = math.inf) -> None:
        if key in adapted.get(section, {}):
            values = np.minimum(factor * np.array(adapted[section][key]), maximum)
            adapted[section][key] = values.round(6).tolist()

    for key in _TERRAIN_SIZE_KEYS:
        maximum_m = _MAX_GAP_WIDTH_M if key == "gap_width_m" else math.inf
        scale_setting("terrain", key, robot.terrain_scale, maximum_m)
    scale_setting("episode", "min_headroom_m", robot.min_headroom_m / CASSIE.min_headroom_m)
    mass_ratio = round(robot.mass_kg / CASSIE.mass_kg, 2)
    scale_setting("episode", "push_force_n", mass_ratio)
    scale_setting("randomisation", "payload_kg", mass_ratio)
    if heights_m := adapted.get("commands", {}).get("height_m"):
        adapted["commands"]["height_m"] = [convert_height(value, robot) for value in heights_m]
    if "mounts" in adapted.get("cameras", {}):
        adapted["cameras"]["mounts"] = {name: m.model_dump() for name, m in robot.camera_mounts}
    return adapted


def build_default_settings(robot: RobotModel) -> EnvSettings:
    """Return the built-in settings of the environment for `robot`."""
    return EnvSettings.model_validate(adapt_tables(EnvSettings().model_dump(), robot))
