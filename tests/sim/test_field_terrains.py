"""The training terrains for ramps, gaps, drops, walls, narrow stairs and turned blocks."""

import numpy as np
import pytest

from omniloco_ray.sim.scenario import RandomScenarios
from omniloco_ray.sim.settings import CommandSettings, EnvSettings, TerrainSettings
from omniloco_ray.sim.terrain import Objective, check_terrain, extend_borders
from omniloco_ray.sim.terrain_batch import compute_terrain_heights
from omniloco_ray.sim.terrain_types import get_built_in_generators
from omniloco_ray.sim.vec_env import LocomotionVecEnv

OBJECTIVES = {
    "gaps": Objective.PROGRESS,
    **dict.fromkeys(["drops", "walls"], Objective.SURVIVAL),
    **dict.fromkeys(
        ["ramps", "narrow_stairs", "walled_stairs", "turned_blocks"], Objective.CROSSING
    ),
}
SPACING_M = 0.01
LINE_M = np.arange(-14, 14, SPACING_M)
each_difficulty = pytest.mark.parametrize("difficulty", [0, 1])


def sample_terrains(name, difficulty, count=40, **settings):
    generate = get_built_in_generators(TerrainSettings(**settings))[name]
    return [generate(np.random.default_rng(seed), difficulty) for seed in range(count)]


def assert_covers_range(values, low, high, tolerance=1e-9):
    """Assert that `values` stay in the range, and come within a fifth of it of both ends."""
    values, margin = np.hstack(values), (high - low) / 5 + tolerance
    assert low - tolerance <= values.min() <= low + margin
    assert high - margin <= values.max() <= high + tolerance


@each_difficulty
@pytest.mark.parametrize("name", OBJECTIVES)
def test_the_start_is_level(name, difficulty):
    points = np.outer(np.linspace(0, 0.399, 5), np.exp(1j * np.linspace(0, 2 * np.pi, 60)))
    for terrain in sample_terrains(name, difficulty, 15):
        check_terrain(terrain, name)
        assert np.ptp(compute_terrain_heights(terrain, points.real, points.imag)) == 0


@pytest.mark.parametrize("name", OBJECTIVES)
def test_the_robot_starts_on_its_feet_and_the_episode_reports_its_objective(name):
    settings = EnvSettings(terrain={"mix": {name: 1}}, randomisation={"strength": 0})
    env = LocomotionVecEnv(settings, 8, 0)
    env.reset()
    for _ in range(5):
        env.step(np.zeros((8, 10)))
    assert env.robot_states["foot_contact"].all() and not env.robot_states["body_hit"].any()
    assert (env.objectives == OBJECTIVES[name]).all()


@each_difficulty
def test_ramps_are_continuous_and_have_the_configured_slopes(difficulty):
    slopes_deg = []
    for terrain in sample_terrains("ramps", difficulty, 10, ramp_slope_deg=(10, 30)):
        profile_m, far_profile_m = compute_terrain_heights(
            extend_borders(terrain), LINE_M, [[0], [1000]]
        )
        angles_deg = np.degrees(np.arctan(np.abs(np.diff(profile_m)) / SPACING_M))
        assert angles_deg.max() < 30.001 and terrain.extendable
        np.testing.assert_array_equal(profile_m, far_profile_m)
        is_inside = (np.abs(np.diff(angles_deg)) < 1e-6) & (angles_deg[1:] > 0)
        slopes_deg.append(angles_deg[1:][is_inside])
    assert_covers_range(slopes_deg, 10, 10 + 20 * difficulty, 1e-6)


@each_difficulty
def test_gaps_have_the_configured_widths_and_depths(difficulty):
    terrains = sample_terrains("gaps", difficulty, gap_width_m=(0.1, 0.6), gap_depth_m=(0.5, 2))
    profiles_m = np.array([compute_terrain_heights(t, LINE_M, 3) for t in terrains])
    changes = np.diff(np.sign(profiles_m).ravel(), prepend=0, append=0)
    starts, ends = np.flatnonzero(changes < 0), np.flatnonzero(changes > 0)
    is_whole = (starts // len(LINE_M) == ends // len(LINE_M)) & (starts % len(LINE_M) > 0)
    assert_covers_range((ends - starts)[is_whole] * SPACING_M, 0.1, 0.1 + 0.5 * difficulty, 0.011)
    assert_covers_range(-profiles_m.min(axis=1), 0.5, 2)
    assert is_whole.sum() >= 10 * len(terrains)


@each_difficulty
@pytest.mark.parametrize(("name", "sign"), [("drops", -1), ("walls", 1)])
def test_a_barrier_of_the_configured_height_surrounds_the_start(name, sign, difficulty):
    settings = {f"{name[:-1]}_height_m": (1, 3)}
    rays = np.outer(np.exp(1j * np.pi / 8 * np.arange(16)), np.arange(0, 6.5, SPACING_M))
    distances_m, heights_m = [], []
    for terrain in sample_terrains(name, difficulty, 20, **settings):
        profiles_m = sign * compute_terrain_heights(terrain, rays.real, rays.imag)
        heights_m.append(profiles_m.max(axis=1))
        distances_m.append(SPACING_M * (profiles_m[::4] > 0).argmax(axis=1))
    assert_covers_range(heights_m, 1, 3)
    assert_covers_range(distances_m, 2.7 - 2 * difficulty, 4 - 2 * difficulty, 0.011)


@each_difficulty
@pytest.mark.parametrize("name", ["narrow_stairs", "walled_stairs"])
def test_stairs_narrow_to_the_configured_width(name, difficulty):
    widths_m = []
    for terrain in sample_terrains(name, difficulty, stair_width_m=(1, 2), wall_height_m=(2, 2)):
        profile_m = compute_terrain_heights(terrain, LINE_M, 0)
        section_m = compute_terrain_heights(terrain, LINE_M[profile_m.argmax()], LINE_M)
        widths_m.append(SPACING_M * (section_m == profile_m.max()).sum())
        rises_m = np.abs(np.diff(profile_m))
        assert rises_m[rises_m > 0].min() > 0.049 and rises_m.max() < 0.051 + 0.15 * difficulty
        wall_m = SPACING_M * (section_m >= profile_m.max() + 2).sum()
        assert wall_m == pytest.approx(0.4 * (name == "walled_stairs"), abs=0.021)
    assert_covers_range(widths_m, 4 - 3 * difficulty, 5 - 3 * difficulty, 0.011)


@pytest.mark.parametrize("name", ["narrow_stairs", "walled_stairs"])
def test_the_robot_is_sent_along_narrow_stairs_in_every_walking_direction(name):
    source = RandomScenarios(TerrainSettings(mix={name: 1}), CommandSettings())
    rng, bearings_deg = np.random.default_rng(0), set()
    for scenario in (source(rng) for _ in range(30)):
        for forward, leftward, yaw_rate, _ in scenario.schedule.commands:
            bearing_rad = np.arctan2(leftward, forward)
            bearings_deg.add(round(np.degrees(bearing_rad)) % 360)
            assert abs(np.sin(scenario.yaw_rad + bearing_rad)) <= 0.05 and yaw_rate == 0
    assert bearings_deg == {0, 90, 180, 270}


@each_difficulty
def test_turned_blocks_have_the_blocks_sizes_at_any_yaw(difficulty):
    [terrain] = sample_terrains("turned_blocks", difficulty, 1, block_height_m=(0.1, 0.3))
    blocks = terrain.oriented_boxes
    assert_covers_range(blocks[:, 2:4], 0.4, 1)
    assert_covers_range(blocks[:, 4], -np.pi, np.pi)
    assert_covers_range(blocks[:, 5:], 0.1, 0.1 + 0.2 * difficulty)
    np.testing.assert_array_equal(blocks[:, 5], blocks[:, 6])
