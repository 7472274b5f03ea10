"""Join the cluster at `RAY_ADDRESS`, or start a private one on loopback.

Ray is imported inside functions, because it reads its network settings on import.
"""

import logging
import os
import secrets
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from tempfile import TemporaryDirectory

from omniloco_robot.common.schema import UserError

# Shared by all of this process's clusters, since Ray reads it only once.
_AUTH_TOKEN = secrets.token_hex(32)


def confine_to_loopback() -> None:
    """Set the variables that stop Ray contacting public addresses. Call before importing Ray."""
    os.environ.update(
        # Disables discovery of this machine's external address, and binds every port to loopback.
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
        RAY_USAGE_STATS_ENABLED="0",
        # Ray may post one report even with statistics disabled.
        RAY_USAGE_STATS_REPORT_URL="http://127.0.0.1:9/",
        # Excludes this machine's other users, without a token file in the home directory.
        RAY_AUTH_TOKEN=_AUTH_TOKEN,
    )


def count_usable_cpus() -> int:
    """Return the CPU count within a container's quota and this process's affinity mask."""
    from omniloco_ray.distributed.ray_internals import detect_cpu_count

    # Ray's count ignores the mask, which taskset and Slurm set.
    cpu_count = max(int(detect_cpu_count()), 1)
    return min(cpu_count, len(os.sched_getaffinity(0))) if sys.platform == "linux" else cpu_count


def _join_cluster(stack: ExitStack) -> int:
    """Connect until `stack` closes; return the number of free CPUs."""
    import ray

    try:
        ray.init(logging_level=logging.WARNING)
    except ConnectionError as error:
        raise UserError(
            f"No Ray cluster responds at RAY_ADDRESS={os.environ['RAY_ADDRESS']}. "
            "Unset it to run on this machine."
        ) from error
    stack.callback(ray.shutdown)
    return int(ray.available_resources().get("CPU", 0))


def _start_private_cluster(stack: ExitStack, worker_count: int | None, min_workers: int) -> int:
    """Run a cluster until `stack` closes; return its number of CPUs."""
    confine_to_loopback()
    import ray

    from omniloco_ray.distributed import ray_internals

    if not ray_internals.is_confined_to_loopback():
        raise UserError(
            "Ray was imported before omniloco could confine it to this machine. "
            "Import it later, or set RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0 first."
        )
    # Directly under /tmp, because Ray's sockets go there and their paths must be short.
    parent = "/tmp" if os.name == "posix" else None
    temporary_directory = stack.enter_context(
        TemporaryDirectory(prefix="omniloco-", dir=parent, ignore_cleanup_errors=True)
    )
    stack.callback(ray.shutdown)
    num_cpus = worker_count or max(count_usable_cpus(), min_workers)
    ray_internals.init_local_cluster(num_cpus, temporary_directory)
    # A new cluster may not have reported its available resources yet.
    return int(ray.cluster_resources().get("CPU", 0))


@contextmanager
def open_ray_cluster(worker_count: int | None, min_workers: int = 1) -> Iterator[int]:
    """Yield `worker_count`, or if it is None the free CPUs, at least `min_workers`."""
    with ExitStack() as stack:
        # `ray job submit` sets this variable.
        if os.environ.get("RAY_ADDRESS", "local") not in ("", "local"):
            free_cpus = _join_cluster(stack)
        else:
            free_cpus = _start_private_cluster(stack, worker_count, min_workers)
        if (required_cpus := worker_count or min_workers) > free_cpus:
            raise UserError(
                f"The cluster has {free_cpus} free CPUs, too few for {required_cpus} workers. "
                "Lower --workers, or add nodes."
            )
        yield worker_count or free_cpus
