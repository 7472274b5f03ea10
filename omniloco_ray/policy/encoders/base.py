"""The interface between a sensor and the rest of a policy."""

from typing import ClassVar

from torch import Tensor, nn

from omniloco_ray.policy.stages import EncoderSensor


def hold_readings(readings: Tensor, hold_steps: int, step_count: int) -> Tensor:
    """Repeat each of (readings, ...) `hold_steps` times, to make (step_count, ...)."""
    return readings if hold_steps == 1 else readings.repeat_interleave(hold_steps, 0)[:step_count]


class Encoder(nn.Module):
    """Maps the output of `preprocess`, with any leading axes, to (..., 128) embeddings."""

    sensor: ClassVar[EncoderSensor]
    supports_mirroring: ClassVar[bool] = False
    inference_batch_size: ClassVar[int | None] = None
    """The most environments to encode at once during inference; None has no limit."""

    def __init__(self, period_steps: int) -> None:
        super().__init__()
        self.period_steps = period_steps
        """Policy steps between two readings. The embedding is held in between."""

    def preprocess(self, readings: Tensor) -> Tensor:
        """Convert sensor readings to the input of `forward`. This has no parameters."""
        return readings

    def mirror(self, inputs: Tensor) -> Tensor:
        """Reflect preprocessed inputs about the sagittal plane, if `supports_mirroring`."""
        raise NotImplementedError

    def compute_metrics(self, embeddings: Tensor) -> dict[str, float]:
        """Return diagnostic means over (..., 128) embeddings, by metric name."""
        return {}
