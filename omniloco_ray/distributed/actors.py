"""Training workers as Ray actors."""

import contextlib
import logging
import os
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import psutil
import ray

from omniloco_ray.distributed.actor_manager import ActorManager
from omniloco_ray.distributed.gloo import GlooGroup, RankAssignment, assign_ranks
from omniloco_ray.learn.communicator import CollectiveError
from omniloco_ray.learn.worker_group import Requests, WorkerFactory
from omniloco_robot.common.schema import UserError

_logger = logging.getLogger(__name__)
_RECOVERY_TIMEOUT_S = 300.0
_MAX_FAILED_UPDATES = 5


class ProcessId(NamedTuple):
    """Identifies a process within the cluster."""

    node_id: str
    pid: int


class Reply(NamedTuple):
    """A worker method's result, and the process that computed it."""

    result: Any
    process_id: ProcessId
    cpu_s: float
    """The process's cumulative CPU time."""


# Task events serve only Ray's dashboard, and are costly at hundreds of calls a second.
@ray.remote(num_cpus=1, max_restarts=-1, enable_task_events=False)
class WorkerActor:
    """Hosts one worker and its process group."""

    def __init__(self) -> None:
        self._worker: object = None
        self._group: GlooGroup | None = None
        self._process_id = ProcessId(ray.get_runtime_context().get_node_id(), os.getpid())

    def apply(self, func: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Return `func(self, ...)`. RLlib's actor manager requires this signature."""
        return func(self, *args, **kwargs)

    def build_worker(self, factory: WorkerFactory, worker_id: int) -> None:
        """Build the worker unless it exists."""
        self._worker = self._worker or factory(worker_id)

    def call_worker(
        self, method: str, assignment: RankAssignment | None = None, **kwargs: Any
    ) -> Reply | None:
        """Call `method`. Return None after a restart, so that no one waits for the rebuild."""
        if not self._worker:
            return None
        function = partial(getattr(self._worker, method), **kwargs)
        result = self._call_as_rank(assignment, function) if assignment else function()
        return Reply(result, self._process_id, time.process_time())

    def _call_as_rank(self, assignment: RankAssignment, function: Callable[..., Any]) -> Any:
        """Return None if a collective fails. The group is reused only after a success."""
        group, self._group = self._group, None
        try:
            if not group or group.name != assignment.group_name:
                group = GlooGroup(assignment)
            result = function(communicator=group.make_communicator(assignment))
            self._group = group
            return result
        except CollectiveError:
            return None
        finally:
            if group and not self._group:
                group.close()


class RayWorkerGroup:
    """A fault-tolerant `WorkerGroup` of Ray actors."""

    supports_collectives = True

    def __init__(self, factory: WorkerFactory, size: int, straggler_s: float) -> None:
        self.size = size
        self.actors = [WorkerActor.remote() for _ in range(size)]  # type: ignore[attr-defined]
        # A private cluster's system processes are this process's descendants.
        self._system_cpu_s = dict.fromkeys(psutil.Process().children(recursive=True), 0.0)
        self._worker_cpu_s: dict[ProcessId, float] = {}
        self._initial_cpu_s = self._sum_cpu_seconds()
        self._actor_manager = ActorManager(self.actors, ray.put(factory), straggler_s)
        self._process_ids: dict[int, ProcessId] = {}
        self._group_members: dict[int, ProcessId] = {}
        self._assignments: dict[int, RankAssignment] = {}
        self._failed_update_count = 0

    def put_object(self, value: Any) -> Any:
        """Put `value` in the object store, so that it is sent to each node once."""
        return ray.put(value)

    def call(self, method: str, requests: Requests) -> dict[int, Any]:
        """Return the healthy workers' results. `sample` is retried until there is at least one."""
        if method != "sample":
            return self._call_workers(method, requests)
        deadline_s = time.monotonic() + _RECOVERY_TIMEOUT_S
        self._actor_manager.restore_actors()
        while not (results := self._call_workers(method, requests)):
            if time.monotonic() > deadline_s:
                raise UserError(
                    f"No worker has responded for {_RECOVERY_TIMEOUT_S:.0f} s. Check the cluster "
                    "and its memory, then add --resume."
                )
            self._actor_manager.restore_actors(timeout_s=1)
            time.sleep(0.1)
        return results

    def call_collective(self, method: str, requests: Requests) -> Any:
        """Call the workers as ranks. Return the root's result, or None if any rank failed."""
        members = {worker_id: self._process_ids[worker_id] for worker_id in sorted(requests)}
        if members != self._group_members:
            self._group_members = members
            self._assignments = assign_ranks(
                {worker_id: process.node_id for worker_id, process in members.items()}
            )
        # Collectives time out before the call does, so that only the hung rank is restarted.
        timeout_s = self._actor_manager.get_timeout_s(method) / 2
        rank_requests = {
            worker_id: requests[worker_id] | {"assignment": rank._replace(timeout_s=timeout_s)}
            for worker_id, rank in self._assignments.items()
        }
        results = self._call_workers(method, rank_requests)
        if all(results.get(worker_id) is not None for worker_id in members):
            self._failed_update_count = 0
            return results[min(members)]
        _logger.warning("A learner rank failed, so this iteration's update is discarded.")
        self._group_members = {}
        self._failed_update_count += 1
        if self._failed_update_count == _MAX_FAILED_UPDATES:
            raise UserError(
                f"{_MAX_FAILED_UPDATES} consecutive updates failed. Check the nodes' memory, and "
                "that no firewall blocks traffic between them, then add --resume."
            )
        return None

    def _call_workers(self, method: str, requests: Requests) -> dict[int, Any]:
        replies: dict[int, Reply] = self._actor_manager.call_actors(method, requests)
        for worker_id, reply in replies.items():
            self._process_ids[worker_id] = reply.process_id
            self._worker_cpu_s[reply.process_id] = reply.cpu_s
        return {worker_id: reply.result for worker_id, reply in replies.items()}

    def _sum_cpu_seconds(self) -> float:
        worker_pids = {process_id.pid for process_id in self._worker_cpu_s}
        for process in list(self._system_cpu_s):
            if process.pid in worker_pids:
                del self._system_cpu_s[process]
                continue
            with contextlib.suppress(psutil.Error):
                self._system_cpu_s[process] = sum(process.cpu_times()[:2])
        return sum(self._worker_cpu_s.values()) + sum(self._system_cpu_s.values())

    def get_core_seconds(self) -> float:
        """Return the CPU time of the workers and of a private cluster's system processes."""
        return self._sum_cpu_seconds() - self._initial_cpu_s

    def close(self) -> None:
        """Kill the actors, which frees their CPUs."""
        for actor in self.actors:
            ray.kill(actor)
