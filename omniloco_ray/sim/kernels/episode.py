"""The parts of a policy step before and after the physics: actions, terminations and rewards."""

import math

import numpy as np

from omniloco_ray.sim.kernels import Record, inline_function, kernel, model
from omniloco_ray.sim.kernels.gait import measure_gait
from omniloco_ray.sim.kernels.motors import clear_motor_report
from omniloco_ray.sim.kernels.pose_history import record_pose
from omniloco_ray.sim.kernels.random_numbers import (
    Stream,
    get_stream_key,
    sample_fraction,
    sample_in_range,
    sample_signed,
)
from omniloco_ray.sim.kernels.records import TerrainView
from omniloco_ray.sim.kernels.reset import set_standing_pose
from omniloco_ray.sim.kernels.rewards import evaluate_reward_term
from omniloco_ray.sim.kernels.terrain_queries import partition_nearby_boxes
from omniloco_ray.sim.kernels.vectors import Vec, load, store
from omniloco_ray.sim.terminations import TerminationReason
from omniloco_robot.common.joints import POLICY_STEP_S

# A larger action counts as divergence, as a NaN does, so that no reward overflows.
_MAX_ACTION_RAD = 1e6


@inline_function
def _start_push(env: Record, force_n: Vec, duration_s: float) -> None:
    store(env.robot.push, force_n)
    env.progress.push_steps = max(round(duration_s / POLICY_STEP_S), 1)


@kernel
def start_push(
    env: Record,
    terrain: TerrainView,
    settings: Record,
    index: int,
    mask: np.ndarray,
    forces_n: np.ndarray,
    duration_s: float,
) -> None:
    """Where (num_envs,) `mask` is true, apply (num_envs, 3) `forces_n` from the next step on."""
    if mask[index]:
        _start_push(env, load(forces_n[index]), duration_s)
        # The next step counts down before it applies the force.
        env.progress.push_steps += 1


@inline_function
def _update_push(env: Record, settings: Record) -> None:
    env.progress.push_steps -= 1
    if env.progress.push_steps == 0:
        store(env.robot.push, (0.0, 0.0, 0.0))
    key = get_stream_key(env, Stream.PUSH)
    if sample_fraction(key, 0) < settings.pushes_per_s * POLICY_STEP_S:
        force_n = env.episode.strength * sample_in_range(key, 1, settings.push_force_n)
        bearing = math.pi * sample_signed(key, 2)
        force = force_n * math.cos(bearing), force_n * math.sin(bearing), 0.0
        _start_push(env, force, sample_in_range(key, 3, settings.push_duration_s))


@kernel
def apply_action(
    env: Record, terrain: TerrainView, settings: Record, index: int, actions: np.ndarray
) -> None:
    """Set the PD targets from (num_envs, motors) offsets from the standing pose, and the push."""
    if env.episode.termination_reason:
        return
    robot, progress = env.robot, env.progress
    progress.invalid_action = 0
    for motor in range(model.motor_count):
        progress.invalid_action |= not abs(actions[index, motor]) < _MAX_ACTION_RAD
    for motor in range(model.motor_count):
        joint = model.motor_joints[motor]
        progress.previous_action[motor] = progress.action[motor]
        if not progress.invalid_action:
            progress.action[motor] = actions[index, motor]
        robot.previous_target[motor] = robot.target[motor]
        target = model.standing_rad[joint] + progress.action[motor]
        robot.target[motor] = target - env.sensors.encoder_offset_rad[joint]
    _update_push(env, settings.episode)


@inline_function
def _make_finite(robot: Record) -> None:
    """Stand a diverged robot still, so that no sensor or reward reads a NaN."""
    for axis in range(3):
        robot.velocity[axis] = robot.gyro[axis] = 0.0
        if not math.isfinite(robot.position[axis]):
            robot.position[axis] = 0.0
    for joint in range(model.joint_count):
        robot.speeds[joint] = 0.0
    clear_motor_report(robot)
    set_standing_pose(robot, 0.0)


@inline_function
def _get_termination_reason(env: Record, limits: Record) -> TerminationReason:
    robot, gait, steps = env.robot, env.gait, env.progress.steps
    if robot.diverged:
        return TerminationReason.DIVERGED
    if steps > limits.grace_steps:
        speed_m_s = math.hypot(gait.velocity[0], gait.velocity[1])
        if robot.body_hit:
            return TerminationReason.BODY_HIT
        if gait.headroom < limits.min_headroom_m:
            return TerminationReason.LOW_PELVIS
        if speed_m_s > math.hypot(gait.command[0], gait.command[1]) + limits.overspeed_m_s:
            return TerminationReason.OVERSPEED
        if max(abs(gait.tilt[0]), abs(gait.tilt[1])) > math.radians(limits.max_tilt_deg):
            return TerminationReason.TILT
    return TerminationReason.TIME_LIMIT if steps >= limits.steps else TerminationReason.RUNNING


@kernel
def finish_step(
    env: Record, terrain: TerrainView, settings: Record, index: int, term_rewards: np.ndarray
) -> None:
    """Measure the step, decide whether the episode ends, and compute its rewards.

    `term_rewards` is (num_envs, terms) and zeroed. It gets the weighted built-in terms, except
    where the robot diverged.
    """
    robot, episode = env.robot, env.episode
    if episode.termination_reason:
        return
    if robot.diverged:
        _make_finite(robot)
    robot.diverged |= env.progress.invalid_action != 0
    partition_nearby_boxes(terrain, load(robot.position))
    record_pose(env)
    env.progress.steps += 1
    episode.random_counter += 1
    measure_gait(robot, env.gait, terrain, settings)
    episode.termination_reason = _get_termination_reason(env, settings.episode).value
    if not robot.diverged:
        for column in range(term_rewards.shape[1]):
            value = evaluate_reward_term(settings.reward_terms[column], env)
            term_rewards[index, column] = settings.reward_weights[column] * value
