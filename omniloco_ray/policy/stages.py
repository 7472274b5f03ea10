"""The training stages, and the one table of what each of them selects by default."""

from typing import Literal, NamedTuple

Stage = Literal["blind", "teacher", "student"]
EncoderSensor = Literal["height_map", "depth"]
Algorithm = Literal["ppo", "dagger"]


class StageDefaults(NamedTuple):
    """The encoder, the algorithm and the parent of a stage."""

    sensor: EncoderSensor | None
    algorithm: Algorithm
    parent: Stage | None


STAGE_DEFAULTS: dict[Stage, StageDefaults] = {
    "blind": StageDefaults(None, "ppo", None),
    "teacher": StageDefaults("height_map", "ppo", "blind"),
    "student": StageDefaults("depth", "dagger", "teacher"),
}
"""In training order. A stage's index is part of its seeds, so append new stages."""
