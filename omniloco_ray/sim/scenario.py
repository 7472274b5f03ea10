"""What an episode asks of the robot: its terrain, its starting heading and its commands."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from omniloco_ray.sim.commands import CommandSchedule, sample_categories, sample_commands
from omniloco_ray.sim.settings import CommandSettings, TerrainSettings
from omniloco_ray.sim.terrain import Terrain, check_terrain
from omniloco_ray.sim.terrain_types import resolve_terrain_generator
from omniloco_robot.common.commands import Command


@dataclass(frozen=True)
class Scenario:
    """The initial conditions of an episode. The robot starts at the origin, facing `yaw_rad`."""

    terrain: Terrain
    yaw_rad: float
    schedule: CommandSchedule
    terrain_type: int = 0
    """A label that the environment reports with the episode's outcome."""


ScenarioSource = Callable[[np.random.Generator], Scenario]


class RandomScenarios:
    """Draws a terrain from the mix, and commands, for every episode."""

    def __init__(self, terrain: TerrainSettings, commands: CommandSettings) -> None:
        self.names = list(terrain.mix)
        self.difficulty = np.ones(len(self.names))
        """From 0 to 1 for each terrain type; the curriculum sets it."""
        self._weights = tuple(terrain.mix.values())
        self._generators = [resolve_terrain_generator(name, terrain) for name in self.names]
        self._commands = commands

    def __call__(self, rng: np.random.Generator) -> Scenario:
        terrain_type = int(sample_categories(rng, self._weights, 1)[0])
        terrain = self._generators[terrain_type](rng, float(self.difficulty[terrain_type]))
        check_terrain(terrain, self.names[terrain_type])
        commands = sample_commands(self._commands, rng, 1 + self._commands.changes)
        yaw_rad = rng.uniform(-np.pi, np.pi)
        if terrain.velocity_m_s:
            commands[:, :3] = *terrain.velocity_m_s, 0
            commands = commands.clip(*np.transpose(self._commands.ranges))
        if terrain.velocity_m_s or rng.random() < self._commands.aimed_share:
            bearing_rad = np.pi * rng.integers(2) + rng.uniform(
                -terrain.aim_error_rad, terrain.aim_error_rad
            )
            yaw_rad = bearing_rad - np.arctan2(commands[0, 1], commands[0, 0])
        low, high = self._commands.change_step
        intervals = rng.integers(low, high, len(commands) - 1, endpoint=True)
        schedule = CommandSchedule(
            tuple(map(Command._make, commands.tolist())), tuple(intervals.cumsum().tolist())
        )
        return Scenario(terrain, yaw_rad, schedule, terrain_type)
