"""Command schedules, `set_command` and the commanded distance."""

import numpy as np
import pytest

from omniloco_ray.sim.commands import CommandSchedule
from omniloco_ray.sim.scenario import Scenario
from omniloco_ray.sim.settings import EnvSettings
from omniloco_ray.sim.terrain import Terrain
from omniloco_ray.sim.vec_env import LocomotionVecEnv
from omniloco_robot.common.commands import Command
from omniloco_robot.common.schema import UserError

COMMANDS = tuple(Command(0.1 * index, -0.05 * index, 0.1, 0.8) for index in range(1, 6))
# The last change is after the time limit.
SCHEDULE = CommandSchedule(COMMANDS, (3, 4, 12, 25))
SCHEDULED_COMMANDS = np.repeat(COMMANDS[:4], (3, 1, 8, 8), axis=0)


@pytest.fixture
def env():
    settings = EnvSettings(episode={"steps": 20}, reward={"saw_velocity": 1})
    env = LocomotionVecEnv(settings, 2, 0, scenarios=lambda rng: Scenario(Terrain(), 0, SCHEDULE))
    env.reset()
    return env


def run_steps(env, step_count):
    """Return the (num_envs, step_count, 4) commands that the policy observed."""
    history = []
    for _ in range(step_count):
        history.append(env.get_observations()[:, -4:])
        env.step(np.zeros((2, 10)))
    return np.stack(history, axis=1)


def compute_distances_m(history):
    return np.linalg.norm(history[..., :2], axis=-1).sum(axis=-1) / 50


def test_a_schedule_changes_the_command_at_each_change_step(env):
    np.testing.assert_allclose(run_steps(env, 20), [SCHEDULED_COMMANDS] * 2, rtol=1e-6)
    expected_m = compute_distances_m(SCHEDULED_COMMANDS)
    np.testing.assert_allclose(env.commanded_distances_m, expected_m, rtol=1e-6)


def test_a_reward_uses_the_command_that_the_action_responded_to(env):
    for command in SCHEDULED_COMMANDS[:5]:
        rewards = env.step(np.zeros((2, 10)))
        errors = env.gaits["velocity"][:, :2] - command[:2]
        np.testing.assert_allclose(rewards, np.exp(-5 * errors**2).sum(axis=1), rtol=1e-6)


def test_set_command_replaces_the_schedule_in_the_mask_until_the_next_reset(env):
    first, second, mask = (0.6, 0.3, 0, 0.9), (-0.4, 0, 0.2, 0.7), np.array([False, True])
    parts = [run_steps(env, 2)]
    env.set_command(first, mask)
    parts.append(run_steps(env, 7))
    env.set_command([first, second], mask)
    history = np.concatenate([*parts, run_steps(env, 11)], axis=1)
    expected = [SCHEDULED_COMMANDS, np.repeat([COMMANDS[0], first, second], (2, 7, 11), axis=0)]
    np.testing.assert_allclose(history, expected, rtol=1e-6)
    np.testing.assert_allclose(env.commanded_distances_m, compute_distances_m(history), rtol=1e-6)
    env.reset()
    np.testing.assert_allclose(run_steps(env, 20), [SCHEDULED_COMMANDS] * 2, rtol=1e-6)


def test_set_command_keeps_the_commanded_distance_of_an_ended_episode(env):
    run_steps(env, 2)
    env.truncate(np.array([True, False]))
    expected_m = env.commanded_distances_m[0]
    env.set_command((1, 0, 0, 0.9))
    assert env.commanded_distances_m[0] == expected_m != env.commanded_distances_m[1]


@pytest.mark.parametrize(
    "command", [(np.nan, 0, 0, 0.9), (0, np.inf, 0, 0.9), (0, 0, 0), np.zeros((3, 4))]
)
def test_an_invalid_command_is_rejected_and_changes_nothing(env, command):
    with pytest.raises((UserError, ValueError), match=r"finite|shape"):
        env.set_command(command)
    np.testing.assert_array_equal(env.gaits["command"], [COMMANDS[0]] * 2)


@pytest.mark.parametrize(
    ("count", "change_steps"),
    [(0, ()), (2, ()), (1, (5,)), (2, (0,)), (3, (5, 5)), (3, (5, 4)), (17, tuple(range(1, 17)))],
)
def test_an_invalid_schedule_is_rejected(count, change_steps):
    with pytest.raises(ValueError, match=f"got {count} commands"):
        CommandSchedule(COMMANDS[:1] * count, change_steps)
