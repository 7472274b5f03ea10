"""Episodes: terminations, pushes, symmetry and the border of the map."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from omniloco_ray.policy.agent import Agent
from omniloco_ray.robots import CASSIE
from omniloco_ray.sim.settings import EnvSettings
from omniloco_ray.sim.terminations import TerminationReason
from omniloco_ray.sim.terrain import Terrain
from omniloco_ray.sim.vec_env import LocomotionVecEnv
from tests.support.environments import make_box_terrain, make_env, make_flat_env, set_robot_state

ZERO_ACTION = np.zeros((1, 10))


def make_quaternion(axis, degrees):
    return Rotation.from_euler(axis, degrees, degrees=True).as_quat(scalar_first=True)


@pytest.mark.parametrize("simulator", ["fast", "reference"])
@pytest.mark.parametrize(
    ("terrain", "state", "expected"),
    [
        (
            None,
            {"position": (0, 0, 2), "orientation": make_quaternion("x", 14)},
            TerminationReason.RUNNING,
        ),
        (
            None,
            {"position": (0, 0, 2), "orientation": make_quaternion("x", 16)},
            TerminationReason.TILT,
        ),
        (
            None,
            {"position": (0, 0, 2), "orientation": make_quaternion("y", -16)},
            TerminationReason.TILT,
        ),
        (None, {"position": (0, 0, 2), "velocity": (1.0, 1.0, -3)}, TerminationReason.RUNNING),
        (None, {"position": (0, 0, 2), "velocity": (1.1, 1.1, 0)}, TerminationReason.OVERSPEED),
        (
            make_box_terrain((0.99, 1.01, -0.01, 0.01, 0.65)),
            {"position": (1, 0, 1.02)},
            TerminationReason.LOW_PELVIS,
        ),
        (
            make_box_terrain((1.165, 2, -1, 1, 2)),
            {"position": (1, 0, 1.02)},
            TerminationReason.BODY_HIT,
        ),
    ],
)
def test_each_termination_fires_at_its_threshold(simulator, terrain, state, expected):
    env = make_env(terrain, [(0.5, 0, 0, 0.9)], simulator, grace_steps=0)
    set_robot_state(env, **state)
    env.step(ZERO_ACTION)
    assert env.termination_reasons[0] == expected


def test_terminations_start_after_thirty_steps_and_freeze_the_robot():
    env = make_env()
    set_robot_state(env, position=(0, 0, 50), orientation=make_quaternion("x", 40))
    rewards = [env.step(ZERO_ACTION)[0] for _ in range(31)]
    frozen = env.robot_states["position"].copy()
    assert (env.episode_steps[0], env.termination_reasons[0]) == (31, TerminationReason.TILT)
    assert rewards[-1] != 0 and env.step(ZERO_ACTION)[0] == 0
    assert env.episode_steps[0] == 31 and (env.robot_states["position"] == frozen).all()


def test_an_episode_lasts_450_steps_and_its_command_changes_once():
    env = make_flat_env(8, commands={"height_m": (0.8, 0.9)}, randomisation={"strength": 0})
    agent, commands = Agent("blind"), []
    while env.running.any():
        commands.append(env.get_observations()[:, 35:])
        env.step(agent.act(env.get_observations()))
    changes = np.diff(commands, axis=0).any(axis=2)
    assert len(commands) == 450 and (env.termination_reasons == TerminationReason.TIME_LIMIT).all()
    assert (changes.sum(axis=0) == 1).all()
    np.testing.assert_array_equal(
        changes.argmax(axis=0) + 1, env.batch.envs["schedule"]["start_steps"][:, 1]
    )
    np.testing.assert_allclose(
        env.commanded_distances_m,
        np.linalg.norm(np.array(commands)[..., :2], axis=2).sum(0) / 50,
        rtol=1e-4,
    )


def test_pushes_have_the_configured_rate_and_force():
    episode = {"pushes_per_s": 1, "push_duration_s": (0.1, 0.1), "grace_steps": 99}
    env = make_flat_env(300, episode=episode)
    forces = []
    for _ in range(50):
        env.step(np.zeros((300, 10)))
        forces.append(np.linalg.norm(env.robot_states["push"], axis=1))
    forces = np.array(forces)
    assert (forces > 0).mean() == pytest.approx(0.1, rel=0.2)
    assert forces[forces > 0].min() >= 20 and forces.max() <= 100


def test_a_mirrored_scenario_gives_the_mirrored_observation_map_and_normalised_input():
    def mirror(values, mirror_map=CASSIE.observation_mirror):
        return mirror_map.sign * values[:, mirror_map.source]

    def normalise(observations):
        return (observations - CASSIE.observation_centre) / CASSIE.observation_std

    waves = np.array([[0.05, 1.0, 0.7, np.pi / 2]])
    boxes = np.array([(0.12, 0.93, 0.04, 0.71, 0.11), (-0.8, -0.42, -0.9, 0.2, 0.3)])
    reflected = Terrain(boxes[:, [0, 1, 3, 2, 4]] * (1, 1, -1, -1, 1), waves * (1, 1, -1, 1))
    env = make_env(Terrain(boxes, waves), [(0.4, 0.2, 0.3, 0.8)], yaw=0.4)
    mirrored_env = make_env(reflected, [(0.4, -0.2, -0.3, 0.8)], yaw=-0.4)
    for robots in (env.batch.envs["robot"], mirrored_env.batch.envs["robot"]):
        # The real pelvis is very slightly asymmetric.
        robots["centre"][0, 0, 1] = robots["inertia"][0, 0, 1, ::2] = 0
        robots["inertia"][0, 0, ::2, 1] = 0
    for action in np.random.default_rng(0).normal(0, 0.2, (8, 1, 10)):
        rewards = env.step(action), mirrored_env.step(mirror(action, CASSIE.action_mirror))
    original, mirrored = env.get_observations(), mirrored_env.get_observations()
    assert np.abs(original - mirrored).max() > 0.5
    np.testing.assert_allclose(mirror(original), mirrored, atol=0.02)
    np.testing.assert_allclose(mirror(normalise(original)), normalise(mirrored), atol=0.02)
    np.testing.assert_allclose(
        env.get_height_maps()[..., ::-1], mirrored_env.get_height_maps(), atol=1e-3
    )
    np.testing.assert_allclose(*rewards, atol=0.01)


@pytest.mark.parametrize("simulator", ["fast", "reference"])
def test_a_long_episode_walks_over_the_maps_border_without_a_fall(simulator):
    settings = EnvSettings(
        terrain={"mix": {"forward_ledges": 1}},
        episode={"steps": 3000},
        randomisation={"strength": 0},
    )
    env = LocomotionVecEnv(settings, 1, 0, simulator)
    env.reset()
    env.set_command((0.8, 0, 0, 0.9))
    x0, x1, _, _, top = env.get_terrain(0).boxes.T
    height_m = top[(x0 < 15) & (x1 >= 15)].item()
    set_robot_state(env, position=(15, 14.5, height_m + 1.01), orientation=make_quaternion("z", 45))
    agent = Agent("blind")
    for _ in range(150):
        env.step(agent.act(env.get_observations()))
    assert height_m > 3 and env.running[0] and (env.robot_states["position"][0, :2] > 15.3).all()
