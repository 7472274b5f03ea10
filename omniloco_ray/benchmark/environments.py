"""Measure Gymnasium's environments on every terrain type, and on a course file."""

import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import gymnasium
import numpy as np
import tomli_w

from omniloco_ray.benchmark.timing import measure_cpu_microseconds
from omniloco_ray.policy.agent import Agent
from omniloco_ray.policy.files import SHIPPED_PREFIX
from omniloco_ray.sim.settings import TerrainSettings
from omniloco_ray.sim.terrain_types import get_built_in_generators

_ENV_ID = "omniloco/Cassie-v0"
_COURSE_PARTS = {
    "box": [{"centre_m": [0, 1.2], "size_m": [0.6, 0.6], "height_m": 0.2, "yaw_deg": 30}],
    "staircase": [
        {
            "start_m": [-1, 0],
            "steps": 10,
            "rise_m": 0.17,
            "tread_m": 0.3,
            "width_m": 2,
            "yaw_deg": 180,
        }
    ],
    "ramp": [{"start_m": [0, -1], "length_m": 3, "width_m": 1.2, "rise_m": 0.6, "yaw_deg": -90}],
    "pit": [{"centre_m": [0, 3], "size_m": [1, 0.3], "depth_m": 0.5}],
    "heightfield": [{"file": "mounds.npy", "centre_m": [3, 0], "size_m": [4, 4], "height_m": 0.1}],
}


def _write_course(directory: Path) -> Path:
    """Write a course that has every kind of part within view of the start."""
    waves = np.sin(np.linspace(0, 3 * np.pi, 128)) ** 2
    np.save(directory / "mounds.npy", np.outer(waves, waves))
    (path := directory / "course.toml").write_text(tomli_w.dumps(_COURSE_PARTS))
    return path


def _measure_terrain(terrain: str, num_envs: int, duration_s: float) -> dict[str, float]:
    settings = {"terrain": {"mix": {terrain: 1}}}
    if num_envs == 1:
        env = gymnasium.make(_ENV_ID, settings=settings)
    else:
        env = gymnasium.make_vec(_ENV_ID, num_envs, settings=settings)  # type: ignore[assignment]
    world = env.unwrapped.world  # type: ignore[attr-defined]
    agent = Agent(SHIPPED_PREFIX + "blind")
    reset_us = measure_cpu_microseconds(lambda: env.reset(), duration_s)
    observation, _ = env.reset(seed=0)
    step_times_s: list[float] = []
    # The first step is excluded, since it may load the kernels.
    while len(step_times_s) < 2 or (sum(step_times_s[1:]) < duration_s and world.running.any()):
        action = agent.act(observation)
        start_time_s = time.process_time()
        observation, *_ = env.step(action)
        step_times_s.append(time.process_time() - start_time_s)
    times_us = {
        "step": 1e6 * float(np.mean(step_times_s[1:])),
        "height_map": measure_cpu_microseconds(world.get_height_maps, duration_s),
        "depth": measure_cpu_microseconds(world.get_depth_images, duration_s),
        "reset": reset_us,
    }
    return {name: time_us / num_envs for name, time_us in times_us.items()}


def measure_environments(
    batch_sizes: Sequence[int], duration_s: float
) -> dict[str, dict[int, dict[str, float]]]:
    """Return CPU microseconds per robot, by terrain, batch size and operation."""
    with tempfile.TemporaryDirectory() as directory:
        terrains = {name: name for name in get_built_in_generators(TerrainSettings())}
        terrains["course file"] = str(_write_course(Path(directory)))
        return {
            label: {size: _measure_terrain(terrain, size, duration_s) for size in batch_sizes}
            for label, terrain in terrains.items()
        }
