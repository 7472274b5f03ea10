"""A robot as plain values, for files. They name no code and no other file."""

import math
from functools import cache
from typing import Annotated, Any

from pydantic import ConfigDict, PlainSerializer, PlainValidator, TypeAdapter

from omniloco_ray.robots import ROBOTS
from omniloco_ray.robots.model import RobotModel

EncodedRobot = str | dict[str, Any]
"""A built-in robot's name, or all the fields of another."""


@cache
def _get_adapter() -> TypeAdapter[tuple[RobotModel]]:
    # pydantic accepts a configuration for a dataclass only through an enclosing type.
    return TypeAdapter(tuple[RobotModel], config=ConfigDict(extra="forbid", allow_inf_nan=False))


def encode_robot(robot: RobotModel) -> EncodedRobot:
    """Return the JSON value that stands for `robot`."""
    if ROBOTS.get(robot.name) == robot:
        return robot.name
    fields: dict[str, Any] = _get_adapter().dump_python((robot,), mode="json")[0]
    return fields


def _are_close(first: Any, second: Any) -> bool:
    if isinstance(first, dict) and isinstance(second, dict):
        return _are_close(list(first.items()), list(second.items()))
    if isinstance(first, list | tuple) and isinstance(second, list | tuple):
        return len(first) == len(second) and all(map(_are_close, first, second))
    if isinstance(first, float) and isinstance(second, float):
        return math.isclose(first, second, abs_tol=1e-6)
    return bool(first == second)


def is_same_robot(first: RobotModel, second: RobotModel) -> bool:
    """Return whether two robots differ at most by rounding, as one file's do on two machines."""
    return _are_close(encode_robot(first), encode_robot(second))


def _check_references(robot: RobotModel) -> None:
    """Kernels do not check bounds, so a damaged robot must not reach them."""
    if robot.name in ROBOTS or robot.hooks != "rigid" or robot.hook_fields or robot.loop_closures:
        raise ValueError("only a built-in robot has its name, hooks or closed chains")
    names = ["world"]
    for link in robot.links:
        if link.parent not in names or link.name in names or link.mass_kg <= 0:
            raise ValueError(f"the link {link.name!r} needs a parent, a unique name and a mass")
        names.append(link.name)
    joints = {link.name for link in robot.links[1:] if not link.host}
    parts = [*robot.capsules, *(foot.sole for foot in robot.feet)]
    unknown = {motor.joint for motor in robot.motors} - joints
    if unknown := unknown | {part.link for part in parts} - set(names):
        raise ValueError(f"unknown links {sorted(unknown)}")
    if not len(robot.observation_centre) == len(robot.observation_std) == robot.observation_size:
        raise ValueError(f"the normalisation must have {robot.observation_size} values")


def decode_robot(value: EncodedRobot | RobotModel) -> RobotModel:
    """Invert `encode_robot`, or raise `ValueError`."""
    if isinstance(value, RobotModel):
        return value
    if isinstance(value, str):
        if value not in ROBOTS:
            raise ValueError(f"unknown robot {value!r}; expected one of {', '.join(ROBOTS)}")
        return ROBOTS[value]
    (robot,) = _get_adapter().validate_python((value,))
    _check_references(robot)
    return robot


RobotField = Annotated[RobotModel, PlainValidator(decode_robot), PlainSerializer(encode_robot)]
"""A robot as a field of a pydantic model."""
