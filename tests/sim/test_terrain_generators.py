"""The built-in terrains against the paper's Table I, and their borders."""

import zlib
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from omniloco_ray.evaluation import protocol
from omniloco_ray.evaluation.demo_scenarios import make_demo_scenarios
from omniloco_ray.sim.scenario import RandomScenarios
from omniloco_ray.sim.settings import CommandSettings, EnvSettings, TerrainSettings
from omniloco_ray.sim.terrain import Terrain
from omniloco_ray.sim.terrain_batch import compute_terrain_heights
from omniloco_ray.sim.terrain_types import get_built_in_generators
from omniloco_ray.sim.vec_env import LocomotionVecEnv

GENERATORS = get_built_in_generators(TerrainSettings())
# The other types are in `test_field_terrains.py`.
STRIP_AND_BLOCK_TYPES = ["flat", "hills", "blocks", "ridges", "stairs"] + [
    name for name in GENERATORS if name.endswith("_ledges")
]
rngs, difficulties = st.integers(0, 2**32).map(np.random.default_rng), st.floats(0, 1)


def compute_heights(terrain, x, y):
    x0, x1, y0, y1, top = terrain.boxes.T[..., None]
    tops = np.where((x0 <= x) & (x <= x1) & (y0 <= y) & (y <= y1), top, -np.inf)
    return np.maximum(tops.max(axis=0, initial=-np.inf), terrain.compute_wave_heights(x, y))


def is_within(values, low, high):
    return low - 1e-9 <= np.min(values) and np.max(values) <= high + 1e-9


@pytest.mark.parametrize("name", STRIP_AND_BLOCK_TYPES)
@given(rngs, difficulties)
def test_the_start_is_level_and_boxes_stay_on_the_map_without_overlap(name, rng, difficulty):
    terrain = GENERATORS[name](rng, difficulty)
    x, y = rng.uniform(-0.399, 0.399, (2, 200))
    assert np.ptp(compute_heights(terrain, x, y)) < 1e-3
    low, high = terrain.boxes[:, 0:4:2], terrain.boxes[:, 1:4:2]
    overlaps = ((low[:, None] < high - 1e-9) & (low < high[:, None] - 1e-9)).all(axis=2)
    assert overlaps.sum() == len(low)
    assert (np.abs(terrain.boxes[:, :4]) <= 15).all()


@pytest.mark.parametrize("name", ["blocks", "ridges", "stairs"])
@given(rngs, difficulties)
def test_the_first_edge_is_within_a_metre_and_a_half(name, rng, difficulty):
    x, y = np.mgrid[-1.52:1.52:0.04, -1.52:1.52:0.04].reshape(2, -1)
    near = np.hypot(x, y) < 1.56
    terrain = GENERATORS[name](rng, difficulty)
    close = Terrain(terrain.boxes[(terrain.boxes[:, 0] < 2) & (terrain.boxes[:, 1] > -2)])
    assert np.ptp(compute_heights(close, x[near], y[near])) >= 0.049


@given(rngs, difficulties)
def test_ridges_and_blocks_match_table_one(rng, difficulty):
    ridges = GENERATORS["ridges"](rng, difficulty).boxes
    blocks = GENERATORS["blocks"](rng, difficulty).boxes
    assert is_within(ridges[1:-1, 1] - ridges[1:-1, 0], 0.5, 1)
    assert is_within(ridges[1:, 0] - ridges[:-1, 1], 1.5, 2.5)
    assert is_within(ridges[:, 4], 0.05, 0.05 + 0.55 * difficulty)
    assert ridges[0, 0] < -12.4 and ridges[-1, 1] > 12.4
    assert is_within(blocks[:, 1:4:2] - blocks[:, 0:4:2], 0.4, 1)
    assert is_within(blocks[:, 4], 0.05, 0.05 + 0.35 * difficulty)
    assert 300 < len(blocks) < 675


@given(rngs, difficulties)
def test_stairs_go_up_and_down_between_landings(rng, difficulty):
    x = np.arange(-14.99, 15, 0.01)
    profile = compute_heights(GENERATORS["stairs"](rng, difficulty), x, np.zeros_like(x))
    risers = np.flatnonzero(np.diff(profile))
    rises, runs = np.diff(profile)[risers], np.diff(x[risers])
    landings = np.flatnonzero(runs > 0.5)
    assert is_within(np.abs(rises), 0.05, 0.05 + 0.15 * difficulty)
    assert is_within(runs[landings], 0.99, 2.01) and is_within(
        np.delete(runs, landings), 0.24, 0.41
    )
    np.testing.assert_array_equal(np.flatnonzero(np.diff(np.sign(rises))), landings)
    assert is_within([4, *np.diff(landings)], 4, 28)


def assert_no_drop_at_the_border(terrain):
    along = np.linspace(-14.9, 14.9, 200)
    for sign in (-1, 1):
        inside, outside = (np.full_like(along, sign * m) for m in (15 - 1e-6, 1000))
        boxes_only = replace(terrain, waves=np.zeros((0, 4)))
        for near, far in (((inside, along), (outside, along)), ((along, inside), (along, outside))):
            heights_m = (compute_terrain_heights(boxes_only, *points) for points in (near, far))
            np.testing.assert_allclose(*heights_m, rtol=0, atol=1e-12)


@pytest.mark.parametrize("name", [*STRIP_AND_BLOCK_TYPES, "narrow_stairs", "walled_stairs"])
@pytest.mark.parametrize(
    "changes", [{"episode": {"steps": 3000}}, {"commands": {"forward_m_s": (-2, 0)}}]
)
def test_no_terrain_type_ends_in_a_drop_that_an_episode_can_reach(name, changes):
    env = LocomotionVecEnv(EnvSettings(terrain={"mix": {name: 1}}, **changes), 4, 0)
    env.reset()
    for index in range(4):
        assert_no_drop_at_the_border(env.get_terrain(index))


@pytest.mark.parametrize("name", protocol.TASKS)
def test_no_terrain_of_play_or_sim_robot_ends_in_a_drop(name):
    sample_scenario, rng = make_demo_scenarios(name, facing_x=True), np.random.default_rng(0)
    for _ in range(3):
        assert_no_drop_at_the_border(sample_scenario(rng).terrain)


def test_the_protocols_terrains_are_those_of_the_published_scores():
    settings = protocol.build_env_settings(EnvSettings().cameras)
    env = LocomotionVecEnv(
        settings, 9, protocol.derive_seed(0, "easy"), "fast", protocol.make_scenarios("easy")
    )
    env.reset()
    boxes_mm = [np.rint(1000 * env.get_terrain(index).boxes).astype("<i8") for index in range(9)]
    sorted_boxes = np.concatenate([np.unique(boxes, axis=0) for boxes in boxes_mm])
    assert zlib.crc32(sorted_boxes.tobytes()) == 423845575


@pytest.mark.parametrize(
    ("direction", "axis", "max_height_m"),
    [("forward", 0, 0.55), ("sideways", 1, 0.4), ("backward", 0, 0.26)],
)
@given(rng=rngs, difficulty=difficulties)
def test_ledges_have_the_difficultys_height_and_are_approached_in_their_direction(
    direction, axis, max_height_m, rng, difficulty
):
    source = RandomScenarios(
        TerrainSettings(mix={f"{direction}_ledges": 1}), CommandSettings(aimed_share=0)
    )
    source.difficulty[:] = difficulty
    scenario, x = source(rng), np.arange(-14, 14, 0.05)
    edges = np.abs(np.diff(compute_heights(scenario.terrain, x, 0 * x)))
    height_m = 0.05 + difficulty * (max_height_m - 0.05)
    assert is_within(edges[edges > 1e-9], 0.75 * height_m, height_m) and (edges > 0).sum() >= 16
    for forward, leftward, yaw_rate, _ in scenario.schedule.commands:
        assert np.abs([forward, leftward]).argmax() == axis and yaw_rate == 0
        assert axis or (forward > 0) == (direction == "forward")
        assert abs(np.sin(scenario.yaw_rad + np.arctan2(leftward, forward))) < 0.3
