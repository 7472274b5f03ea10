"""Camera positions relative to the robot."""

from typing import NamedTuple

import numpy as np

from omniloco_ray.rendering.snapshot import Snapshot

_LOOK_AT_OFFSET_M = (0, 0, -0.3)


class View(NamedTuple):
    """The direction of the optical axis, and the distance from the point that it passes through."""

    azimuth_deg: float
    """Anticlockwise from the direction of travel."""
    elevation_deg: float
    distance_m: float


VIEWS = {
    "oblique": View(58, -16, 2.7),
    "side": View(90, -14, 2.7),
    "front": View(155, -22, 2.7),
    "back": View(15, -22, 2.9),
    "top": View(90, -70, 3.2),
}


def compute_look_at_m(snapshot: Snapshot) -> np.ndarray:
    """Return the (3,) point in the world on which a camera is centred."""
    return snapshot.position_m + _LOOK_AT_OFFSET_M
