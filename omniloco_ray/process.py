"""Configure a process for single-core work, and read its memory limits."""

import ctypes
import math
import platform
from functools import cache
from pathlib import Path

import numpy as np
import psutil
import threadpoolctl
import torch

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_CGROUP_ROOT, _CGROUP_MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


@cache
def configure_single_core() -> None:
    """Use one thread: workers supply the parallelism, and threads change the rounding."""
    torch.set_num_threads(1)
    threadpoolctl.threadpool_limits(1, "blas")
    # OpenBLAS prefetches beyond the used part of its buffer. Until a large product has mapped those
    # pages, each prefetch walks the page table, and small products run at a quarter of the speed.
    np.matmul(*np.ones((2, 512, 512), np.float32))
    # glibc returns large blocks to the system, and every iteration would fault them in again.
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        mallopt(_M_TRIM_THRESHOLD, 512 * 2**20)


def get_memory_limit_bytes() -> float:
    """Return the smallest of the machine's memory and the enclosing cgroups' (v1 or v2) limits."""
    limits = [psutil.virtual_memory().total]
    for line in _CGROUP_MEMBERSHIP.read_text().splitlines() if _CGROUP_MEMBERSHIP.exists() else ():
        _, controllers, group_name = line.split(":", 2)
        if controllers not in ("", "memory"):
            continue
        file_name = "memory.limit_in_bytes" if controllers else "memory.max"
        # Slurm limits an ancestor, and a container sees its own cgroup at the root.
        group = Path(group_name.lstrip("/"))
        for ancestor in (group, *group.parents):
            path = _CGROUP_ROOT / controllers / ancestor / file_name
            if path.exists() and (text := path.read_text().strip()) != "max":
                limits.append(int(text))
    return min(limits)


def get_ulimit_bytes() -> float:
    """Return the resident memory that `ulimit -v` and `ulimit -d` allow one process on Linux."""
    if platform.system() != "Linux":
        return math.inf
    process = psutil.Process()
    usage = process.memory_info()
    # Mapped libraries count towards the address space without being resident.
    overheads = {psutil.RLIMIT_AS: usage.vms - usage.rss, psutil.RLIMIT_DATA: 0}
    limits = [(process.rlimit(resource)[0], overhead) for resource, overhead in overheads.items()]
    return min(
        (limit - overhead for limit, overhead in limits if limit != psutil.RLIM_INFINITY),
        default=math.inf,
    )
