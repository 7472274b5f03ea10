"""Follow an episode's command schedule, or replace it."""

import math

import numpy as np

from omniloco_ray.sim.kernels import Record, inline_function, kernel
from omniloco_ray.sim.kernels.records import TerrainView
from omniloco_ray.sim.kernels.simd import to_float32
from omniloco_robot.common.joints import POLICY_STEP_S


@inline_function
def get_remaining_distance(env: Record, settings: Record) -> float:
    """Return the distance in m that the schedule asks for from now to the time limit."""
    schedule, end_step, distance_m = env.schedule, settings.episode.steps, 0.0
    for entry in range(schedule.count - 1, -1, -1):
        start_step = min(max(schedule.start_steps[entry], env.progress.steps), end_step)
        speed_m_s = math.hypot(schedule.commands[entry, 0], schedule.commands[entry, 1])
        distance_m += speed_m_s * to_float32(end_step - start_step) * POLICY_STEP_S
        end_step = start_step
    return distance_m


@inline_function
def apply_schedule(env: Record) -> None:
    """Set `gait.command` to the schedule's entry for the coming step."""
    schedule, entry = env.schedule, env.schedule.count - 1
    while entry and schedule.start_steps[entry] > env.progress.steps:
        entry -= 1
    for column in range(4):
        env.gait.command[column] = schedule.commands[entry, column]


@kernel
def advance_command(env: Record, terrain: TerrainView, settings: Record, index: int) -> None:
    """Run after the step's rewards, which must see the command that the action responded to."""
    if env.schedule.count > 1:
        apply_schedule(env)


@kernel
def replace_command(
    env: Record,
    terrain: TerrainView,
    settings: Record,
    index: int,
    mask: np.ndarray,
    commands: np.ndarray,
) -> None:
    """Where (num_envs,) `mask` is true, hold (num_envs, 4) `commands` until the episode ends."""
    if mask[index] and not env.episode.termination_reason:
        env.episode.commanded_m -= get_remaining_distance(env, settings)
        env.schedule.count = 1
        for column in range(4):
            env.schedule.commands[0, column] = commands[index, column]
        env.episode.commanded_m += get_remaining_distance(env, settings)
        apply_schedule(env)
