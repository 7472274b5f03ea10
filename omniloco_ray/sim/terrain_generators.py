"""The paper's terrain types, and ledges: functions of a random generator and a difficulty.

The robot starts at the origin. Ridges and stairs lie across the x axis.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np

from omniloco_ray.sim.kernels.compiler import KernelCompiler
from omniloco_ray.sim.kernels.records import MAX_WAVES
from omniloco_ray.sim.settings import TerrainSettings
from omniloco_ray.sim.terrain import HALF_SIDE_M, Terrain

HALF_PATCH_M = 0.4
FIRST_EDGE_M = 1.5
RIDGE_WIDTH_M, RIDGE_GAP_M, LANDING_M = (0.5, 1.0), (1.5, 2.5), (1.0, 2.0)
BLOCK_CANDIDATES_PER_M2 = 0.75
HILL_WAVELENGTH_M = (3.0, 8.0)
# Forward and leftward m/s, from and to. Either side may lead.
TRAVEL_SPEEDS_M_S = {
    "forward": ((0.3, -0.1), (0.8, 0.1)),
    "sideways": ((-0.1, 0.25), (0.1, 0.45)),
    "backward": ((-0.55, -0.1), (-0.25, 0.1)),
}
_LEDGE_DEPTH_M, _LOWEST_LEDGE_M = (0.8, 1.5), 0.05


TerrainGenerator = Callable[[np.random.Generator, float], Terrain]


def _find_disjoint_boxes(sides: np.ndarray, is_kept: np.ndarray) -> None:
    """Keep, in order, each box that overlaps no earlier kept one. (4, n) `sides` is overwritten."""
    x_mins, x_maxes, y_mins, y_maxes = sides[0], sides[1], sides[2], sides[3]
    kept_count = 0
    for index in range(len(is_kept)):
        x_min, x_max, y_min, y_max = x_mins[index], x_maxes[index], y_mins[index], y_maxes[index]
        overlap_count = 0
        for other in range(kept_count):
            along_x = (x_min < x_maxes[other]) & (x_mins[other] < x_max)
            overlap_count += along_x & (y_min < y_maxes[other]) & (y_mins[other] < y_max)
        is_kept[index] = not overlap_count
        if is_kept[index]:
            x_mins[kept_count], x_maxes[kept_count] = x_min, x_max
            y_mins[kept_count], y_maxes[kept_count] = y_min, y_max
            kept_count += 1


@cache
def _get_disjoint_box_finder() -> Callable[[np.ndarray, np.ndarray], None]:
    return KernelCompiler({}).compile_entry_point(_find_disjoint_boxes)


def scale_range(value_range: tuple[float, float], difficulty: float) -> tuple[float, float]:
    """Return `value_range` with its minimum kept and its width multiplied by `difficulty`."""
    return value_range[0], value_range[0] + difficulty * (value_range[1] - value_range[0])


def sample_travel_velocity(
    rng: np.random.Generator, direction: str | None = None, is_straight: bool = False
) -> tuple[float, float]:
    """Return forward and leftward m/s for a walking `direction`, or for a random one."""
    direction = direction or str(rng.choice(list(TRAVEL_SPEEDS_M_S)))
    velocity_m_s = np.multiply(rng.uniform(*TRAVEL_SPEEDS_M_S[direction]), (1, rng.choice([-1, 1])))
    if is_straight:
        velocity_m_s[np.abs(velocity_m_s).argmin()] = 0
    return velocity_m_s[0], velocity_m_s[1]


def build_strips(edges_m: np.ndarray, tops_m: np.ndarray) -> np.ndarray:
    """Return boxes as wide as the map between consecutive x edges. A top of 0 gives none."""
    low, high = np.minimum(edges_m[:-1], edges_m[1:]), np.maximum(edges_m[:-1], edges_m[1:])
    side = np.full_like(low, HALF_SIDE_M)
    boxes = np.column_stack([np.maximum(low, -side), np.minimum(high, side), -side, side, tops_m])
    return boxes[(tops_m > 0) & (low < HALF_SIDE_M) & (high > -HALF_SIDE_M)]


def _build_around_start(
    rng: np.random.Generator, level_m: tuple[float, float], top_m: float, sides: list[np.ndarray]
) -> Terrain:
    """Place strips of (n, 2) lengths and tops outward from both ends of a level starting strip."""
    level_length_m = rng.uniform(*level_m)
    ahead = rng.uniform(HALF_PATCH_M, level_length_m - HALF_PATCH_M)
    lengths, tops = np.concatenate([sides[0][::-1], [[level_length_m, top_m]], sides[1]]).T
    edges = np.concatenate([[0], np.cumsum(lengths)])
    return Terrain(build_strips(edges + ahead - edges[len(sides[0]) + 1], tops), extendable=True)


def generate_flat(
    settings: TerrainSettings, rng: np.random.Generator, difficulty: float
) -> Terrain:
    """Return level ground."""
    return Terrain()


def generate_hills(
    settings: TerrainSettings, rng: np.random.Generator, difficulty: float
) -> Terrain:
    """Return a sum of sine waves, with a level pad at the start."""
    wave_number = 2 * np.pi / rng.uniform(*HILL_WAVELENGTH_M, MAX_WAVES)
    direction = rng.uniform(0, 2 * np.pi, MAX_WAVES)
    slope = scale_range((0.05 * settings.hill_slope, settings.hill_slope), difficulty)[1]
    amplitude = slope * rng.dirichlet(np.full(MAX_WAVES, 4.0)) / wave_number
    # Every wave has a crest or a trough at the start, so a thin pad makes the patch there level.
    phase = rng.choice([-np.pi / 2, np.pi / 2], MAX_WAVES)
    waves = np.column_stack(
        [amplitude, wave_number * np.cos(direction), wave_number * np.sin(direction), phase]
    )
    patch = np.linspace(-HALF_PATCH_M, HALF_PATCH_M, 9)
    top = Terrain(waves=waves).compute_wave_heights(*np.meshgrid(patch, patch)).max()
    return Terrain(np.array([[patch[0], patch[-1], patch[0], patch[-1], top]]), waves)


def generate_ridges(
    settings: TerrainSettings, rng: np.random.Generator, difficulty: float
) -> Terrain:
    """Return parallel walls of random widths, gaps and heights."""
    count = int(HALF_SIDE_M / (RIDGE_WIDTH_M[0] + RIDGE_GAP_M[0])) + 1
    height = scale_range(settings.ridge_height_m, difficulty)
    low, high = np.array([[RIDGE_WIDTH_M, height], [RIDGE_GAP_M, (0, 0)]]).transpose(2, 0, 1)
    sides = rng.uniform(low, high, (2, count, 2, 2)).reshape(2, -1, 2)
    return _build_around_start(rng, RIDGE_GAP_M, 0, list(sides))


def generate_stairs(
    settings: TerrainSettings, rng: np.random.Generator, difficulty: float
) -> Terrain:
    """Return flights that alternately lead up and down, joined by landings."""

    def sample_flight() -> tuple[np.ndarray, float]:
        """Return the treads as (n, 2) lengths and tops, and the upper landing's height."""
        rise = rng.uniform(*scale_range(settings.stair_height_m, difficulty))
        steps = rng.integers(*settings.stair_steps, endpoint=True)
        treads = np.empty((steps - 1, 2))
        treads[:, 0] = rng.uniform(*settings.stair_length_m)
        treads[:, 1] = rise * np.arange(1, steps)
        return treads, rise * steps

    def sample_landing(top_m: float) -> np.ndarray:
        return np.array([[rng.uniform(*LANDING_M), top_m]])

    first, start_m = sample_flight() if rng.random() < settings.start_high_share else (None, 0.0)
    sides = []
    for _ in range(2):
        side = (
            np.zeros((0, 2)) if first is None else np.concatenate([first[::-1], sample_landing(0)])
        )
        while side[:, 0].sum() < HALF_SIDE_M:
            treads, top = sample_flight()
            side = np.concatenate(
                [side, treads, sample_landing(top), treads[::-1], sample_landing(0)]
            )
        sides.append(side)
    return _build_around_start(rng, LANDING_M, start_m, sides)


def generate_blocks(
    settings: TerrainSettings, rng: np.random.Generator, difficulty: float
) -> Terrain:
    """Return scattered blocks that do not overlap, with at least one near the start."""
    candidate_count = round(BLOCK_CANDIDATES_PER_M2 * (2 * HALF_SIDE_M) ** 2)
    while True:
        size = rng.uniform(*settings.block_size_m, (candidate_count, 2))
        corner = rng.random((candidate_count, 2)) * (2 * HALF_SIDE_M - size) - HALF_SIDE_M
        boxes = np.empty((candidate_count + 1, 5))
        boxes[0] = -HALF_PATCH_M, HALF_PATCH_M, -HALF_PATCH_M, HALF_PATCH_M, 0
        boxes[1:, 0:4:2], boxes[1:, 1:4:2] = corner, corner + size
        boxes[1:, 4] = rng.uniform(
            *scale_range(settings.block_height_m, difficulty), candidate_count
        )
        is_kept = np.empty(len(boxes), bool)
        _get_disjoint_box_finder()(boxes[:, :4].T.copy(), is_kept)
        boxes = boxes[is_kept][1:]
        nearest = np.clip(0, boxes[:, 0:4:2], boxes[:, 1:4:2])
        if (nearest**2).sum(axis=1).min() <= FIRST_EDGE_M**2:
            return Terrain(boxes)


def generate_ledges(
    direction: str, max_height_m: float, rng: np.random.Generator, difficulty: float
) -> Terrain:
    """Return wide steps near the difficulty's height, all met in one walking `direction`.

    None leads down, since a robot that only ever stepped down would raise the level.
    """
    count = int(HALF_SIDE_M / _LEDGE_DEPTH_M[0]) + 1
    height_m = scale_range((min(_LOWEST_LEDGE_M, max_height_m), max_height_m), difficulty)[1]
    tops = np.cumsum(height_m * rng.uniform(0.75, 1, (2, count)), axis=1)
    sides = np.stack([rng.uniform(*_LEDGE_DEPTH_M, tops.shape), tops], axis=-1)
    velocity_m_s = sample_travel_velocity(rng, direction)
    return replace(_build_around_start(rng, LANDING_M, 0, list(sides)), velocity_m_s=velocity_m_s)
