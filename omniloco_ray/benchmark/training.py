"""Measure training throughput, and how a sample's CPU time divides."""

from contextlib import closing

import numpy as np
import psutil

from omniloco_ray.config.loading import apply_flags
from omniloco_ray.config.settings import Settings
from omniloco_ray.distributed.pool import Pool
from omniloco_ray.learn.stage_spec import StageSpec
from omniloco_ray.learn.trainer import Trainer
from omniloco_ray.policy.files import SHIPPED_PREFIX, StoredPolicy, read_policy
from omniloco_ray.policy.stages import Stage


def resize_batch(settings: Settings, num_envs: int) -> Settings:
    """Return settings for `num_envs` environments, with the same computation per sample."""
    chunk_count = max(settings.dagger.minibatch_chunks * num_envs // settings.dagger.robots, 1)
    flags = {
        "ppo": {"robots": num_envs},
        "dagger": {"robots": num_envs, "minibatch_chunks": chunk_count},
        "worker_robots": 1,
    }
    return apply_flags(settings, flags)


def make_stage_spec(stage: Stage, settings: Settings) -> StageSpec:
    """Return a stage to time. PPO starts from the shipped policy, for typical episode lengths."""
    if stage == "student":
        return StageSpec(stage, settings, parent=read_policy(SHIPPED_PREFIX + "teacher"))
    return StageSpec(stage, settings, start=read_policy(SHIPPED_PREFIX + stage))


def _measure_memory_gb() -> float:
    """Sum over this process and its descendants. On Linux, shared pages count once."""
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    usages = [process.memory_full_info() for process in processes]
    return sum(getattr(usage, "pss", usage.rss) for usage in usages) / 1e9


def measure_training(
    pool: Pool, stage_spec: StageSpec, duration_s: float
) -> tuple[dict[str, float], StoredPolicy]:
    """Train for `duration_s`; return the metrics and the policy. `*_us` is CPU time per sample."""
    with closing(Trainer(stage_spec, pool.make_worker_group, pool.worker_count)) as trainer:
        # The first iteration is excluded: it loads the kernels and generates every terrain.
        history = [warm_up := trainer.iterate()]
        while history[-1]["seconds"] < warm_up["seconds"] + duration_s:
            history.append(trainer.iterate())
        sample_count, wall_s, core_s = (
            history[-1][key] - warm_up[key] for key in ("samples", "seconds", "core_seconds")
        )
        batch_sizes = np.diff([metrics["samples"] for metrics in history])
        sampling_us, learning_us = (
            float(np.average([metrics[key] for metrics in history[1:]], weights=batch_sizes))
            for key in ("cpu_us/sampling", "cpu_us/learning")
        )
        result = {
            "samples_per_core_second": sample_count / core_s,
            "samples_per_second": sample_count / wall_s,
            "sampling_us": sampling_us,
            "learning_us": learning_us,
            "transfer_us": 1e6 * core_s / sample_count - sampling_us - learning_us,
            "memory_gb": _measure_memory_gb(),
        }
        return result, trainer.get_stored_policy()
