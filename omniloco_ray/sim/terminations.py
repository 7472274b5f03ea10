"""Why an episode ends."""

from enum import IntEnum


class TerminationReason(IntEnum):
    """Where several apply in one step, the highest value is reported."""

    RUNNING = 0
    TIME_LIMIT = 1
    TILT = 2
    OVERSPEED = 3
    LOW_PELVIS = 4
    BODY_HIT = 5
    DIVERGED = 6
    USER = 7
    """`episode.extra_termination`, which is checked only where no other fall has occurred."""


FIRST_FALL = TerminationReason.TILT
"""This reason and all after it are failures."""
