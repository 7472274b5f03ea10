"""A bounded first-in, first-out buffer of chunks."""

import os

import numpy as np

from omniloco_ray.config.settings import Settings
from omniloco_ray.learn.loss_module import Batch
from omniloco_ray.learn.memory_estimate import estimate_student_bytes
from omniloco_ray.process import get_memory_limit_bytes, get_ulimit_bytes
from omniloco_ray.storage.files import StateDict
from omniloco_robot.common.schema import UserError


def check_fits_in_memory(settings: Settings) -> None:
    """Raise if a student would run out of memory, which may otherwise happen hours into a run."""
    if settings.workers == 0:
        machine_bytes = process_bytes = estimate_student_bytes(settings, None)
    else:
        on_cluster = os.environ.get("RAY_ADDRESS", "") not in ("", "local")
        # The default worker count is unknown until Ray starts, and is at least 1.
        machine_bytes = estimate_student_bytes(settings, 0 if on_cluster else settings.workers or 1)
        process_bytes = estimate_student_bytes(settings, 0)
    for required_bytes, limit_bytes, source in (
        (process_bytes, get_ulimit_bytes(), "ulimit"),
        (machine_bytes, get_memory_limit_bytes(), "this machine or its container"),
    ):
        if required_bytes > limit_bytes:
            dagger = settings.dagger
            cameras = settings.cameras
            width_key = f"{settings.network.depth_encoder}_width"
            raise UserError(
                f"The student needs about {required_bytes / 1e6:,.0f} MB of memory, and {source} "
                f"allows {limit_bytes / 1e6:,.0f} MB. Lower cameras.width and cameras.height "
                f"({cameras.width} x {cameras.height}), dagger.minibatch_chunks "
                f"({dagger.minibatch_chunks}), dagger.robots ({dagger.robots}), dagger.replay_mb "
                f"({dagger.replay_mb:,.0f}), network.{width_key} "
                f"({getattr(settings.network, width_key)}) or workers."
            )


class ReplayBuffer:
    """Holds the newest chunks that fit in `megabytes`."""

    def __init__(self, megabytes: float) -> None:
        self._max_bytes = megabytes * 1e6
        self._capacity = self._added_count = 0
        # Chunks are on axis 0, so that memory is touched only as the replay fills.
        self._arrays: dict[str, np.ndarray] = {}

    def __len__(self) -> int:
        return min(self._added_count, self._capacity)

    def _allocate(self, chunks: dict[str, np.ndarray]) -> None:
        chunk_bytes = sum(array[0].nbytes for array in chunks.values())
        self._capacity = int(self._max_bytes // chunk_bytes)
        if not self._capacity:
            raise UserError(f"One chunk takes {chunk_bytes / 1e6:.0f} MB. Raise dagger.replay_mb.")
        self._arrays = {
            name: np.empty((self._capacity, *array.shape[1:]), array.dtype)
            for name, array in chunks.items()
        }

    def add(self, batch: Batch) -> None:
        """Append the chunks of `batch`, overwriting the oldest."""
        chunks = {name: array.swapaxes(0, 1) for name, array in batch.items()}
        if not self._arrays:
            self._allocate(chunks)
        count = len(chunks["valid"])
        indices = (self._added_count + np.arange(count)[-self._capacity :]) % self._capacity
        for name, array in chunks.items():
            self._arrays[name][indices] = array[-self._capacity :]
        self._added_count += count

    def sample(self, rng: np.random.Generator, count: int) -> Batch:
        """Draw `count` chunks, with replacement only if the buffer holds fewer."""
        indices = rng.choice(len(self), count, replace=count > len(self))
        return {
            name: np.stack([array[index] for index in indices], 1)
            for name, array in self._arrays.items()
        }

    def state_dict(self) -> StateDict:
        """Return views of the stored chunks, and the number ever added."""
        return {
            "added_count": self._added_count,
            "chunks": {name: a[: len(self)] for name, a in self._arrays.items()},
        }

    def load_state_dict(self, state: StateDict) -> None:
        """Move the chunks out of `state`, so that a caller who keeps it holds no second copy."""
        self._added_count = state["added_count"]
        if self._added_count:
            self._allocate(state["chunks"])
            for name, buffer in self._arrays.items():
                array = state["chunks"].pop(name)
                if len(array) == self._capacity:
                    self._arrays[name] = np.require(array, requirements="W")
                else:
                    buffer[: len(array)] = array
