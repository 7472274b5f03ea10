"""Workers, the interface of a group of them, and its in-process implementation."""

import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

from omniloco_ray.learn.communicator import CollectiveError, Communicator
from omniloco_ray.learn.gradient_update import GradientUpdater
from omniloco_ray.learn.loss_module import Batch, LossModule, MetricTotals
from omniloco_ray.learn.rollout import CurriculumState, RolloutCollector
from omniloco_ray.storage.files import StateDict


class RolloutRequest(NamedTuple):
    """The data that is broadcast once in each iteration."""

    state: StateDict
    curriculum_state: CurriculumState
    returns_samples: bool
    """Whether to return the samples to the learner."""


class Worker:
    """Collects rollouts and is one rank of the update. Each request carries the current weights."""

    def __init__(self, loss_module: LossModule, collector: RolloutCollector) -> None:
        self.loss_module = loss_module
        self.collector = collector
        self._updater = GradientUpdater(loss_module, collector.settings.learner)
        self._batch: Batch = {}

    def sample(self, request: RolloutRequest) -> tuple[Batch, MetricTotals]:
        """Load the request's state, and collect one chunk from each environment."""
        self._updater.load_state_dict(request.state)
        start_time_s = time.thread_time()
        self._batch, totals = self.collector.collect(request.curriculum_state)
        totals["cpu_us/sampling"] = 1e6 * (time.thread_time() - start_time_s)
        return self._batch if request.returns_samples else {}, totals

    def learn(
        self,
        shard: Batch,
        learning_rates: Mapping[str, float],
        samples: int,
        communicator: Communicator,
    ) -> StateDict:
        """Update from `shard`, or from the last rollout if it is empty. Only rank 0 reports."""
        if not self._batch:
            raise CollectiveError
        history, cpu_s = self._updater.run(
            [shard or self._batch], learning_rates, samples, communicator
        )
        if not communicator.is_first_rank:
            return {}
        return {"state": self._updater.state_dict(), "history": history, "cpu_s": cpu_s}

    def state_dict(self) -> StateDict:
        """Return the rollout collector's state."""
        return self.collector.state_dict()

    def load_state_dict(self, state: StateDict) -> None:
        """Restore what `state_dict` returned."""
        self.collector.load_state_dict(state)


WorkerFactory = Callable[[int], Worker]
"""Builds the worker with a given ID."""
Requests = dict[int, dict[str, Any]]
"""Keyword arguments for each worker that is to be called."""


class WorkerGroup(Protocol):
    """A fixed number of workers, addressed by ID."""

    size: int
    supports_collectives: bool

    def put_object(self, value: Any) -> Any:
        """Return a reference to pass as an argument, so that several calls send `value` once."""

    def call(self, method: str, requests: Requests) -> dict[int, Any]:
        """Call a `Worker` method. Workers that fail or time out are absent from the result."""

    def call_collective(self, method: str, requests: Requests) -> Any:
        """Also pass a `Communicator`. Return rank 0's result, or None if a rank was lost."""

    def get_core_seconds(self) -> float:
        """Return the CPU time so far of every process but this one."""

    def close(self) -> None:
        """Release the workers."""


class LocalWorkerGroup:
    """A `WorkerGroup` that runs its workers one after another in this process."""

    supports_collectives = False

    def __init__(self, factory: WorkerFactory, size: int, straggler_s: float = 0) -> None:
        self.size = size
        self.workers = [factory(worker_id) for worker_id in range(size)]

    def put_object(self, value: Any) -> Any:
        """Return `value` itself."""
        return value

    def call(self, method: str, requests: Requests) -> dict[int, Any]:
        """Call a `Worker` method on each requested worker."""
        return {
            worker_id: getattr(self.workers[worker_id], method)(**kwargs)
            for worker_id, kwargs in requests.items()
        }

    def call_collective(self, method: str, requests: Requests) -> Any:
        """Raise: collectives need concurrent workers."""
        raise TypeError("workers in one process cannot wait for each other")

    def get_core_seconds(self) -> float:
        """Return 0, since there are no other processes."""
        return 0.0

    def close(self) -> None:
        """Release the workers."""
        self.workers.clear()
