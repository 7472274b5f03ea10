"""Run work on Ray or, with zero workers, in this process without importing Ray."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from omniloco_ray.distributed.cluster import open_ray_cluster
from omniloco_ray.learn.worker_group import LocalWorkerGroup, WorkerFactory, WorkerGroup

Job = TypeVar("Job")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Pool:
    """A number of single-core workers, for training or for independent jobs."""

    worker_count: int
    on_ray: bool

    def make_worker_group(
        self, factory: WorkerFactory, size: int, straggler_s: float
    ) -> WorkerGroup:
        """Return `size` training workers, built by `factory`."""
        if not self.on_ray:
            return LocalWorkerGroup(factory, size, straggler_s)
        from omniloco_ray.distributed.actors import RayWorkerGroup

        return RayWorkerGroup(factory, size, straggler_s)

    def map_unordered(
        self, function: Callable[[Job], Result], jobs: Iterable[Job]
    ) -> Iterator[tuple[int, Result]]:
        """Yield each job's index and result as it finishes, `worker_count` jobs at a time.

        Ray retries a job whose process dies three times, then raises `WorkerCrashedError`.
        """
        if not self.on_ray:
            yield from enumerate(map(function, jobs))
            return
        import ray

        from omniloco_ray.distributed.actor_manager import reraise_task_error

        def run_job(indexed_job: tuple[int, Job]) -> tuple[int, Result]:
            index, job = indexed_job
            return index, function(job)

        task: Any = ray.remote(num_cpus=1)(run_job)
        try:
            yield from ray.util.map_unordered(
                task, enumerate(jobs), backpressure_size=self.worker_count, chunk_size=1
            )
        except ray.exceptions.RayTaskError as error:
            reraise_task_error(error)


@contextmanager
def open_pool(workers: int | None) -> Iterator[Pool]:
    """Yield a pool of `workers`: 0 runs in this process, and None uses every free CPU."""
    if workers == 0:
        yield Pool(1, on_ray=False)
    else:
        with open_ray_cluster(workers) as worker_count:
            yield Pool(worker_count, on_ray=True)
