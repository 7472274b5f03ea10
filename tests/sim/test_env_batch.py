"""Batches: independence of their environments, masks, and saved state."""

import numpy as np
import pytest

from omniloco_ray.robots import CASSIE
from omniloco_ray.sim.commands import CommandSchedule
from omniloco_ray.sim.named_fields import pack_fields
from omniloco_ray.sim.scenario import Scenario
from omniloco_ray.sim.settings import EnvSettings
from omniloco_ray.sim.terminations import TerminationReason
from omniloco_ray.sim.terrain import Terrain
from omniloco_ray.sim.vec_env import LocomotionVecEnv
from omniloco_robot.common.commands import Command
from omniloco_robot.common.schema import UserError
from tests.support.environments import (
    SIMULATORS,
    STILL,
    make_box_terrain,
    make_env,
    make_flat_env,
    make_rough_field,
    set_robot_state,
)

SETTINGS = EnvSettings(episode={"pushes_per_s": 10, "steps": 8}, cameras={"width": 16, "height": 9})


def read_sensors(env):
    sensors = ("height_map", "depth", "privileged")
    return [env.get_observations(), *(env.read_sensor(name) for name in sensors)]


def run_steps(env, step_count):
    """Return every reward and sensor reading, as arrays with the environments on axis 0."""
    outputs = []
    for step in range(step_count):
        env.reset(~env.running)
        actions = np.tile(0.2 * np.sin(step + np.arange(CASSIE.action_size)), (env.num_envs, 1))
        outputs += [env.step(actions), *read_sensors(env)]
    return outputs


def test_a_noisy_trajectory_is_independent_of_the_batch_size():
    schedule = CommandSchedule.from_command(Command(0.5, 0, 0, 0.9))
    scenario = Scenario(make_box_terrain((0.3, 1, -1, 1, 0.1)), 0.2, schedule)
    small, large = (
        run_steps(LocomotionVecEnv(SETTINGS, num_envs, 0, scenarios=lambda rng: scenario), 8)
        for num_envs in (2, 19)
    )
    np.testing.assert_equal(small, [values[:2] for values in large])
    assert not any(np.array_equal(*values) for values in small)


def test_reading_a_sensor_changes_neither_later_readings_nor_the_state():
    env = LocomotionVecEnv(SETTINGS, 3, 0)
    env.reset()
    state = env.state_dict()
    np.testing.assert_equal(read_sensors(env), read_sensors(env))
    np.testing.assert_equal(env.state_dict(), state)


def test_a_masked_reset_leaves_the_other_environments_unchanged():
    env = LocomotionVecEnv(SETTINGS, 3, 0)
    expected = run_steps(env, 2)[-4:]
    env.reset(np.array([False, True, False]))
    assert env.episode_steps.tolist() == [2, 0, 2]
    np.testing.assert_equal([v[::2] for v in read_sensors(env)], [v[::2] for v in expected])


def test_truncate_ends_running_episodes_and_keeps_the_reason_of_a_fall():
    env = make_env(commands=[STILL] * 3, grace_steps=0)
    set_robot_state(env, position=(0, 0, 2), velocity=[(0, 0, 0), (3, 0, 0), (0, 0, 0)])
    env.step(np.zeros((3, 10)))
    env.truncate(np.array([True, True, False]))
    reasons = [TerminationReason(value).name for value in env.termination_reasons]
    assert reasons == ["TIME_LIMIT", "OVERSPEED", "RUNNING"]
    assert env.terminated.tolist() == [False, True, False]
    assert (env.step(np.zeros((3, 10))) != 0).tolist() == [False, False, True]
    assert env.episode_steps.tolist() == [1, 1, 2]


MASKED_CALLS = {
    "reset": lambda env, mask: env.reset(mask),
    "truncate": lambda env, mask: env.truncate(mask),
    "set_command": lambda env, mask: env.set_command(STILL, mask),
    "resume_episodes": lambda env, mask: env.resume_episodes(mask, env.get_episode_states()),
}


def assert_rejected_without_effect(call):
    env = make_flat_env(3)
    state = env.state_dict()
    with pytest.raises((UserError, ValueError), match="shape"):
        call(env)
    np.testing.assert_equal(env.state_dict(), state)


@pytest.mark.parametrize("method", MASKED_CALLS)
@pytest.mark.parametrize("shape", [(1,), (2,), (4,), (3, 1), (3, 3)], ids=str)
def test_a_mask_of_the_wrong_shape_is_rejected(method, shape):
    assert_rejected_without_effect(lambda env: MASKED_CALLS[method](env, np.ones(shape, bool)))


@pytest.mark.parametrize("shape", [(2, 10), (4, 10), (3, 9), (10, 3), (30,), (3, 1)], ids=str)
def test_actions_of_the_wrong_shape_are_rejected(shape):
    assert_rejected_without_effect(lambda env: env.step(np.zeros(shape)))


def test_the_public_arrays_are_read_only():
    env = make_env()
    for view in (env.robot_states["position"], env.gaits["command"], env.actions):
        with pytest.raises(ValueError, match="read-only"):
            view[0] = 0


def sample_field_scenario(rng):
    field = make_rough_field(rng.integers(99), rng.integers(2, 9, 2))
    ramp = np.array([(0.5, 0, 1, 1, rng.uniform(-1, 1), 0, 0.2)])
    terrain = Terrain(oriented_boxes=ramp, height_fields=(field,))
    return Scenario(terrain, 0.2, CommandSchedule.from_command(Command(0.5, 0, 0, 0.9)))


@pytest.mark.parametrize("simulator", SIMULATORS)
@pytest.mark.parametrize("scenarios", [None, sample_field_scenario])
def test_a_loaded_state_continues_identically_through_resets(simulator, scenarios):
    original, restored = (LocomotionVecEnv(SETTINGS, 3, s, simulator, scenarios) for s in (0, 1))
    run_steps(restored, 1)
    run_steps(original, 5)
    state = original.state_dict()
    expected = run_steps(original, 12)
    restored.load_state_dict(state)
    np.testing.assert_equal(run_steps(restored, 12), expected)
    np.testing.assert_equal(restored.state_dict(), original.state_dict())


@pytest.mark.parametrize("simulator", SIMULATORS)
def test_the_state_of_an_environment_that_was_never_reset_loads(simulator):
    original, restored = (LocomotionVecEnv(SETTINGS, 2, seed, simulator) for seed in (0, 1))
    restored.load_state_dict(original.state_dict())
    np.testing.assert_equal(run_steps(restored, 2), run_steps(original, 2))


@pytest.mark.parametrize("simulators", [SIMULATORS, SIMULATORS[::-1]])
def test_the_other_simulators_state_loads_with_its_episodes_ended(simulators):
    original, restored = (LocomotionVecEnv(SETTINGS, 2, 0, simulator) for simulator in simulators)
    run_steps(original, 2)
    restored.load_state_dict(original.state_dict())
    assert (restored.termination_reasons == TerminationReason.TIME_LIMIT).all()
    run_steps(restored, 2)
    assert restored.running.all() and (restored.gaits["height"] > 0.9).all()


@pytest.mark.parametrize("simulator", SIMULATORS)
@pytest.mark.parametrize("diverges", [False, True])
def test_a_rewound_episode_repeats_its_trajectory_and_leaves_the_others(simulator, diverges):
    def run_actions():
        for action in actions:
            env.step(action)
        return env.robot_states["position"].copy(), env.get_observations()

    env = make_env(make_box_terrain((0, 1, 0, 1, 0.05)), [STILL] * 2, simulator)
    actions = np.random.default_rng(0).normal(0, 0.2, (4, 2, 10))
    run_actions()
    states = env.get_episode_states()
    expected = run_actions()
    if diverges:
        set_robot_state(env, gyro=[(0, 0, 0), (np.nan, 0, 0)])
    run_actions()
    assert env.terminated.tolist() == [False, diverges]
    env.resume_episodes(np.array([False, True]), states[1:])
    actual = run_actions()
    assert env.running.all() and env.episode_steps.tolist() == [16, 8]
    np.testing.assert_equal([values[1] for values in actual], [values[1] for values in expected])


def test_state_loads_by_field_name_and_a_missing_field_becomes_zero():
    env = LocomotionVecEnv(SETTINGS, 2, 0)
    run_steps(env, 3)
    state, expected = env.state_dict(), env.state_dict()
    fields = state["envs"]
    np.testing.assert_array_equal(fields["robot"]["position"], env.robot_states["position"])
    assert fields["gait"].pop("heading_error").all()
    fields["robot"] = dict(reversed(fields["robot"].items())) | {"unknown_field": np.ones(2)}
    run_steps(env, 2)
    env.load_state_dict(state)
    expected["envs"]["gait"]["heading_error"][:] = 0
    np.testing.assert_equal(env.state_dict(), expected)


def test_a_state_with_shorter_arrays_loads():
    records = np.ones(2, [("table", float, (3, 2)), ("count", int)])
    pack_fields({"table": np.full((2, 1, 2), 7.0)}, records)
    assert records["table"].tolist() == [[[7, 7], [0, 0], [0, 0]]] * 2
    assert records["count"].tolist() == [0, 0]
