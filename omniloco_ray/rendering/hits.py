"""The toe, conrod and body hits of an episode, and where on the terrain they occurred."""

from collections import deque
from typing import NamedTuple

import numpy as np

from omniloco_ray.evaluation.measurements import find_hit_steps
from omniloco_ray.rendering.snapshot import Snapshot
from omniloco_ray.robots.model import ContactClass
from omniloco_ray.sim.terrain import Terrain
from omniloco_ray.sim.terrain_batch import compute_terrain_heights
from omniloco_robot.common.joints import POLICY_HZ, SIDES

# The part of the robot behind each flag of `_read_flags`: its name, capsule class and side.
_PARTS = (
    *((f"{name} toe", ContactClass.FOOT, side) for side, name in enumerate(SIDES)),
    *((f"{name} conrod", ContactClass.CONROD, side) for side, name in enumerate(SIDES)),
    ("body", ContactClass.BODY, None),
)
_SAMPLES_PER_CAPSULE = 9
# Horizontal offsets from a capsule's axis, in units of its radius plus `_SEARCH_MARGIN_M`.
_SEARCH_OFFSETS = np.outer([0, 1 / 3, 2 / 3, 1], np.exp(1j * np.radians(range(0, 360, 45)))).ravel()
_SEARCH_MARGIN_M = 0.04


class Hit(NamedTuple):
    """One contact event, debounced as in the evaluation."""

    time_s: float
    part: str
    position_m: np.ndarray
    """(3,) the point of the terrain nearest to `part` at the end of the step."""


def _read_flags(state: np.void) -> list[bool]:
    return [*(state["toe_hit"] > 0), *(state["conrod_hit"] > 0), state["body_hit"]]


def _locate_hit(
    terrain: Terrain, snapshot: Snapshot, contact_class: ContactClass, side: int | None
) -> np.ndarray:
    """Return the (3,) point of `terrain` nearest to the capsules of that class and side."""
    capsules = snapshot.robot.capsules
    indices = [
        index
        for index, capsule in enumerate(capsules)
        if capsule.contact_class == contact_class and side in (None, capsule.side)
    ]
    starts_m, ends_m = snapshot.state["capsules"][indices].swapaxes(0, 1)
    # A foot's capsule starts at the toe, which a single sample selects.
    sample_count = 1 if contact_class == ContactClass.FOOT else _SAMPLES_PER_CAPSULE
    # (samples, capsules, 1, 3) against (capsules, offsets).
    centres_m = np.linspace(starts_m, ends_m, sample_count)[:, :, None]
    radii_m = np.array([[capsules[index].radius_m] for index in indices])
    offsets_m = (radii_m + _SEARCH_MARGIN_M) * _SEARCH_OFFSETS
    x_m, y_m = centres_m[..., 0] + offsets_m.real, centres_m[..., 1] + offsets_m.imag
    z_m = np.minimum(compute_terrain_heights(terrain, x_m, y_m), centres_m[..., 2])
    points_m = np.stack([x_m, y_m, z_m], axis=-1)
    gaps_m = np.linalg.norm(points_m - centres_m, axis=-1) - radii_m
    return points_m.reshape(-1, 3)[gaps_m.argmin()]


class HitLog:
    """Collects the hits in consecutive snapshots of one episode."""

    def __init__(self, terrain: Terrain) -> None:
        self._terrain = terrain
        self._recent_flags: deque[list[bool]] = deque(maxlen=POLICY_HZ)
        self.hits: list[Hit] = []

    def add_snapshot(self, snapshot: Snapshot) -> None:
        """Append the hits that began in the step before `snapshot`."""
        flags = _read_flags(snapshot.state)
        self._recent_flags.append(flags)
        for index in np.flatnonzero(flags):
            history = np.array(self._recent_flags)[:, [index]]
            if len(history) - 1 in find_hit_steps(history):
                part, contact_class, side = _PARTS[index]
                position_m = _locate_hit(self._terrain, snapshot, contact_class, side)
                self.hits.append(Hit(snapshot.time_s, part, position_m))
