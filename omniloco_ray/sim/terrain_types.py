"""The names that `terrain.mix` accepts."""

from functools import partial
from pathlib import Path

from omniloco_ray.sim import field_terrains, terrain_generators
from omniloco_ray.sim.course_file import read_course
from omniloco_ray.sim.registry import resolve_function
from omniloco_ray.sim.settings import TerrainSettings, is_course_file
from omniloco_ray.sim.terrain_generators import TerrainGenerator

_GENERATORS = {
    "flat": terrain_generators.generate_flat,
    "hills": terrain_generators.generate_hills,
    "blocks": terrain_generators.generate_blocks,
    "ridges": terrain_generators.generate_ridges,
    "stairs": terrain_generators.generate_stairs,
    "ramps": field_terrains.generate_ramps,
    "gaps": field_terrains.generate_gaps,
    "drops": field_terrains.generate_drops,
    "walls": field_terrains.generate_walls,
    "narrow_stairs": field_terrains.generate_narrow_stairs,
    "walled_stairs": field_terrains.generate_walled_stairs,
    "turned_blocks": field_terrains.generate_turned_blocks,
}


def get_built_in_generators(settings: TerrainSettings) -> dict[str, TerrainGenerator]:
    """Return each built-in terrain type's generator, by its name."""
    generators: dict[str, TerrainGenerator] = {
        name: partial(generate, settings) for name, generate in _GENERATORS.items()
    }
    directions = terrain_generators.TRAVEL_SPEEDS_M_S
    for direction, height_m in zip(directions, settings.ledge_height_m, strict=True):
        generate_ledges = partial(terrain_generators.generate_ledges, direction, height_m)
        generators[f"{direction}_ledges"] = generate_ledges
    return generators


def resolve_terrain_generator(name: str, settings: TerrainSettings) -> TerrainGenerator:
    """Return the generator for a built-in name, a course file or `module:function`."""
    if is_course_file(name):
        terrain = read_course(Path(name)).terrain
        return lambda rng, difficulty: terrain
    return resolve_function(name, get_built_in_generators(settings), "terrain")
