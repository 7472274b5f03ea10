"""A barrier for one node's ranks, which spares them the socket wake-ups of gloo's."""

import os
import time
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import psutil
from numba import types
from numba.extending import intrinsic

from omniloco_ray.learn.communicator import CollectiveError
from omniloco_ray.sim.kernels.compiler import KernelCompiler

# Ranks arrive within about this time of each other, and waking an idle core can take as long.
_SPIN_S = 2e-3
_SLEEP_S = 1e-4
_HEALTH_CHECK_INTERVAL_S = 0.1
# Each rank writes a cache line of its own.
_RANK_STATE = np.dtype(
    {"names": ["arrivals", "pid", "is_closed"], "formats": [np.int64] * 3, "itemsize": 128}
)


@intrinsic
def _emit_fence(typing: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.fence("seq_cst")
        return context.get_dummy_value()

    return types.none(), emit


def _order_memory() -> None:
    """Keep reads and writes on their side of this call, which ARM processors would not."""
    _emit_fence()


@cache
def _compile_fence() -> Callable[[], None]:
    return KernelCompiler({}).compile_entry_point(_order_memory)


class SharedMemoryBarrier:
    """One rank's view of the barrier."""

    def __init__(self, path: str, local_rank: int, local_world_size: int) -> None:
        """Map the existing file `path`, which may be deleted once every rank has mapped it."""
        self._states = np.asarray(np.memmap(path, _RANK_STATE, "r+", shape=local_world_size))
        self._states["pid"][local_rank] = os.getpid()
        self._arrivals = self._states["arrivals"]
        self._local_rank = local_rank
        self._order_memory = _compile_fence()

    def wait(self, timeout_s: float) -> None:
        """Return when every rank has called this as often. Raise if one is lost, or too late."""
        self._order_memory()
        self._arrivals[self._local_rank] += 1
        count = self._arrivals[self._local_rank]
        start_time_s = last_check_s = time.monotonic()
        while self._arrivals.min() < count:
            now_s = time.monotonic()
            if now_s < start_time_s + _SPIN_S:
                os.sched_yield()
                continue
            time.sleep(_SLEEP_S)
            if now_s > last_check_s + _HEALTH_CHECK_INTERVAL_S:
                last_check_s = now_s
                self._check_late_ranks(count, now_s - start_time_s > timeout_s)
        self._order_memory()

    def _check_late_ranks(self, count: int, has_timed_out: bool) -> None:
        # A rank that has not mapped the file yet has the process ID 0.
        for _, pid, is_closed in self._states[self._arrivals < count].tolist():
            if has_timed_out or is_closed or (pid and not psutil.pid_exists(pid)):
                raise CollectiveError(f"The rank in process {pid} did not reach barrier {count}.")

    def close(self) -> None:
        """Make the other ranks stop waiting for this one."""
        self._states["is_closed"][self._local_rank] = 1
