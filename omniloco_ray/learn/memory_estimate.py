"""The peak memory of a student's training. The constants are fitted to measured peaks on x86."""

import math
from typing import NamedTuple

from omniloco_ray.config.settings import Settings
from omniloco_ray.policy.encoders.depth_grid import GRID_SHAPE
from omniloco_robot.common.observation import EMBEDDING_SIZE

_PROCESS_BYTES = 460e6
_RAY_BYTES = 300e6
# Weights, gradients, optimiser state, and their copies in an update and a checkpoint.
_BYTES_PER_WEIGHT = 45
_FLOAT16_BYTES, _FLOAT32_BYTES = 2, 4


class _EncoderCosts(NamedTuple):
    weight_count: int
    input_size: int
    """Values that the replay stores for each reading."""
    activation_bytes: float
    """For each reading in a minibatch."""
    inference_bytes: float
    """In each worker."""


def _get_encoder_costs(settings: Settings, envs_per_worker: int) -> _EncoderCosts:
    camera_count, row_count, column_count = settings.cameras.shape
    pixel_count = camera_count * row_count * column_count
    if settings.network.depth_encoder == "grid":
        width = settings.network.grid_width
        input_size = math.prod(GRID_SHAPE)
        return _EncoderCosts(
            weight_count=width * (input_size + 6 * width + EMBEDDING_SIZE),
            input_size=input_size,
            activation_bytes=_FLOAT32_BYTES * (2 * input_size + 10 * width),
            # The projection's rays, and the intermediate values of one frame.
            inference_bytes=100 * pixel_count,
        )
    width = settings.network.resnet_width
    feature_count = 8 * width * math.ceil(row_count / 32) * math.ceil(column_count / 32)
    return _EncoderCosts(
        weight_count=2730 * width**2 + camera_count * feature_count * EMBEDDING_SIZE,
        input_size=pixel_count,
        activation_bytes=(17 + 2.8 * width) * pixel_count,
        # 32 environments' frames are encoded at a time.
        inference_bytes=width * pixel_count * min(envs_per_worker, 32),
    )


def estimate_student_bytes(settings: Settings, local_workers: int | None) -> float:
    """Return the peak total of this machine's processes.

    Args:
        local_workers: Ray workers on this machine. None trains in one process, and 0 counts only
            the driver.
    """
    dagger = settings.dagger
    worker_count = local_workers or 1
    num_envs = max(dagger.robots, worker_count * min(dagger.robots, settings.worker_robots))
    encoder = _get_encoder_costs(settings, math.ceil(num_envs / worker_count))
    process_bytes = _PROCESS_BYTES + _BYTES_PER_WEIGHT * encoder.weight_count

    chunk_readings = dagger.chunk_steps // settings.cameras.frame_steps
    minibatch_readings = chunk_readings * dagger.minibatch_chunks * num_envs / dagger.robots
    rollout_bytes = _FLOAT16_BYTES * encoder.input_size * num_envs * chunk_readings
    sampled_bytes = _FLOAT16_BYTES * encoder.input_size * dagger.updates * minibatch_readings
    frame_bytes = _FLOAT32_BYTES * num_envs * math.prod(settings.cameras.shape)
    inference_bytes = worker_count * encoder.inference_bytes
    # A rollout is stacked from its steps while the previous one is still referenced. The raw and
    # the cleaned frames coexist only before that.
    sampling_bytes = max(3 * rollout_bytes, frame_bytes) + frame_bytes + inference_bytes
    activation_bytes = encoder.activation_bytes * minibatch_readings
    iteration_bytes = max(sampling_bytes, rollout_bytes + sampled_bytes + activation_bytes)

    if local_workers == 0:
        iteration_bytes = rollout_bytes + sampled_bytes
    elif local_workers:
        # The object store holds a copy of what is sent between the driver and the workers.
        iteration_bytes += rollout_bytes + 2 * sampled_bytes
        process_bytes = (1 + local_workers) * process_bytes + _RAY_BYTES
    # A checkpoint is written without a copy of the replay, but restoring one briefly needs it.
    replay_bytes = 1e6 * dagger.replay_mb
    return process_bytes + replay_bytes + max(iteration_bytes, replay_bytes)
