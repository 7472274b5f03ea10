"""A difficulty level for each terrain type, which follows the episodes' pass rate."""

import numpy as np

from omniloco_ray.config.settings import CurriculumSettings
from omniloco_ray.learn.loss_module import MetricTotals
from omniloco_ray.sim.terrain import Objective
from omniloco_ray.sim.vec_env import LocomotionVecEnv

_MIN_COMMANDED_M = 1.5
_MIN_PROGRESS = 0.6


def classify_episodes(env: LocomotionVecEnv, ended: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return (num_envs,) masks of the `ended` episodes that passed and that failed.

    An episode may do neither. Unless it is the terrain's `Objective`, survival alone is no pass,
    since a robot that stops at every edge survives.
    """
    commanded_m = env.commanded_distances_m
    eligible = ended & (commanded_m > _MIN_COMMANDED_M)
    is_short = env.gaits["covered_m"] < _MIN_PROGRESS * commanded_m
    failed = eligible & (env.terminated | (is_short & (env.objectives != Objective.SURVIVAL)))
    # Flat ground has no boxes, and hills only the pad under the start.
    has_obstacles = env.box_counts > (env.wave_counts > 0)
    must_cross = has_obstacles & (env.objectives == Objective.CROSSING)
    return eligible & ~failed & (~must_cross | (env.gaits["crossings"] > 0)), failed


class Curriculum:
    """Holds `levels`: a difficulty from 0 to 1 for each terrain type."""

    def __init__(
        self,
        settings: CurriculumSettings,
        terrain_types: list[str],
        initial_levels: dict[str, float],
    ) -> None:
        self._settings = settings
        self.levels = {
            terrain_type: initial_levels.get(terrain_type, settings.start_level)
            for terrain_type in terrain_types
        }

    def update(self, totals: MetricTotals) -> None:
        """Move each level by the difference of its pass rate from `curriculum.pass_share`."""
        target = self._settings.pass_share
        step = self._settings.step
        for terrain_type, level in self.levels.items():
            passed = totals[f"passed/{terrain_type}"]
            failed = totals[f"failed/{terrain_type}"]
            surplus = (1 - target) * passed - target * failed
            # Bounded, because a large batch reports many episodes of the same old level.
            self.levels[terrain_type] = float(
                np.clip(level + np.clip(step * surplus, -0.02, 0.02), 0, 1)
            )
