"""Time each phase of a stage's iteration in isolation."""

import math
import pickle
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from omniloco_ray.benchmark.timing import measure_cpu_microseconds
from omniloco_ray.distributed.pool import open_pool
from omniloco_ray.distributed.shared_memory_reducer import SharedMemoryReducer
from omniloco_ray.evaluation.jobs import PROBES_PER_FIELD_PROBE, probe_courses
from omniloco_ray.learn.communicator import Communicator
from omniloco_ray.learn.loss_module import MetricTotals
from omniloco_ray.learn.rollout import CurriculumState
from omniloco_ray.learn.stage_directory import StageDirectory
from omniloco_ray.learn.stage_spec import StageSpec
from omniloco_ray.learn.trainer import Trainer
from omniloco_ray.learn.worker_group import LocalWorkerGroup, RolloutRequest
from omniloco_ray.policy.files import StoredPolicy
from omniloco_ray.storage.files import StateDict

_CHUNK_COUNT = 120
_IDLE_WORKERS = 8
_REPEATS = 150
_IDLE_S = 5


@dataclass(frozen=True)
class Costs:
    """Times are in CPU seconds, and for one worker's iteration unless named otherwise."""

    samples: float
    steps: int
    """Optimiser steps."""
    sampling_s: list[float]
    """One entry per measured chunk, since an iteration waits for the slowest worker."""
    learning_s: dict[int, tuple[float, float]]
    """The maximum and mean over ranks, including reductions, by the node's number of ranks."""
    learner_call_s: float
    """Per call, the greater of the learner's Python thread's time and its Ray threads' time."""
    other_call_s: float
    """Per call, the lesser of those two, plus the worker's and Ray's system processes' time."""
    barrier_s: float
    """Wall time of a barrier between two ranks that arrive together."""
    replay_s: float
    """The learner's time to store a worker's samples, and to draw and serialise its shard."""
    replay_bytes: int
    """The size of those samples and that shard."""
    idle_fraction: float
    """The fraction of a core that Ray uses per idle worker."""
    probe_s: float
    checkpoint_s: float
    state_bytes: int
    gradient_bytes: int
    sample_bytes: int


class IdleWorker:
    """Exchanges the same messages as a real worker, without any computation."""

    def __init__(self, totals: MetricTotals, worker_id: int) -> None:
        self._totals = totals

    def sample(self, request: RolloutRequest) -> tuple[StateDict, MetricTotals]:
        """Return no samples, and the recorded metrics."""
        return {}, self._totals

    def learn(self, communicator: Communicator) -> float:
        """Return the wall time of `_REPEATS` one-element reductions."""
        start_time_s = time.perf_counter()
        for _ in range(_REPEATS):
            communicator.all_reduce(torch.ones(1))
        return time.perf_counter() - start_time_s


def _count_bytes(batch: StateDict) -> int:
    return sum(array.nbytes for array in batch.values())


def _measure_cpu_seconds(function: Callable[[], object], duration_s: float = 0.5) -> float:
    return measure_cpu_microseconds(function, duration_s) / 1e6


def _measure_communication(totals: MetricTotals, request: RolloutRequest) -> dict[str, Any]:
    with open_pool(_IDLE_WORKERS) as pool:
        worker_group = pool.make_worker_group(partial(IdleWorker, totals), _IDLE_WORKERS, math.inf)  # type: ignore[arg-type]
        with closing(worker_group):

            def read_cpu_clocks() -> np.ndarray:
                thread_s = time.thread_time()
                return np.array(
                    [thread_s, time.process_time() - thread_s, worker_group.get_core_seconds()]
                )

            for _ in range(2):
                start_times = read_cpu_clocks()
                for _ in range(_REPEATS):
                    shared = {"request": worker_group.put_object(request)}
                    worker_group.call("sample", dict.fromkeys(range(worker_group.size), shared))
            call_s = (read_cpu_clocks() - start_times) / (_REPEATS * worker_group.size)
            wall_s = worker_group.call_collective("learn", {0: {}, 1: {}})
            start_times = read_cpu_clocks()
            time.sleep(_IDLE_S)
            worker_group.call("sample", dict.fromkeys(range(worker_group.size), shared))
            idle_fraction = (read_cpu_clocks() - start_times).sum() / _IDLE_S / worker_group.size
    return {
        "learner_call_s": call_s[:2].max(),
        "other_call_s": call_s.sum() - call_s[:2].max(),
        # A reduction has two barriers.
        "barrier_s": wall_s / (2 * _REPEATS),
        "idle_fraction": idle_fraction,
    }


def _measure_learning(
    trainer: Trainer, batch: StateDict, local_world_size: int
) -> tuple[float, float]:
    def measure_rank(local_rank: int) -> float:
        with tempfile.NamedTemporaryFile() as buffer_file:
            reducer = SharedMemoryReducer(buffer_file.name, local_rank, local_world_size)
        all_reduce, all_gather = (
            partial(collective, barrier=lambda: None)
            for collective in (reducer.all_reduce, reducer.all_gather)
        )

        def reduce_copy(values: torch.Tensor) -> torch.Tensor:
            """Incur a reduction's cost, but discard its result, which lacks the other ranks."""
            all_reduce(values.clone())
            return values

        communicator = Communicator(True, reduce_copy, local_rank, local_world_size, all_gather)
        rates = dict.fromkeys(("actor", "critic", "encoder", "recurrent"), 0.0)
        return _measure_cpu_seconds(
            lambda: trainer.learner.updater.run([batch], rates, 0, communicator)
        )

    # Muon's most expensive matrix goes to the first rank.
    times = [
        measure_rank(local_rank)
        for local_rank in range(0, local_world_size, math.ceil(local_world_size / 6))
    ]
    return times[0], float(np.mean(times))


def _measure_mean_probe_seconds(policy: StoredPolicy) -> float:
    without_field_s = _measure_cpu_seconds(lambda: probe_courses(policy, 1))
    start_time_s = time.process_time()
    probe_courses(policy, 0)
    with_field_s = time.process_time() - start_time_s
    return without_field_s + (with_field_s - without_field_s) / PROBES_PER_FIELD_PROBE


def _measure_computation(
    stage_spec: StageSpec, node_sizes: set[int], job_index: int
) -> tuple[dict[str, Any], MetricTotals, RolloutRequest]:
    """Return the costs, and a worker's typical metrics and request."""
    trainer = Trainer(stage_spec, LocalWorkerGroup, 1)
    learner = trainer.learner
    assert isinstance(trainer.worker_group, LocalWorkerGroup)
    [worker] = trainer.worker_group.workers
    curriculum_state = CurriculumState(0, np.array(list(trainer.curriculum.levels.values())), 1, 1)
    request = RolloutRequest(learner.updater.state_dict(), curriculum_state, returns_samples=True)
    chunks = []
    for _ in range(2 * _CHUNK_COUNT):
        start_time_s = time.process_time()
        batch, totals = worker.sample(request)
        chunks.append((time.process_time() - start_time_s, totals["steps"]))
    sampling_s, samples = np.transpose(chunks[_CHUNK_COUNT:])

    with (
        tempfile.TemporaryDirectory() as output_directory,
        (directory := StageDirectory(Path(output_directory), stage_spec.stage)).acquire_lock(),
    ):
        checkpoint_s = _measure_cpu_seconds(lambda: directory.save(trainer))
    [shard] = learner.build_shards([batch])
    replay_s = _measure_cpu_seconds(lambda: pickle.dumps(learner.build_shards([batch]), 5))
    weights = learner.loss_module.get_flat_weights()
    optimiser = learner.updater.optimiser.state_dict()
    costs = dict(
        samples=float(samples.mean()),
        steps=int((shard["minibatch"].max(axis=1) + 1).sum()),
        sampling_s=sampling_s.tolist(),
        learning_s={
            local_world_size: _measure_learning(trainer, shard, local_world_size)
            for local_world_size in sorted(node_sizes)
        },
        probe_s=_measure_mean_probe_seconds(trainer.get_stored_policy()),
        checkpoint_s=checkpoint_s,
        state_bytes=weights.nbytes + optimiser["momentum"].nbytes + optimiser["variance"].nbytes,
        gradient_bytes=weights.nbytes,
        sample_bytes=_count_bytes(batch),
        replay_s=replay_s if learner.has_replay else 0,
        replay_bytes=_count_bytes(batch) + _count_bytes(shard) if learner.has_replay else 0,
    )
    return costs, totals, request


def measure_costs(stage_spec: StageSpec, node_sizes: set[int]) -> Costs:
    """Measure every cost, with learning timed for each number of ranks in `node_sizes`."""
    # On every core at once, as on a full node, where they share caches and memory.
    with open_pool(None) as pool:
        measure = partial(_measure_computation, stage_spec, node_sizes)
        (_, (costs, totals, request)), *_ = list(
            pool.map_unordered(measure, range(pool.worker_count))
        )
    return Costs(**costs, **_measure_communication(totals, request))
