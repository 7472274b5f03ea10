"""Connect workers as the ranks of a `torch.distributed` process group.

A node's ranks reduce through shared memory, and only local rank 0 communicates with other nodes.
The ring therefore takes one step for each node instead of one for each core.
"""

import tempfile
import time
import uuid
from contextlib import ExitStack
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import ray
from torch import Tensor, distributed

from omniloco_ray.distributed.ray_internals import get_cluster_value, put_cluster_value
from omniloco_ray.distributed.shared_memory_barrier import SharedMemoryBarrier
from omniloco_ray.distributed.shared_memory_reducer import SharedMemoryReducer
from omniloco_ray.learn.communicator import CollectiveError, Communicator

_RENDEZVOUS_TIMEOUT_S = 20.0
_POLL_INTERVAL_S = 0.02


class RankAssignment(NamedTuple):
    """A worker's position in a process group."""

    group_name: str
    """Unique to each rendezvous."""
    node_rank: int
    node_count: int
    local_rank: int
    local_world_size: int
    timeout_s: float = _RENDEZVOUS_TIMEOUT_S
    """For each collective operation."""


def assign_ranks(node_ids: dict[int, str]) -> dict[int, RankAssignment]:
    """Return each worker's rank in a new group, given its node. The first worker is the root."""
    group_name = uuid.uuid4().hex
    workers_by_node: dict[str, list[int]] = {}
    for worker_id, node_id in node_ids.items():
        workers_by_node.setdefault(node_id, []).append(worker_id)
    node_count = len(workers_by_node)
    return {
        worker_id: RankAssignment(group_name, node_rank, node_count, local_rank, len(worker_ids))
        for node_rank, worker_ids in enumerate(workers_by_node.values())
        for local_rank, worker_id in enumerate(worker_ids)
    }


class _RayStore(distributed.Store):
    """Exchanges addresses through Ray, so that no unauthenticated store listens on the network."""

    def __init__(self, namespace: str) -> None:
        super().__init__()
        self._namespace = namespace

    def set(self, key: str, value: str) -> None:
        put_cluster_value(self._namespace, key, value)

    def get(self, key: str) -> bytes:
        deadline_s = time.monotonic() + _RENDEZVOUS_TIMEOUT_S
        while (value := get_cluster_value(self._namespace, key)) is None:
            if time.monotonic() > deadline_s:
                raise CollectiveError(f"No rank set {key!r} within {_RENDEZVOUS_TIMEOUT_S} s.")
            time.sleep(_POLL_INTERVAL_S)
        return value

    def wait(self, keys: list[str], timeout: timedelta | None = None) -> None:
        for key in keys:
            self.get(key)


def _create_process_group(store: _RayStore, rank: int, world_size: int) -> Any:
    gloo: Any = distributed.ProcessGroupGloo
    options = gloo._Options()
    # Ray's address for this node, which is loopback on a private cluster.
    options._devices = [gloo.create_device(hostname=ray.util.get_node_ip_address())]
    options._timeout = timedelta(seconds=_RENDEZVOUS_TIMEOUT_S)
    options._threads = 1
    try:
        return gloo(store, rank, world_size, options)
    except RuntimeError as error:
        raise CollectiveError from error


class GlooGroup:
    """One rank's connections. Construction blocks until every rank has joined."""

    def __init__(self, assignment: RankAssignment) -> None:
        self.name, node_rank, node_count, local_rank, local_world_size, self._timeout_s = assignment
        # An attribute, because gloo does not keep the Python object alive.
        self._cross_node_store = _RayStore(self.name)
        self._cross_node_group = None
        if node_count > 1 and local_rank == 0:
            self._cross_node_group = _create_process_group(
                self._cross_node_store, node_rank, node_count
            )
        local_store = _RayStore(f"{self.name}-{node_rank}")
        with ExitStack() as stack:
            if local_rank == 0:
                directory = stack.enter_context(tempfile.TemporaryDirectory(prefix="omniloco-"))
                Path(directory, "barrier").touch()
            else:
                directory = local_store.get("directory").decode()
            position = local_rank, local_world_size
            try:
                self._barrier = SharedMemoryBarrier(f"{directory}/barrier", *position)
                self._reducer = SharedMemoryReducer(f"{directory}/buffer", *position)
            except FileNotFoundError as error:
                raise CollectiveError(f"Local rank 0 has deleted {directory}.") from error
            if local_rank == 0:
                # Its mappings set the files' sizes, which must precede the other ranks' mappings.
                local_store.set("directory", directory)
            self._barrier.wait(_RENDEZVOUS_TIMEOUT_S)

    def _wait_for_local_ranks(self) -> None:
        self._barrier.wait(self._timeout_s)

    def _reduce_across_nodes(self, total: Tensor) -> None:
        if self._cross_node_group:
            options = distributed.AllreduceOptions()
            options.timeout = timedelta(seconds=self._timeout_s)
            try:
                self._cross_node_group.allreduce([total], options).wait()
            except RuntimeError as error:
                raise CollectiveError from error
        self._wait_for_local_ranks()

    def make_communicator(self, assignment: RankAssignment) -> Communicator:
        """Return this rank's collectives, which time out after `assignment.timeout_s`."""
        self._timeout_s = assignment.timeout_s
        all_reduce = partial(self._reducer.all_reduce, barrier=self._wait_for_local_ranks)
        if assignment.node_count > 1:
            all_reduce = partial(all_reduce, reduce_across_nodes=self._reduce_across_nodes)
        all_gather = partial(self._reducer.all_gather, barrier=self._wait_for_local_ranks)
        is_root = assignment.node_rank == assignment.local_rank == 0
        return Communicator(
            is_root, all_reduce, assignment.local_rank, assignment.local_world_size, all_gather
        )

    def close(self) -> None:
        """Close the connections, so that the other ranks stop waiting."""
        self._barrier.close()
        del self._cross_node_group
