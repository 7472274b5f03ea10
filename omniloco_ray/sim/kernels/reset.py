"""Start an episode, or continue one from a state that was written from outside."""

import math

import numpy as np

from omniloco_ray.sim.kernels import Record, device_function, inline_function, kernel, model
from omniloco_ray.sim.kernels.commands import apply_schedule, get_remaining_distance
from omniloco_ray.sim.kernels.gait import measure_gait
from omniloco_ray.sim.kernels.kinematics import refresh_capsules
from omniloco_ray.sim.kernels.memory import clear_record, copy_record
from omniloco_ray.sim.kernels.pose_history import record_pose
from omniloco_ray.sim.kernels.random_numbers import derive_key
from omniloco_ray.sim.kernels.randomisation import sample_dynamics, sample_sensor_errors
from omniloco_ray.sim.kernels.records import POSE_HISTORY_LENGTH, TerrainView
from omniloco_ray.sim.kernels.terrain_queries import get_terrain_height, partition_nearby_boxes
from omniloco_ray.sim.kernels.vectors import load, store


@device_function
def set_standing_pose(robot: Record, yaw_rad: float) -> None:
    """Set the orientation and joint angles of an upright robot that faces `yaw_rad`."""
    store(robot.orientation, (math.cos(yaw_rad / 2.0), 0.0, 0.0))
    robot.orientation[3] = math.sin(yaw_rad / 2.0)
    for joint in range(model.joint_count):
        robot.angles[joint] = model.standing_rad[joint]
    refresh_capsules(robot)


@device_function
def _rebuild_derived_state(env: Record, terrain: TerrainView) -> None:
    refresh_capsules(env.robot)
    partition_nearby_boxes(terrain, load(env.robot.position))
    for _ in range(POSE_HISTORY_LENGTH):
        record_pose(env)


@inline_function
def _set_start_pose(robot: Record, terrain: TerrainView, yaw_rad: float) -> None:
    """Stand the robot at the origin, on the highest ground under its feet."""
    set_standing_pose(robot, yaw_rad)
    partition_nearby_boxes(terrain, load(robot.position))
    ground_m = -math.inf
    for capsule in model.foot_capsules:
        for end in range(2):
            x, y, _ = load(robot.capsules[capsule, end])
            ground_m = max(ground_m, get_terrain_height(terrain, x, y))
    robot.position[2] = model.standing_height_m + ground_m
    for motor in range(model.motor_count):
        robot.target[motor] = robot.previous_target[motor] = robot.angles[model.motor_joints[motor]]


@kernel
def reset_episode(
    env: Record,
    terrain: TerrainView,
    settings: Record,
    index: int,
    scenario_ids: np.ndarray,
    scenarios: np.ndarray,
    seed: int,
) -> None:
    """Start `scenarios[scenario_ids[index]]`, unless that index is negative.

    The terrain has been set already. `seed` keys the episode's random numbers.
    """
    if scenario_ids[index] < 0:
        return
    scenario = scenarios[scenario_ids[index]]
    clear_record(env.robot)
    clear_record(env.gait)
    clear_record(env.progress)
    clear_record(env.episode)
    copy_record(env.schedule, scenario.schedule)
    episode, robot, gait = env.episode, env.robot, env.gait
    episode.seed, episode.strength = derive_key(seed, index), settings.strength
    episode.terrain_type, episode.objective = scenario.terrain_type, scenario.objective
    episode.commanded_m = get_remaining_distance(env, settings)
    apply_schedule(env)
    sample_dynamics(env, settings)
    sample_sensor_errors(env, settings)
    _set_start_pose(robot, terrain, scenario.yaw_rad)
    _rebuild_derived_state(env, terrain)
    store(gait.last_position, load(robot.position))
    measure_gait(robot, gait, terrain, settings)
    gait.level_m = robot.position[2] - gait.headroom


@kernel
def resume_episode(
    env: Record, terrain: TerrainView, settings: Record, index: int, mask: np.ndarray
) -> None:
    """Where (num_envs,) `mask` is true, continue from the robot's state with new random numbers."""
    if mask[index]:
        env.episode.termination_reason = 0
        env.episode.random_counter += 1
        _rebuild_derived_state(env, terrain)
