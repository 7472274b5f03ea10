"""Run a batch of episodes to termination, and record each one."""

from collections.abc import Callable

import numpy as np

from omniloco_ray.evaluation.measurements import (
    EpisodeRecord,
    Trajectory,
    extract_gait_trace,
    measure_trajectory,
    read_step,
)
from omniloco_ray.policy.inference import InferencePolicy
from omniloco_ray.policy.networks import Policy
from omniloco_ray.sim.kernels.height_map import CELL_M, COLUMNS, ROWS
from omniloco_ray.sim.terminations import TerminationReason
from omniloco_ray.sim.vec_env import LocomotionVecEnv

Controller = Callable[[LocomotionVecEnv, int], np.ndarray]
"""Maps the environment and the step index to (num_envs, motors) actions."""
GoalTest = Callable[[LocomotionVecEnv], np.ndarray]
"""Returns (num_envs,) true where the robot is at its goal."""

_EDGE_SEARCH_DISTANCE_M = 0.6


class MeanActionController:
    """A `Controller` that applies a policy's mean action, for one batch of episodes."""

    def __init__(self, policy: Policy, num_envs: int) -> None:
        self.inference_policy = InferencePolicy(policy, num_envs)

    def __call__(self, env: LocomotionVecEnv, step: int) -> np.ndarray:
        self.inference_policy.update_embedding(env, step)
        return self.inference_policy.act(env.get_observations())


def make_controller(policy: Policy, num_envs: int) -> MeanActionController:
    """Return the protocol's controller for one batch of episodes."""
    return MeanActionController(policy, num_envs)


def _measure_max_edge_heights_m(env: LocomotionVecEnv) -> np.ndarray:
    """Return (num_envs,) maximum height differences between adjacent map cells near the base."""
    radius = round(_EDGE_SEARCH_DISTANCE_M / CELL_M)
    rows, columns = (slice(size // 2 - radius, size // 2 + radius) for size in (ROWS, COLUMNS))
    heights_m = env.get_height_maps(exact=True)[:, rows, columns]
    return np.maximum(*(np.abs(np.diff(heights_m, axis=axis)).max(axis=(1, 2)) for axis in (1, 2)))


def run_episodes(
    env: LocomotionVecEnv,
    controller: Controller,
    goal_test: GoalTest | None = None,
    measure: Callable[[Trajectory], EpisodeRecord] | None = None,
) -> list[EpisodeRecord]:
    """Reset `env` and return a record for each episode.

    `goal_test` truncates the episodes in which it holds, and `measure` adds to each record. The
    episode with the longest commanded distance, the same for every policy, has a `gait_trace`.
    """
    env.reset()
    traced_index = env.commanded_distances_m.argmax()
    steps: list[dict[str, np.ndarray]] = []
    while env.running.any():
        actions = controller(env, len(steps))
        commands = env.gaits["command"].copy()
        env.step(actions)
        steps.append(read_step(env) | {"command": commands})
        if goal_test:
            env.truncate(goal_test(env))

    trajectories = {name: np.stack([step[name] for step in steps], axis=1) for name in steps[0]}
    edge_heights_m = _measure_max_edge_heights_m(env)
    records = []
    for index, step_count in enumerate(env.episode_steps):
        terminated = bool(env.terminated[index])
        outcome = {
            "success": not terminated,
            "ending": TerminationReason(env.termination_reasons[index]).name.lower(),
            "covered_m": float(env.gaits["covered_m"][index]),
            "commanded_m": float(env.commanded_distances_m[index]),
            "obstacles_crossed": int(env.gaits["crossings"][index]),
            "edge_at_end_m": round(float(edge_heights_m[index]), 3),
        }
        trajectory = {name: values[index, :step_count] for name, values in trajectories.items()}
        record = outcome | measure_trajectory(trajectory, terminated, env.robot)
        if index == traced_index:
            record["gait_trace"] = extract_gait_trace(trajectory)
        records.append(record | measure(trajectory) if measure else record)
    return records
