"""Training terrains for what a laboratory has besides the paper's five.

Each is a function from the settings, a random generator and a difficulty to a `Terrain`.
"""

from dataclasses import replace

import numpy as np

from omniloco_ray.sim.pits import cut_pits
from omniloco_ray.sim.settings import TerrainSettings
from omniloco_ray.sim.terrain import HALF_SIDE_M, Objective, Terrain, orient_boxes
from omniloco_ray.sim.terrain_generators import (
    LANDING_M,
    generate_blocks,
    generate_stairs,
    sample_travel_velocity,
    scale_range,
)

_RAMP_LENGTH_M = (1.5, 4.0)
_GAP_SPACING_M = (1.2, 2.5)
# Distance from the start to a drop or a wall, at the highest difficulty and at the lowest.
_BARRIER_DISTANCE_M, _EASY_BARRIER_MARGIN_M = (0.7, 2.0), 2.0
_WALL_THICKNESS_M = 0.2
# Stairs start this much wider than `stair_width_m`, and narrow as the difficulty rises.
_EASY_STAIR_MARGIN_M = 3.0
_NARROW_AIM_ERROR_RAD = 0.05


def generate_ramps(
    settings: TerrainSettings, rng: np.random.Generator, difficulty: float
) -> Terrain:
    """Return wide ramps that alternately lead up and down, joined by landings."""
    rows = []
    for direction in (1, -1):
        distance_m = rng.uniform(*LANDING_M) / 2
        while distance_m < HALF_SIDE_M:
            length_m = rng.uniform(*_RAMP_LENGTH_M)
            slope_deg = rng.uniform(*scale_range(settings.ramp_slope_deg, difficulty))
            top_m = length_m * np.tan(np.radians(slope_deg))
            landing_m, level_m = rng.uniform(*LANDING_M, 2)
            for part_m, *tops_m in (
                (length_m, 0, top_m),
                (landing_m, top_m, top_m),
                (length_m, top_m, 0),
            ):
                centre_m = direction * (distance_m + part_m / 2)
                rows.append((centre_m, 0, part_m, 2 * HALF_SIDE_M, 0, *tops_m[::direction]))
                distance_m += part_m
            distance_m += level_m
    return Terrain(oriented_boxes=np.array(rows), extendable=True)


def generate_gaps(
    settings: TerrainSettings, rng: np.random.Generator, difficulty: float
) -> Terrain:
    """Return trenches across the x axis, which the robot is sent at."""
    count = int(HALF_SIDE_M / _GAP_SPACING_M[0])
    centres_m = np.cumsum(rng.uniform(*_GAP_SPACING_M, (2, count)), axis=1) * [[1], [-1]]
    pits = np.zeros((2 * count, 6))
    pits[:, 0] = centres_m.ravel()
    pits[:, 2] = rng.uniform(*scale_range(settings.gap_width_m, difficulty), len(pits))
    pits[:, 3], pits[:, 5] = 2 * HALF_SIDE_M, rng.uniform(*settings.gap_depth_m)
    velocity_m_s = sample_travel_velocity(rng)
    return cut_pits(Terrain(velocity_m_s=velocity_m_s, objective=Objective.PROGRESS), pits)


def _sample_enclosure(rng: np.random.Generator, difficulty: float) -> np.ndarray:
    """Return x_min, x_max, y_min and y_max of a rectangle around the start."""
    margin_m = (1 - difficulty) * _EASY_BARRIER_MARGIN_M
    return (margin_m + rng.uniform(*_BARRIER_DISTANCE_M, 4)) * [-1, 1, -1, 1]


def generate_drops(
    settings: TerrainSettings, rng: np.random.Generator, difficulty: float
) -> Terrain:
    """Return a platform too high to step off, which shrinks as the difficulty rises."""
    platform = np.array([[*_sample_enclosure(rng, difficulty), 0]])
    floor_m = -rng.uniform(*settings.drop_height_m)
    return Terrain(platform, floor_m=floor_m, objective=Objective.SURVIVAL)


def generate_walls(
    settings: TerrainSettings, rng: np.random.Generator, difficulty: float
) -> Terrain:
    """Return a room, which shrinks as the difficulty rises."""
    inner = _sample_enclosure(rng, difficulty)
    outer = inner + np.copysign(_WALL_THICKNESS_M, inner)
    walls = np.column_stack([np.tile(outer, (4, 1)), rng.uniform(*settings.wall_height_m, 4)])
    # Each wall is the outer rectangle, with its opposite side moved to the inner one's.
    walls[np.arange(4), [1, 0, 3, 2]] = inner
    return Terrain(walls, objective=Objective.SURVIVAL)


def generate_narrow_stairs(
    settings: TerrainSettings, rng: np.random.Generator, difficulty: float
) -> Terrain:
    """Return stairs with open sides, along which the robot is sent."""
    width_m = rng.uniform(*settings.stair_width_m) + (1 - difficulty) * _EASY_STAIR_MARGIN_M
    boxes = generate_stairs(settings, rng, difficulty).boxes
    boxes[:, 2:4] = -width_m / 2, width_m / 2
    velocity_m_s = sample_travel_velocity(rng, is_straight=True)
    return Terrain(
        boxes, velocity_m_s=velocity_m_s, aim_error_rad=_NARROW_AIM_ERROR_RAD, extendable=True
    )


def generate_walled_stairs(
    settings: TerrainSettings, rng: np.random.Generator, difficulty: float
) -> Terrain:
    """Return narrow stairs between two walls."""
    stairs = generate_narrow_stairs(settings, rng, difficulty)
    inner_m = stairs.boxes[0, 3]
    outer_m = inner_m + _WALL_THICKNESS_M
    top_m = stairs.boxes[:, 4].max() + rng.uniform(*settings.wall_height_m)
    sides_m = (inner_m, outer_m), (-outer_m, -inner_m)
    walls = [(-HALF_SIDE_M, HALF_SIDE_M, *side_m, top_m) for side_m in sides_m]
    return replace(stairs, boxes=np.concatenate([stairs.boxes, walls]))


def generate_turned_blocks(
    settings: TerrainSettings, rng: np.random.Generator, difficulty: float
) -> Terrain:
    """Return `blocks`, each at a yaw of its own. Corners may overlap."""
    blocks = orient_boxes(generate_blocks(settings, rng, difficulty).boxes, 0)
    blocks[:, 4] = rng.uniform(-np.pi, np.pi, len(blocks))
    # A turned corner must not reach under the starting robot's feet.
    clearance_m = np.hypot(*blocks[:, :2].T) - np.hypot(*blocks[:, 2:4].T) / 2
    return Terrain(oriented_boxes=blocks[clearance_m > 0.4])
