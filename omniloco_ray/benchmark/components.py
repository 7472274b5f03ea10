"""Measure the CPU time of the simulator, the sensors, inference and evaluation."""

import time
from collections.abc import Callable

import numpy as np

from omniloco_ray.benchmark.baselines import make_multi_ray_caster
from omniloco_ray.benchmark.timing import measure_cpu_microseconds
from omniloco_ray.config.loading import STAGES
from omniloco_ray.config.settings import Settings
from omniloco_ray.evaluation.jobs import run_cell
from omniloco_ray.policy.files import StoredPolicy
from omniloco_ray.policy.inference import InferencePolicy
from omniloco_ray.sim.settings import Simulator
from omniloco_ray.sim.terrain import Terrain
from omniloco_ray.sim.vec_env import LocomotionVecEnv

_WARM_UP_STEPS = 50


def _make_warm_env(
    settings: Settings, blind_policy: StoredPolicy, num_envs: int
) -> tuple[LocomotionVecEnv, np.ndarray]:
    """Return environments one second into their episodes, and the last actions."""
    env = LocomotionVecEnv(settings, num_envs, seed=0)
    inference_policy = InferencePolicy(blind_policy.build(), num_envs)
    env.reset()
    for _ in range(_WARM_UP_STEPS):
        env.step(actions := inference_policy.act(env.get_observations()))
    env.reset(~env.running)
    return env, actions


def measure_components(
    settings: Settings, policies: dict[str, StoredPolicy], num_envs: int, duration_s: float
) -> dict[str, float]:
    """Return each component's CPU microseconds per environment, timing each for `duration_s`."""
    env, actions = _make_warm_env(settings, policies["blind"], num_envs)
    initial_states = env.get_episode_states()
    all_envs = np.ones(num_envs, bool)
    observations = env.get_observations()
    height_maps = env.get_height_maps()
    depth_images = env.get_depth_images()
    blind, teacher, student = (
        InferencePolicy(policies[stage].build(), num_envs) for stage in STAGES
    )

    def step_physics() -> None:
        env.resume_episodes(all_envs, initial_states)
        env.physics.step()

    def step_env() -> None:
        env.resume_episodes(all_envs, initial_states)
        env.step(actions)

    components: dict[str, Callable[[], object]] = {
        "physics": step_physics,
        "physics, rewards and terminations": step_env,
        "proprioception": env.get_observations,
        "height map": env.get_height_maps,
        "critic's inputs": env.get_privileged_observations,
        "blind inference": lambda: blind.act(observations),
        "teacher inference": lambda: (teacher.encode_input(height_maps), teacher.act(observations)),
        "four depth views": lambda: env.cameras.render_raw_images(with_faults=False),
        "four depth views, with faults and clean-up": env.get_depth_images,
        "depth encoder": lambda: student.encode_input(depth_images),
        "reset": env.reset,
    }
    return {
        name: measure_cpu_microseconds(function, duration_s) / num_envs
        for name, function in components.items()
    }


def measure_multi_ray(settings: Settings, duration_s: float) -> float:
    """Return `mj_multiRay`'s CPU microseconds for all cameras, on terrains without hills."""
    env = LocomotionVecEnv(settings, 16, seed=0)
    env.reset()
    times_us = []
    for index in np.flatnonzero(env.wave_counts == 0).tolist():
        boxes = env.get_terrain(index).boxes
        # Boxes out of range are omitted, so that they do not slow the baseline.
        distances_m = np.linalg.norm(np.clip(0, boxes[:, 0:4:2], boxes[:, 1:4:2]), axis=1)
        nearby_terrain = Terrain(boxes[distances_m < 1.5 * settings.cameras.far_m])
        cast_rays = make_multi_ray_caster(nearby_terrain, settings.cameras)
        times_us.append(measure_cpu_microseconds(cast_rays, duration_s / 4))
    return float(np.mean(times_us))


def measure_evaluation(policy: StoredPolicy, simulator: Simulator, episode_count: int) -> float:
    """Return core-seconds per 100 episodes on `flat`, the costliest terrain as none ends early."""
    start_time_s = time.process_time()
    run_cell(policy, "flat", episode_count, 0, simulator)
    return (time.process_time() - start_time_s) * 100 / episode_count
