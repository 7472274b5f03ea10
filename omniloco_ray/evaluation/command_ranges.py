"""Find the protocol's commands that lie outside the ranges that a policy was trained on."""

from collections.abc import Iterable

from omniloco_ray.evaluation import protocol
from omniloco_ray.evaluation.overrides import Overrides
from omniloco_ray.evaluation.policy_env import HEIGHT_KEY
from omniloco_ray.policy.settings import PolicySpec
from omniloco_ray.robots import RobotModel
from omniloco_ray.sim.robot_settings import convert_height
from omniloco_robot.common.commands import CommandRanges

UntrainedCommands = dict[str, dict[str, tuple[float, float]]]
"""Maps a field of `CommandRanges` to its `requested` and `trained` ranges."""


def _get_ranges(task_name: str, overrides: Overrides, robot: RobotModel) -> CommandRanges:
    ranges = protocol.get_command_ranges(task_name, overrides)
    if HEIGHT_KEY in protocol.select_overrides(task_name, overrides):
        return ranges
    heights_m = tuple(convert_height(height_m, robot) for height_m in ranges.height_m)
    return ranges.model_copy(update={"height_m": heights_m})


def find_untrained_commands(
    spec: PolicySpec, task_names: Iterable[str], overrides: Overrides | None = None
) -> UntrainedCommands:
    """Return the command components for which the tasks exceed the trained range."""
    task_ranges = [_get_ranges(name, overrides or {}, spec.robot) for name in task_names]
    untrained: UntrainedCommands = {}
    for name in CommandRanges.model_fields:
        bounds = [bound for ranges in task_ranges for bound in getattr(ranges, name)]
        minimum, maximum = getattr(spec.commands, name)
        if min(bounds) < minimum or max(bounds) > maximum:
            untrained[name] = {
                "requested": (min(bounds), max(bounds)),
                "trained": (minimum, maximum),
            }
    return untrained


def describe_untrained_commands(policy_name: str, untrained: UntrainedCommands) -> str:
    """Return a warning that lists the `untrained` components, for the terminal and the report."""
    parts = (
        f"{name} {list(ranges['requested'])} (trained on {list(ranges['trained'])})"
        for name, ranges in untrained.items()
    )
    return f"Warning: {policy_name} gets commands outside its trained ranges: {', '.join(parts)}."
