"""Run every measurement of `omniloco bench`."""

import platform
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from omniloco_ray.benchmark.baselines import PlainLoop
from omniloco_ray.benchmark.components import (
    measure_components,
    measure_evaluation,
    measure_multi_ray,
)
from omniloco_ray.benchmark.environments import measure_environments
from omniloco_ray.benchmark.latency import measure_runtime_latency
from omniloco_ray.benchmark.timing import measure_command_seconds, measure_cpu_microseconds
from omniloco_ray.benchmark.training import make_stage_spec, measure_training, resize_batch
from omniloco_ray.config.loading import STAGES, apply_flags, load_config
from omniloco_ray.config.settings import Settings
from omniloco_ray.distributed.pool import Pool, open_pool
from omniloco_ray.learn.loss_module import should_use_bf16
from omniloco_ray.policy.files import SHIPPED_PREFIX, StoredPolicy, read_policy
from omniloco_ray.policy.stages import Stage
from omniloco_robot.common.bundle import Bundle

_MAX_EPISODES = 50


def _measure_stage(
    pool: Pool, stage: Stage, settings: Settings, duration_s: float, plain_loop: PlainLoop
) -> tuple[dict[str, float], StoredPolicy]:
    stage_spec = make_stage_spec(stage, settings)
    # Timed before each stage, so that drift in the machine's speed cancels in the ratio.
    plain_loop_us = measure_cpu_microseconds(plain_loop.step, duration_s / 10)
    metrics, policy = measure_training(pool, stage_spec, duration_s)
    speedup = metrics["samples_per_core_second"] * plain_loop_us / 1e6
    return metrics | {"plain_loop_us": plain_loop_us, "times_plain_loop": speedup}, policy


def _measure_evaluations(policies: dict[str, StoredPolicy], duration_s: int) -> dict[str, float]:
    core_seconds = {
        f"{stage}, fast": measure_evaluation(policy, "fast", min(5 * duration_s, _MAX_EPISODES))
        for stage, policy in policies.items()
    }
    core_seconds["student, reference"] = measure_evaluation(
        policies["student"], "reference", min(duration_s, _MAX_EPISODES)
    )
    return core_seconds


def _measure_start_up(workers: int | None) -> dict[str, float]:
    flags = [] if workers is None else ["--workers", str(workers)]
    with tempfile.TemporaryDirectory() as output_directory:
        return {
            "help_s": measure_command_seconds("--help"),
            "one_iteration_s": measure_command_seconds(
                "train", "blind", "--samples", "1", "--out", output_directory, *flags
            ),
        }


def _measure_deployment(duration_s: float) -> dict[str, Any]:
    """Measure the shipped student's export time, and its bundle's latencies."""
    with tempfile.TemporaryDirectory() as directory:
        export_s = measure_command_seconds("export", SHIPPED_PREFIX + "student", "--out", directory)
        latency = measure_runtime_latency(Bundle(Path(directory)), duration_s)
    return {"export_s": export_s, "latency": latency}


def run_benchmarks(
    duration_s: int,
    batch_sizes: Sequence[int],
    gymnasium_sizes: Sequence[int],
    precision: str,
    workers: int | None,
    report_progress: Callable[[str], object],
) -> dict[str, Any]:
    """Return the results that `omniloco bench --json` writes.

    Each stage trains for `duration_s` at its default number of environments, and for a fifth of
    that at each of `batch_sizes`. The other measurements scale with `duration_s`.
    """
    # Phases are removed, so that the settings do not depend on the shipped policies' sample counts.
    flags = {"learner": {"precision": precision}, "phases": []}
    config = {
        stage: apply_flags(settings, flags) for stage, settings in load_config("default").items()
    }
    uses_bf16 = should_use_bf16(config["blind"].learner, torch.device("cpu"))
    plain_loop = PlainLoop(read_policy(SHIPPED_PREFIX + "blind"))
    training_metrics: dict[str, dict[str, Any]] = {}
    policies: dict[str, StoredPolicy] = {}
    with open_pool(workers) as pool:
        for stage in STAGES:
            report_progress(f"Timing the {stage} stage")
            metrics, policies[stage] = _measure_stage(
                pool, stage, config[stage], duration_s, plain_loop
            )
            training_metrics[stage] = {"default": metrics}
            for num_envs in batch_sizes:
                settings = resize_batch(config[stage], num_envs)
                metrics, _ = _measure_stage(pool, stage, settings, duration_s / 5, plain_loop)
                training_metrics[stage][str(num_envs)] = metrics
    report_progress(
        "Timing the components, Gymnasium, evaluation, start-up and the robot's runtime"
    )
    component_duration_s = duration_s / 80
    return {
        "machine": {
            "system": platform.platform(),
            "processor": torch.cpu.get_capabilities().get("cpu_name"),
            "bf16": uses_bf16,
        },
        "workers": pool.worker_count if pool.on_ray else 0,
        "training": training_metrics,
        "plain_loop_us": measure_cpu_microseconds(plain_loop.step, duration_s / 10),
        "parts_us": {
            size: measure_components(config["teacher"], policies, size, component_duration_s)
            for size in batch_sizes
        },
        "gymnasium_us": measure_environments(gymnasium_sizes, component_duration_s / 5),
        "multi_ray_us": measure_multi_ray(config["teacher"], component_duration_s),
        "cell_core_seconds": _measure_evaluations(policies, duration_s),
        "start_up": _measure_start_up(workers),
        "robot": _measure_deployment(duration_s),
    }
