"""Track actor health: exclude dead, hung and slow actors until they respond again."""

import logging
import math
import time
from collections.abc import Sequence
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from omniloco_ray.distributed.straggler_budget import StragglerBudget
from omniloco_robot.common.schema import UserError

_logger = logging.getLogger(__name__)
# A method's first call may compile every kernel.
_FIRST_TIMEOUT_S = 1800.0
# Later calls time out after this multiple of the method's longest response time.
_TIMEOUT_FACTOR = 10
_MIN_TIMEOUT_S = 20.0
_STARTUP_TIMEOUT_S = 300.0
_POLL_INTERVAL_S = 0.05
_CALL_TAG = "call"
_PROBE_TAG = "probe"


def reraise_task_error(error: object) -> None:
    """Raise `error` if the task's own code raised it, since a retry would fail too.

    A `UserError` is unwrapped, so that it is reported without a traceback.
    """
    if isinstance(error, RayTaskError):
        raise error.cause if isinstance(error.cause, UserError) else error


class ActorManager:
    """Calls `WorkerActor`s with timeouts, and restores the unhealthy ones."""

    def __init__(self, actors: Sequence[Any], factory: Any, straggler_s: float) -> None:
        """Build each actor's worker with `factory`, a `WorkerFactory` or a reference to one."""
        self._actors = actors
        self._factory = factory
        builds = [actor.build_worker.remote(factory, index) for index, actor in enumerate(actors)]
        # RLlib takes seconds to import, during which the actors start.
        from ray.rllib.utils.actor_manager import FaultTolerantActorManager

        # It would log a worker's traceback, which is raised here anyway.
        logging.getLogger("ray.rllib.utils.actor_manager").setLevel(logging.CRITICAL)
        self._manager = FaultTolerantActorManager(
            list(actors), max_remote_requests_in_flight_per_actor=1
        )
        self._straggler_budget = StragglerBudget(straggler_s)
        self._max_response_s: dict[str, float] = {}
        self._cooldown_ends_s: dict[int, float] = {}
        """Has an entry for each unhealthy actor."""
        self._restart_deadlines_s: dict[int, float] = {}
        """When to restart an actor that timed out and has not responded since."""
        self._newly_restored: set[int] = set()
        """These may be on a node that has not compiled the kernels yet."""
        finished, pending = ray.wait(builds, num_returns=len(builds), timeout=_STARTUP_TIMEOUT_S)
        for build in finished:
            try:
                ray.get(build)
            except RayError as error:
                reraise_task_error(error)
        for worker_id in map(builds.index, pending):
            _logger.warning("Worker %d has not started. Training begins without it.", worker_id)
            self._mark_unhealthy(worker_id, cooldown_s=0)

    def get_timeout_s(self, method: str) -> float:
        """Return the time after which a call to `method` counts as hung."""
        if max_response_s := self._max_response_s.get(method):
            return max(_MIN_TIMEOUT_S, _TIMEOUT_FACTOR * max_response_s)
        return _FIRST_TIMEOUT_S

    def call_actors(self, method: str, requests: dict[int, dict[str, Any]]) -> dict[int, Any]:
        """Return the results of the healthy actors that respond before their timeout."""
        worker_ids = sorted(filter(self._manager.is_actor_healthy, requests))
        if not worker_ids:
            return {}
        pending = set(worker_ids)
        start_time_s = time.monotonic()
        timeout_s = self.get_timeout_s(method)
        median_s = math.inf
        is_first_call = method not in self._max_response_s
        self._manager.foreach_actor_async(
            ["call_worker"] * len(worker_ids),
            _CALL_TAG,
            kwargs=[{"method": method} | requests[worker_id] for worker_id in worker_ids],
            remote_actor_ids=worker_ids,
        )
        results: dict[int, Any] = {}
        response_times_s: dict[int, float] = {}
        while pending:
            replies = self._manager.fetch_ready_async_reqs(
                tags=_CALL_TAG, timeout_seconds=_POLL_INTERVAL_S
            )
            elapsed_s = time.monotonic() - start_time_s
            for reply in replies:
                pending.remove(worker_id := reply.actor_id)
                reraise_task_error(reply.get())
                if reply.ok and reply.get():
                    results[worker_id] = reply.get()
                    response_times_s[worker_id] = elapsed_s
                else:
                    _logger.warning(
                        "Worker %d died. Training continues while it restarts.", worker_id
                    )
                    self._mark_unhealthy(worker_id, cooldown_s=0)
            # Start-up times vary between workers, so a method's first call waits for all of them.
            if not is_first_call and results and len(results) >= len(pending):
                median_s = min(median_s, elapsed_s)
            for worker_id in sorted(pending):
                straggler_timeout_s = self._straggler_budget.get_timeout_s(worker_id, median_s)
                if elapsed_s > min(timeout_s, straggler_timeout_s):
                    pending.remove(worker_id)
                    self._exclude_straggler(worker_id, start_time_s, timeout_s)
        self._newly_restored -= results.keys()
        for worker_id, response_s in response_times_s.items():
            self._straggler_budget.record_response(worker_id, response_s, median_s)
        if len(results) == len(worker_ids) or (results and is_first_call):
            previous_s = self._max_response_s.get(method, 0)
            self._max_response_s[method] = max(previous_s, *response_times_s.values())
        return results

    def _exclude_straggler(self, worker_id: int, start_time_s: float, timeout_s: float) -> None:
        _logger.warning("Worker %d is slow or hung. Training continues without it.", worker_id)
        self._mark_unhealthy(worker_id, self._straggler_budget.cooldown_s)
        if worker_id in self._newly_restored:
            timeout_s = _FIRST_TIMEOUT_S
        self._restart_deadlines_s[worker_id] = start_time_s + timeout_s

    def _mark_unhealthy(self, worker_id: int, cooldown_s: float) -> None:
        self._manager.set_actor_state(worker_id, healthy=False)
        self._cooldown_ends_s[worker_id] = time.monotonic() + cooldown_s
        self._probe_actors([worker_id])

    def _probe_actors(self, worker_ids: list[int]) -> None:
        """Request a rebuild. Calls run in order, so a reply also means a late call has finished."""
        self._manager.foreach_actor_async(
            ["build_worker"] * len(worker_ids),
            _PROBE_TAG,
            kwargs=[{"factory": self._factory, "worker_id": worker_id} for worker_id in worker_ids],
            healthy_only=False,
            remote_actor_ids=worker_ids,
        )

    def restore_actors(self, timeout_s: float = 0) -> None:
        """Mark healthy the actors that respond after their cooldown, and restart hung ones."""
        if not self._cooldown_ends_s:
            return
        now_s = time.monotonic()
        all_unhealthy = not self._manager.num_healthy_actors()
        eligible = [
            worker_id
            for worker_id, end_s in self._cooldown_ends_s.items()
            if all_unhealthy or now_s > end_s
        ]
        if eligible:
            self._probe_actors(eligible)
        replies = self._manager.fetch_ready_async_reqs(tags=_PROBE_TAG, timeout_seconds=timeout_s)
        for reply in replies:
            reraise_task_error(reply.get())
            self._restart_deadlines_s.pop(worker_id := reply.actor_id, None)
            if reply.ok and worker_id in eligible:
                _logger.warning("Worker %d is restored.", worker_id)
                del self._cooldown_ends_s[worker_id]
                self._straggler_budget.reset_budget(worker_id)
                self._newly_restored.add(worker_id)
                self._manager.set_actor_state(worker_id, healthy=True)
        for worker_id, deadline_s in list(self._restart_deadlines_s.items()):
            if now_s > deadline_s:
                del self._restart_deadlines_s[worker_id]
                ray.kill(self._actors[worker_id], no_restart=False)
