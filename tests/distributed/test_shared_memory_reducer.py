"""Shared-memory collectives, with threads as ranks."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from omniloco_ray.distributed.shared_memory_reducer import SharedMemoryReducer


@pytest.mark.parametrize("length", [2, 1001, 1_200_000])
def test_every_rank_gets_the_sum_and_the_gathered_shards(tmp_path, length):
    # (ranks, repetitions, length)
    vectors = np.random.default_rng(length).integers(-99, 99, (3, 4, length)).astype(np.float32)
    reducers = [SharedMemoryReducer(str(tmp_path / "buffer"), rank, 3) for rank in range(3)]
    barrier = threading.Barrier(3)

    def run_rank(rank):
        shard = slice(length * rank // 3, length * (rank + 1) // 3)
        return [
            (
                reducers[rank].all_reduce(torch.tensor(vector), barrier.wait).numpy(),
                reducers[rank].all_gather(torch.tensor(vector), [shard], barrier.wait).numpy(),
            )
            for vector in vectors[rank]
        ]

    owners = np.searchsorted([length // 3, 2 * length // 3], np.arange(length), side="right")
    expected = np.stack([vectors.sum(axis=0), np.choose(owners, vectors)], 1)
    with ThreadPoolExecutor(3) as executor:
        for results in executor.map(run_rank, range(3)):
            np.testing.assert_array_equal(results, expected)
