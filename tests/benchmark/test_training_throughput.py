"""The benchmark's training throughput, against a clock and a step count outside it."""

import time
from types import SimpleNamespace

import pytest

from omniloco_ray.benchmark.training import measure_training
from omniloco_ray.learn.trainer import Trainer
from omniloco_ray.learn.worker_group import LocalWorkerGroup
from omniloco_ray.sim.vec_env import LocomotionVecEnv
from tests.support.training import make_tiny_stage_spec


def test_samples_per_core_second_are_environment_steps_over_process_time(monkeypatch):
    step = LocomotionVecEnv.step
    iterate = Trainer.iterate
    running_counts = []
    readings = []

    def count_and_step(env, actions):
        running_counts.append(env.running.sum())
        return step(env, actions)

    def iterate_and_read_clock(trainer):
        metrics = iterate(trainer)
        readings.append((sum(running_counts), time.process_time()))
        return metrics

    monkeypatch.setattr(LocomotionVecEnv, "step", count_and_step)
    monkeypatch.setattr(Trainer, "iterate", iterate_and_read_clock)
    pool = SimpleNamespace(make_worker_group=LocalWorkerGroup, worker_count=1)
    result, _ = measure_training(pool, make_tiny_stage_spec("blind"), 0.3)
    (first_steps, first_s), *_, (last_steps, last_s) = readings
    expected = (last_steps - first_steps) / (last_s - first_s)
    assert result["samples_per_core_second"] == pytest.approx(expected, rel=0.05)
