"""The collective operations among the ranks that share an update."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor


class CollectiveError(Exception):
    """A rank was lost, so the update cannot be completed."""


@dataclass(frozen=True)
class Communicator:
    """One rank's view of its group. The default is a group of one."""

    is_first_rank: bool = True
    all_reduce: Callable[[Tensor], Tensor] = lambda values: values
    """Return the sum of a float32 vector over all ranks. May overwrite its argument."""
    local_rank: int = 0
    """The index among the `local_world_size` ranks of this node."""
    local_world_size: int = 1
    all_gather: Callable[[Tensor, list[slice]], Tensor] = lambda values, owned_slices: values
    """Combine the slices that each rank of this node owns. Other elements are undefined."""
