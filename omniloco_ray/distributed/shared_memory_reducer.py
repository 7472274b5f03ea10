"""Collectives over one node's ranks in shared memory, which is faster than loopback TCP."""

from collections.abc import Callable

import torch
from torch import Tensor

# Longer vectors are processed in chunks, so the buffer's size is independent of the network's.
_CHUNK_SIZE = 2**19


class SharedMemoryReducer:
    """One rank's view of the buffer. Both collectives overwrite their float32 `values`."""

    def __init__(self, path: str, local_rank: int, local_world_size: int) -> None:
        """Map the file `path`, which may be deleted once every rank has mapped it."""
        self._local_rank = local_rank
        self._local_world_size = local_world_size
        sizes = [local_world_size * _CHUNK_SIZE, _CHUNK_SIZE, 2 * _CHUNK_SIZE]
        buffer = torch.from_file(path, shared=True, size=sum(sizes), dtype=torch.float32)
        inputs, self._gathered, total = buffer.split(sizes)
        self._inputs = inputs.view(local_world_size, _CHUNK_SIZE)
        # In float64 the summation order almost never changes the rounded float32, so a resumed run
        # does not depend on how its workers are assigned to nodes.
        self._total = total.view(torch.float64)

    def all_reduce(
        self,
        values: Tensor,
        barrier: Callable[[], object],
        reduce_across_nodes: Callable[[Tensor], object] = lambda total: None,
    ) -> Tensor:
        """Sum over the ranks. `reduce_across_nodes` may add to the node's total in place."""
        rank, world_size = self._local_rank, self._local_world_size
        for chunk in values.split(_CHUNK_SIZE):
            size = len(chunk)
            shard = slice(size * rank // world_size, size * (rank + 1) // world_size)
            self._inputs[rank, :size] = chunk
            barrier()
            torch.sum(self._inputs[:, shard], 0, dtype=torch.float64, out=self._total[shard])
            barrier()
            reduce_across_nodes(total := self._total[:size])
            chunk.copy_(total)
        return values

    def all_gather(
        self, values: Tensor, shards: list[slice], barrier: Callable[[], object]
    ) -> Tensor:
        """Combine every rank's `shards` of `values`. Elements in no shard are undefined.

        Call `all_reduce` between two gathers: its barriers stop the second overwriting the first.
        """
        for start in range(0, len(values), _CHUNK_SIZE):
            chunk = values[start : start + _CHUNK_SIZE]
            gathered = self._gathered[: len(chunk)]
            if start:
                barrier()
            for shard in shards:
                overlap = slice(max(shard.start - start, 0), max(shard.stop - start, 0))
                gathered[overlap] = chunk[overlap]
            barrier()
            chunk.copy_(gathered)
        return values
