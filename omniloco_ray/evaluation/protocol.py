"""The evaluation protocol's tasks, seeds and settings. Never change these to raise a score."""

import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from omniloco_ray.evaluation import courses, terrains
from omniloco_ray.evaluation.field_suite import FIELD_TASKS
from omniloco_ray.evaluation.overrides import (
    SCENARIO_SECTIONS,
    Overrides,
    apply_overrides,
    select_section,
)
from omniloco_ray.evaluation.route_task import make_course_task
from omniloco_ray.evaluation.task import EPISODE_S, Task
from omniloco_ray.evaluation.terrains import make_terrain_task
from omniloco_ray.sim.course_file import check_start_area, read_course
from omniloco_ray.sim.scenario import ScenarioSource
from omniloco_ray.sim.settings import (
    CameraSettings,
    DepthFaultSettings,
    EnvSettings,
    EpisodeSettings,
    is_course_file,
)
from omniloco_robot.common.commands import CommandRanges
from omniloco_robot.common.joints import POLICY_HZ
from omniloco_robot.common.schema import UserError, prefix_errors

TASKS: dict[str, Task] = {
    "flat": make_terrain_task(terrains.FLAT),
    "hills": make_terrain_task(terrains.HILLS),
    "easy": make_terrain_task(terrains.EASY),
    "ridge-hard": make_terrain_task(terrains.RIDGE_HARD),
    "stair-hard": make_terrain_task(terrains.STAIR_HARD),
    "block-hard": make_terrain_task(terrains.BLOCK_HARD),
    "low": make_terrain_task(terrains.LOW, aimed_share=1),
    "heights": make_terrain_task(terrains.FLAT, tall_share=0),
    "step": courses.STEP_TASK,
    **FIELD_TASKS,
}
DEFAULT_TASK_NAMES = (*(name for name in TASKS if name not in ("low", *FIELD_TASKS)), "flight")
FIELD_SUITE = "field"
"""The name that stands for all of `FIELD_TASKS`."""
COURSE_REPORTS = {name: task.course_report for name, task in TASKS.items() if task.course_report}
# The first entry of every seed's spawn key. Training uses another, so it never draws these seeds.
_EVALUATION_SPAWN_KEY = 1


def get_task(name: str) -> Task:
    """Return the entry of `TASKS`, or the task for a course file or a `module:function` terrain."""
    if is_course_file(name):
        course = read_course(Path(name))
        # `read_course` checks only an explicit route, since training uses none.
        with prefix_errors(name):
            check_start_area(course.terrain)
        return make_course_task(course)
    if name in TASKS:
        return TASKS[name]
    if ":" in name:
        return make_terrain_task({"mix": {name: 1}})
    raise UserError(
        f"There is no terrain '{name}'. Choose from {', '.join(TASKS)}, or give a .toml file or "
        f"module:function. In eval, '{FIELD_SUITE}' selects the whole field suite."
    )


def expand_task_names(names: Iterable[str]) -> list[str]:
    """Return `names` without repetitions, and with `FIELD_SUITE` replaced by its courses."""
    groups = (FIELD_TASKS if name == FIELD_SUITE else [name] for name in names)
    return list({name: None for group in groups for name in group})


def check_task_name(name: str, overrides: Overrides | None = None) -> None:
    """Raise `UserError` unless the task `name` exists and can build its first scenario."""
    get_task(name).make_scenarios(0, overrides or {})(np.random.default_rng(0))


def select_overrides(task_name: str, overrides: Overrides) -> dict[str, Any]:
    """Return those of `overrides` that affect a task. A course has its own terrain and commands."""
    ignored_sections = () if get_task(task_name).is_generated else SCENARIO_SECTIONS
    return {
        key: value
        for key, value in overrides.items()
        if key.partition(".")[0] not in ignored_sections
    }


def derive_seed(seed: int, task_name: str, *spawn_key: int) -> np.random.SeedSequence:
    """Return a task's seed sequence. That of a course file does not depend on its path."""
    name_hash = zlib.crc32(b"course" if is_course_file(task_name) else task_name.encode())
    return np.random.SeedSequence(seed, spawn_key=(_EVALUATION_SPAWN_KEY, name_hash, *spawn_key))


def build_env_settings(cameras: CameraSettings, duration_s: float = EPISODE_S) -> EnvSettings:
    """Return settings with randomisation, noise and delay, but no pushes or missing cameras."""
    return EnvSettings(
        episode=EpisodeSettings(steps=round(duration_s * POLICY_HZ)),
        cameras=cameras,
        depth_faults=DepthFaultSettings(missing_camera_share=0),
        reward={},
    )


def build_task_settings(task: Task, cameras: CameraSettings, overrides: Overrides) -> EnvSettings:
    """Return the protocol's settings with those of `task`, and then `overrides`."""
    settings = build_env_settings(cameras, task.duration_s)
    return apply_overrides(settings, {**task.settings, **overrides})


def get_command_ranges(task_name: str, overrides: Overrides | None = None) -> CommandRanges:
    """Return the ranges from which a task's commands are sampled."""
    fields = select_section(select_overrides(task_name, overrides or {}), "commands")
    return get_task(task_name).command_ranges.model_copy(update=fields)


def make_scenarios(task_name: str, first_episode: int = 0) -> ScenarioSource:
    """Return the source of a task's scenarios, from the episode index `first_episode` onward."""
    return get_task(task_name).make_scenarios(first_episode, {})
