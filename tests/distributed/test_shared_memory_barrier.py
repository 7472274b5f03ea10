"""The barrier among a node's ranks, with threads as ranks."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest

from omniloco_ray.distributed.shared_memory_barrier import SharedMemoryBarrier
from omniloco_ray.learn.communicator import CollectiveError

LONG_TIMEOUT_S = 1000


@pytest.fixture
def path(tmp_path):
    (tmp_path / "barrier").touch()
    return str(tmp_path / "barrier")


def test_no_rank_passes_before_every_rank_has_arrived(path):
    barriers = [SharedMemoryBarrier(path, rank, 3) for rank in range(3)]
    rounds = []

    def run_rank(barrier):
        for index in range(50):
            rounds.append(index)
            barrier.wait(LONG_TIMEOUT_S)

    with ThreadPoolExecutor(3) as executor:
        list(executor.map(run_rank, barriers))
    assert rounds == sorted([*range(50)] * 3)


def test_a_rank_that_never_joins_times_out(path):
    with pytest.raises(CollectiveError, match="did not reach barrier 1"):
        SharedMemoryBarrier(path, 0, 2).wait(0.05)


def test_a_closed_rank_ends_the_wait_before_the_timeout(path):
    SharedMemoryBarrier(path, 1, 2).close()
    with pytest.raises(CollectiveError):
        SharedMemoryBarrier(path, 0, 2).wait(LONG_TIMEOUT_S)


def test_a_dead_rank_ends_the_wait_before_the_timeout(path):
    (process := subprocess.Popen([sys.executable, "-S", "-c", ""])).wait()
    with mock.patch("os.getpid", return_value=process.pid):
        SharedMemoryBarrier(path, 1, 2)
    with pytest.raises(CollectiveError, match=f"process {process.pid} "):
        SharedMemoryBarrier(path, 0, 2).wait(LONG_TIMEOUT_S)
