"""Tasks with random commands on a generated terrain, and the protocol's terrain settings."""

import itertools
from typing import Any

from omniloco_ray.evaluation.overrides import Overrides, select_section
from omniloco_ray.evaluation.task import Task
from omniloco_ray.evaluation.terrain_summary import summarise_terrain
from omniloco_ray.sim.scenario import RandomScenarios, ScenarioSource
from omniloco_ray.sim.settings import CommandSettings, TerrainSettings
from omniloco_robot.common.commands import CommandRanges

FLAT: dict[str, Any] = {"mix": {"flat": 1}}
HILLS: dict[str, Any] = {"mix": {"hills": 1}, "hill_slope": 0.25}
# The ranges of the easy and hard terrains are those of the paper's Table I.
EASY: dict[str, Any] = {
    "mix": {"ridges": 1, "stairs": 1, "blocks": 1},
    "ridge_height_m": (0.05, 0.5),
    "stair_height_m": (0.05, 0.2),
    "stair_length_m": (0.4, 0.4),
    "stair_steps": (4, 12),
    "block_size_m": (1.0, 1.0),
    "block_height_m": (0.05, 0.3),
}
RIDGE_HARD: dict[str, Any] = {"mix": {"ridges": 1}, "ridge_height_m": (0.5, 0.6)}
STAIR_HARD: dict[str, Any] = {
    "mix": {"stairs": 1},
    "stair_height_m": (0.2, 0.3),
    "stair_length_m": (0.25, 0.4),
    "stair_steps": (12, 28),
}
BLOCK_HARD: dict[str, Any] = {
    "mix": {"blocks": 1},
    "block_size_m": (0.4, 1.0),
    "block_height_m": (0.3, 0.5),
}
LOW = EASY | {f"{obstacle}_height_m": (0.05, 0.15) for obstacle in ("ridge", "stair", "block")}


def _get_sampled_ranges(commands: CommandSettings) -> CommandRanges:
    """Return the ranges of `commands`; at `tall_share` 1, heights are in the top third only."""
    if commands.tall_share < 1:
        return commands
    min_m, max_m = commands.height_m
    return commands.model_copy(update={"height_m": (round((min_m + 2 * max_m) / 3, 6), max_m)})


def make_terrain_task(terrain_fields: dict[str, Any], **command_fields: float) -> Task:
    """Return the task for these fields of `TerrainSettings` and `CommandSettings`.

    Episodes cycle through the terrain types of `mix`, so that each type gets an equal number. An
    override of `terrain.mix` is sampled by its weights instead.
    """
    command_fields = {"tall_share": 1, "aimed_share": 0} | command_fields

    def make_scenarios(first_episode: int, overrides: Overrides) -> ScenarioSource:
        commands = CommandSettings.model_validate(
            command_fields | select_section(overrides, "commands")
        )
        sources = []
        for terrain_type in terrain_fields["mix"]:
            fields = terrain_fields | {"start_high_share": 0, "mix": {terrain_type: 1}}
            fields |= select_section(overrides, "terrain")
            sources.append(RandomScenarios(TerrainSettings.model_validate(fields), commands))
        episode_indices = itertools.count(first_episode)
        return lambda rng: sources[next(episode_indices) % len(sources)](rng)

    command_ranges = _get_sampled_ranges(CommandSettings.model_validate(command_fields))
    return Task(make_scenarios, command_ranges, summarise_terrain, is_generated=True)
