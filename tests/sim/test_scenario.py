"""Random scenarios: terrain types, commands and headings."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from omniloco_ray.sim.commands import sample_commands
from omniloco_ray.sim.scenario import RandomScenarios
from omniloco_ray.sim.settings import CommandSettings, TerrainSettings

rngs = st.integers(0, 2**32).map(np.random.default_rng)


def test_terrain_types_and_command_modes_have_the_papers_probabilities():
    rng = np.random.default_rng(0)
    scenarios = RandomScenarios(TerrainSettings(), CommandSettings())
    samples = [scenarios(rng) for _ in range(2000)]
    frequencies = dict(
        zip(scenarios.names, np.bincount([s.terrain_type for s in samples]) / 2000, strict=True)
    )
    expected = {"flat": 0.03, "hills": 0.07, "blocks": 0.35, "ridges": 0.2, "stairs": 0.35}
    assert frequencies == pytest.approx(expected, abs=0.025)
    assert {s.schedule.change_steps[0] for s in samples} == set(range(200, 251))

    commands = sample_commands(CommandSettings(), rng, 20_000)
    modes = 2 * commands[:, :2].any(axis=1) + (commands[:, 2] != 0)
    np.testing.assert_allclose(np.bincount(modes) / 20_000, [0.05, 0.05, 0.6, 0.3], atol=0.01)
    np.testing.assert_allclose(
        commands.min(axis=0), [-0.6, -0.45, -np.radians(22.5), 0.5], atol=0.003
    )
    np.testing.assert_allclose(commands.max(axis=0), [1, 0.45, np.radians(22.5), 0.95], atol=0.003)


@given(rngs)
def test_an_aimed_command_points_across_the_ridges(rng):
    commands = CommandSettings(aimed_share=1, mode_shares=(0, 0, 1, 0))
    scenario = RandomScenarios(TerrainSettings(mix={"ridges": 1}), commands)(rng)
    travel = complex(*scenario.schedule.commands[0][:2]) * np.exp(1j * scenario.yaw_rad)
    assert abs(travel.real) > 0.95 * abs(travel)


def test_ledges_respect_the_command_ranges():
    slow = CommandSettings(forward_m_s=(0, 0.2), leftward_m_s=(0, 0))
    source = RandomScenarios(TerrainSettings(mix={"forward_ledges": 1}), slow)
    commands = source(np.random.default_rng(0)).schedule.commands
    assert [list(command[:2]) for command in commands] == [[0.2, 0]] * 2


@pytest.mark.parametrize("changes", [0, 1, 15])
def test_the_command_changes_as_often_as_configured(changes):
    commands = CommandSettings(changes=changes, change_step=(10, 12))
    source = RandomScenarios(TerrainSettings(mix={"flat": 1}), commands)
    rng = np.random.default_rng(0)
    schedules = [source(rng).schedule for _ in range(30)]
    assert {len(set(schedule.commands)) for schedule in schedules} == {1 + changes}
    intervals = np.diff([(0, *schedule.change_steps) for schedule in schedules])
    assert set(intervals.ravel()) == ({10, 11, 12} if changes else set())
