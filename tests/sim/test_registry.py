"""Users' own reward terms and terrain generators."""

import numpy as np
import pytest

from omniloco_ray.sim.settings import EnvSettings
from omniloco_ray.sim.terrain import Terrain
from omniloco_ray.sim.vec_env import LocomotionVecEnv
from omniloco_robot.common.schema import UserError
from tests.support.environments import make_flat_env

ZERO_ACTION = np.zeros((1, 10))


def compute_height_reward(state):
    return state.gait["height"]


def compute_nan_reward(state):
    return state.gait["height"] * np.nan


def generate_platform(rng, difficulty):
    return Terrain(np.array([[-1, 1, -1, 1, difficulty]]))


def generate_reversed_box(rng, difficulty):
    return Terrain(np.array([[1, -1, -1, 1, 0.1]]))


def test_users_name_their_own_terrain_and_reward_in_the_settings():
    env = LocomotionVecEnv(
        EnvSettings(
            terrain={"mix": {f"{__name__}:generate_platform": 3}},
            reward={f"{__name__}:compute_height_reward": 2},
        ),
        1,
        0,
    )
    env.reset()
    assert env.robot_states["position"][0, 2] == pytest.approx(2.01)
    assert env.step(ZERO_ACTION)[0] == pytest.approx(2.02, abs=0.02)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"reward": {f"{__name__}:compute_nan_reward": 1}}, "compute_nan_reward.*not finite"),
        ({"reward": {f"{__name__}:absent": 1}}, "Cannot load the reward term"),
        ({"reward": {"velocty": 1}}, "no reward term 'velocty'. Choose from velocity"),
        (
            {"terrain": {"mix": {f"{__name__}:generate_reversed_box": 1}}},
            "generate_reversed_box.*expected x_min < x_max",
        ),
    ],
)
def test_the_error_names_an_invalid_function(settings, message):
    with pytest.raises(UserError, match=message):
        env = LocomotionVecEnv(EnvSettings(**settings), 1, 0)
        env.reset()
        env.step(ZERO_ACTION)


@pytest.mark.parametrize(
    ("returned", "description"),
    [
        (1.0, r"float64 of shape \(\)"),
        (np.ones(1), r"float64 of shape \(1,\)"),
        (np.ones((1, 3)), r"float64 of shape \(1, 3\)"),
        (np.ones((3, 2)), r"float64 of shape \(3, 2\)"),
        (np.ones(3, complex), "complex128"),
        (["1", "2", "3"], "<U1"),
        ([1, [2, 3], 4], "a ragged sequence"),
        (None, "None"),
    ],
)
def test_a_reward_term_must_return_one_number_for_each_robot(returned, description, monkeypatch):
    monkeypatch.setitem(globals(), "compute_height_reward", lambda state: returned)
    env = make_flat_env(3, reward={f"{__name__}:compute_height_reward": 1})
    with pytest.raises(
        UserError, match=rf"compute_height_reward'.*shape \(3,\).*returned {description}"
    ):
        env.step(np.zeros((3, 10)))
