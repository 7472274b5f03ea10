"""Training on Ray actors, on a private cluster."""

import os
import signal
import time
from contextlib import closing
from dataclasses import replace

import numpy as np
import psutil
import pytest
import torch

from omniloco_ray.learn.trainer import Trainer
from omniloco_ray.learn.worker_group import LocalWorkerGroup
from omniloco_robot.common.schema import UserError
from tests.support.clusters import is_alive, wait_until
from tests.support.training import make_tiny_stage_spec, randomise_zero_weights

pytestmark = pytest.mark.slow


def test_a_new_phase_reuses_the_previous_phases_cpus_and_learns_as_in_one_process(pool):
    phases = [{"from_samples": 1, "reward": {"tilt": 3}, "ppo": {"robots": 8}}]
    stage_spec = make_tiny_stage_spec("blind", phases=phases, learner={"precision": "fp32"})
    runs = []
    for make_worker_group in (pool.make_worker_group, LocalWorkerGroup):
        with closing(Trainer(stage_spec, make_worker_group, 2)) as trainer:
            runs.append([trainer.iterate() for _ in range(2)])
    (before, on_ray), (_, in_process) = runs
    assert (on_ray["phase"], on_ray["workers"], on_ray["samples"]) == (1, 2, 2 * 160 + 2 * 80)
    assert on_ray["core_seconds"] > before["core_seconds"]
    for name in ("reward/tilt", "loss/value"):
        assert on_ray[name] == pytest.approx(in_process[name], rel=0.01)


class TestRayWorkerGroup:
    @pytest.fixture(scope="class")
    @classmethod
    def trainer(cls, pool):
        trainer = Trainer(make_tiny_stage_spec("teacher", straggler_s=1), pool.make_worker_group, 2)
        with closing(trainer.worker_group):
            yield trainer

    @staticmethod
    def run_on_actor(trainer, worker_id, function):
        import ray

        return ray.get(trainer.worker_group.actors[worker_id].apply.remote(function))

    @classmethod
    def make_trainer(cls, trainer, stage_spec, checkpoint=None):
        """Return another trainer on the same actors, since new actors take seconds to start."""

        def reuse_actors(factory, size, straggler_s):
            for index in range(size):
                cls.run_on_actor(
                    trainer,
                    index,
                    lambda actor, index=index: setattr(actor, "_worker", factory(index)),
                )
            return trainer.worker_group

        return Trainer(stage_spec, reuse_actors, 2, checkpoint)

    @pytest.mark.parametrize("stage", ["student", "teacher"])
    def test_ranks_agree_with_a_single_learner_and_resume_bit_for_bit(self, trainer, stage):
        stage_spec = make_tiny_stage_spec(stage, learner={"precision": "fp32"})
        stage_spec = replace(stage_spec, start=randomise_zero_weights(stage_spec.build_policy()))
        distributed = self.make_trainer(trainer, stage_spec)
        local = Trainer(stage_spec, LocalWorkerGroup, 2)
        start = local.learner.loss_module.get_flat_weights()
        metrics = [instance.iterate() for instance in (distributed, local)]
        weight_changes = [
            instance.learner.loss_module.get_flat_weights() - start
            for instance in (distributed, local)
        ]
        assert np.linalg.norm(weight_changes[0] - weight_changes[1]) < 0.01 * np.linalg.norm(
            weight_changes[1]
        )
        for name in filter(lambda name: name.startswith("loss/"), metrics[1]):
            assert metrics[0][name] == pytest.approx(metrics[1][name], rel=1e-3, abs=1e-6)
        assert self.run_on_actor(trainer, 0, lambda _: torch.get_num_threads()) == 1

        checkpoint = distributed.state_dict()
        distributed.iterate()
        resumed = self.make_trainer(trainer, stage_spec, checkpoint)
        resumed.iterate()
        weights = (
            instance.learner.loss_module.get_flat_weights() for instance in (distributed, resumed)
        )
        np.testing.assert_array_equal(*weights)

    def test_core_seconds_count_the_workers(self, trainer):
        def get_worker_cpu_s():
            return sum(
                self.run_on_actor(trainer, index, lambda _: time.process_time())
                for index in range(2)
            )

        first = trainer.iterate()
        before = get_worker_cpu_s()
        last = [trainer.iterate() for _ in range(5)][-1]
        assert last["core_seconds"] - first["core_seconds"] > 0.95 * (get_worker_cpu_s() - before)

    def test_memory_and_the_object_store_do_not_grow(self, trainer):
        import ray

        def measure_usage():
            for _ in range(25):
                trainer.iterate()
            reference_count = len(
                ray._private.worker.global_worker.core_worker.get_all_reference_counts()
            )
            memory = [
                psutil.Process(pid).memory_info()
                for pid in (os.getpid(), self.run_on_actor(trainer, 0, lambda _: os.getpid()))
            ]
            return np.array(
                [
                    reference_count,
                    *((usage.rss - getattr(usage, "shared", 0)) / 1e6 for usage in memory),
                ]
            )

        initial_usage = measure_usage()
        # Leaking one batch or one set of weights per iteration would exceed this several times.
        assert (measure_usage() - initial_usage < (10, 12, 12)).all()

    @pytest.mark.parametrize(
        ("fault", "during_update"),
        [(signal.SIGKILL, False), (signal.SIGSTOP, True)],
        ids=["dead", "hung"],
    )
    def test_a_failed_worker_or_rank_does_not_hang_the_run_and_is_restored(
        self, trainer, monkeypatch, fault, during_update
    ):
        from omniloco_ray.distributed import actor_manager

        trainer.iterate()
        process = psutil.Process(self.run_on_actor(trainer, 1, lambda _: os.getpid()))
        learn = trainer.learner.learn
        weights = trainer.learner.loss_module.get_flat_weights()
        with monkeypatch.context() as patch:
            if during_update:
                patch.setattr(
                    trainer.learner,
                    "learn",
                    lambda *args: process.send_signal(fault) or learn(*args),
                )
            else:
                process.send_signal(fault)
            patch.setattr(actor_manager, "_MIN_TIMEOUT_S", 3)
            patch.setattr(actor_manager, "_TIMEOUT_FACTOR", 0)
            before = trainer.counters.samples
            assert trainer.iterate()["samples"] > before
        # The remaining worker updates alone, but an interrupted update is discarded.
        assert (
            np.array_equal(weights, trainer.learner.loss_module.get_flat_weights()) == during_update
        )
        if fault == signal.SIGSTOP and is_alive(process):
            process.resume()
        deadline = time.monotonic() + 90
        while (metrics := trainer.iterate())["workers"] < 2:
            assert time.monotonic() < deadline
        assert metrics["kl"] > 0
        assert self.run_on_actor(trainer, 1, lambda _: os.getpid()) != process.pid

    def test_a_restored_worker_is_given_time_to_compile(self, trainer, monkeypatch):
        from omniloco_ray.distributed import actor_manager

        def compile_slowly(actor):
            sample = actor._worker.sample

            def sample_after_delay(**kwargs):
                actor._worker.sample = sample
                time.sleep(4)
                return sample(**kwargs)

            actor._worker.sample = sample_after_delay
            return os.getpid()

        pid = self.run_on_actor(trainer, 1, compile_slowly)
        trainer.worker_group._actor_manager._mark_unhealthy(1, cooldown_s=0)
        monkeypatch.setattr(actor_manager, "_MIN_TIMEOUT_S", 2)
        monkeypatch.setattr(actor_manager, "_TIMEOUT_FACTOR", 0)
        wait_until(lambda: trainer.iterate()["workers"] == 2)
        assert self.run_on_actor(trainer, 1, lambda _: os.getpid()) == pid

    def test_repeated_collective_failures_stop_the_run(self, trainer):
        def break_collectives(actor):
            actor._call_as_rank = lambda assignment, function: None

        for worker_id in range(2):
            self.run_on_actor(trainer, worker_id, break_collectives)
        with pytest.raises(UserError, match="5 consecutive updates failed"):
            for _ in range(5):
                trainer.iterate()

    def test_an_error_in_a_worker_reaches_the_user(self, trainer):
        def corrupt_reward(actor):
            def return_nan(state):
                return np.full(len(state.gait), np.nan)

            actor._worker.collector.env._user_terms["tilt"] = return_nan

        self.run_on_actor(trainer, 0, corrupt_reward)
        with pytest.raises(UserError, match="reward term 'tilt'"):
            trainer.iterate()
