"""The replay buffer."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from omniloco_ray.learn.replay import ReplayBuffer
from omniloco_ray.storage.tensor_files import load_state_file, save_state_file


@pytest.mark.parametrize("chunk_count", [6, 13])
def test_a_restored_replay_is_held_once_while_its_checkpoint_is_referenced(tmp_path, chunk_count):
    replay, restored = ReplayBuffer(megabytes=10.5), ReplayBuffer(megabytes=10.5)
    frames = np.random.default_rng(0).integers(256, size=(1, chunk_count, 10**6), dtype=np.uint8)
    batch = {"frames": frames, "valid": np.ones((1, chunk_count), bool)}
    replay.add(batch)
    save_state_file(tmp_path / "replay", "checkpoint", replay.state_dict())
    tracemalloc.start()
    try:
        checkpoint = load_state_file(tmp_path / "replay", "checkpoint")
        restored.load_state_dict(checkpoint)
        allocated_bytes, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert 10e6 <= allocated_bytes < 11e6
    for buffer in (replay, restored):
        buffer.add({name: array[:, :2] for name, array in batch.items()})
    np.testing.assert_equal(restored.state_dict(), replay.state_dict())


@given(st.lists(st.integers(1, 14), min_size=1, max_size=8))
def test_the_replay_keeps_exactly_the_newest_chunks_that_fit(sizes):
    replay, total = ReplayBuffer(megabytes=10.5 * 3 * 9 / 1e6), 0
    for size in sizes:
        indices = np.tile(np.arange(total, total := total + size), (3, 1))
        replay.add({"index": indices, "valid": np.ones((3, size), bool)})
    restored = ReplayBuffer(megabytes=10.5 * 3 * 9 / 1e6)
    restored.load_state_dict(replay.state_dict())
    drawn = restored.sample(np.random.default_rng(0), len(restored))["index"]
    assert sorted(drawn[2]) == list(range(max(total - 10, 0), total))
