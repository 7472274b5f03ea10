"""The Gymnasium environments, their keywords, and `Agent` in them."""

import ctypes.util
import os
import re
import subprocess
import sys
import warnings

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from scipy.spatial.transform import Rotation

from omniloco_ray.policy.agent import Agent
from omniloco_ray.sim.settings import EnvSettings
from omniloco_robot.common.schema import UserError
from tests.support.environments import set_robot_state
from tests.support.paths import ROOT

ENV_ID = "omniloco/Cassie-v0"
both_environments = pytest.mark.parametrize("make", [gymnasium.make, gymnasium.make_vec])


@both_environments
def test_one_reward_weight_leaves_the_others_at_their_defaults(make):
    settings = {"reward": {"power": -0.001, "swing": 0, "fall": -5}}
    env = make(ENV_ID, settings=settings).unwrapped.world
    assert env.settings.reward == EnvSettings().reward | settings["reward"]
    assert len(env.reward_names) == 17 and "swing" not in env.reward_names


@both_environments
def test_an_unknown_simulator_is_rejected(make):
    with pytest.raises(UserError, match=r"no simulator 'Fast'. Choose from fast, reference"):
        make(ENV_ID, simulator="Fast")


@both_environments
def test_max_episode_steps_truncates(make):
    env = make(ENV_ID, max_episode_steps=3, render_mode=None)
    env.reset(seed=0)
    actions = np.zeros(env.action_space.shape, np.float32)
    assert [bool(np.all(env.step(actions)[3])) for _ in range(3)] == [False, False, True]


def test_invalid_keyword_values_are_named():
    with pytest.raises(UserError, match=r"max_episode_steps.*got 0"):
        gymnasium.make_vec(ENV_ID, max_episode_steps=0)
    with pytest.raises(ValueError, match=r"render_mode.*got 'ansi'"):
        gymnasium.make_vec(ENV_ID, render_mode="ansi")


RENDER_SCRIPT = """
import gymnasium, numpy as np
from gymnasium.utils.env_checker import check_env
name = "omniloco_ray.sim.gym:omniloco/Cassie-v0"
keywords = {"render_mode": "rgb_array", "settings": {"terrain": {"mix": {"stairs": 1}}}}
def render_first_frame(env, seed):
    env.reset(seed=seed)
    return env.render()
single = gymnasium.make(name, simulator="reference", **keywords)
vector = gymnasium.make_vec(name, 2, **keywords)
frames = [render_first_frame(single, seed) for seed in (0, 1, 0)]
frames += [*render_first_frame(vector, 0), *render_first_frame(vector, 1)]
frames += render_first_frame(vector, 0)
vector.reset(options={"reset_mask": np.array([True, False])})
frames += vector.render()
np.save("frames.npy", frames)
single.close(), vector.close()
check_env(gymnasium.make(name).unwrapped)
"""


@pytest.mark.skipif(not ctypes.util.find_library("OSMesa"), reason="needs libosmesa6")
@pytest.mark.slow
def test_rgb_array_frames_show_each_robot_on_its_current_terrain(tmp_path):
    # In a new process, because MuJoCo's first import fixes the backend.
    environment = {name: value for name, value in os.environ.items() if name != "MUJOCO_GL"}
    subprocess.run([sys.executable, "-c", RENDER_SCRIPT], cwd=tmp_path, env=environment, check=True)
    frames = np.load(tmp_path / "frames.npy")
    assert frames.shape == (11, 480, 640, 3) and frames.dtype == np.uint8
    orange_pixels = frames[..., 0] > frames[..., 2].astype(int) + 60
    assert (orange_pixels.sum(axis=(1, 2)) > 1000).all()
    np.testing.assert_array_equal(frames[[0, 3, 4, 4]], frames[[2, 7, 8, 10]])
    assert len({frame.tobytes() for frame in frames[[3, 4, 5, 6, 9]]}) == 5


def test_the_teachers_actions_are_in_the_action_space_without_clipping():
    agent = Agent("teacher")
    settings = agent.settings | {"terrain": {"mix": {"forward_ledges": 1}}}
    env = gymnasium.make_vec(ENV_ID, 16, sensors=agent.sensors, settings=settings)
    observation, largest_rad = env.reset(seed=0)[0], 0
    for _ in range(150):
        actions = agent.act(observation)
        assert actions in env.action_space
        largest_rad = max(largest_rad, np.abs(actions).max())
        observation = env.step(actions)[0]
    assert np.pi / 2 < largest_rad < env.action_space.high.min()
    agent.policy.blind.head.bias.data += 10
    assert agent.act(observation) in env.action_space


def compute_first_action(make, camera_names):
    agent = Agent("student")
    mounts = agent.policy.spec.cameras.mounts
    settings = {
        "cameras": {"mounts": {name: mounts.get(name, mounts["front"]) for name in camera_names}},
        "terrain": {"mix": {"stairs": 1}},
        "randomisation": {"strength": 0},
    }
    return agent.act(make(ENV_ID, sensors=agent.sensors, settings=settings).reset(seed=0)[0])


@both_environments
def test_an_agent_matches_cameras_by_name(make):
    expected = compute_first_action(make, ["front", "back", "left", "right"])
    actual = compute_first_action(make, ["left", "front", "right", "back"])
    np.testing.assert_allclose(actual, expected, atol=1e-6)
    with pytest.raises(ValueError, match=r"needs the cameras.*'front'.*has.*'nose'"):
        compute_first_action(make, ["nose", "back", "left", "right"])


@pytest.mark.parametrize(
    "keywords", [{}, {"sensors": ("height_map", "depth", "privileged")}, {"simulator": "reference"}]
)
def test_gymnasiums_checker_passes(keywords):
    with warnings.catch_warnings(record=True) as caught_warnings:
        warnings.simplefilter("always")
        # MuJoCo has chosen this process's backend; another test renders in a subprocess.
        check_env(
            gymnasium.make(f"omniloco_ray.sim.gym:{ENV_ID}", **keywords).unwrapped,
            skip_render_check=True,
        )
    # Actions are in radians, where the checker would prefer -1 to 1.
    assert [c for c in caught_warnings if "symmetric and normalized" not in str(c.message)] == []


def test_the_vector_environment_resets_on_the_step_after_an_episode_ends():
    env = gymnasium.make_vec(
        f"omniloco_ray.sim.gym:{ENV_ID}",
        3,
        settings={"episode": {"steps": 4}},
        sensors=("height_map",),
    )
    env = gymnasium.wrappers.vector.RecordEpisodeStatistics(env)
    first, _ = env.reset(seed=1)
    steps = [env.step(np.zeros((3, 10), np.float32)) for _ in range(9)]
    assert [bool(truncated.all()) for _, _, _, truncated, _ in steps] == [0, 0, 0, 1, 0, 0, 0, 0, 1]
    assert steps[-1][4]["episode"]["l"].tolist() == [4] * 3
    assert not steps[4][1].any() and all(step[0] in env.observation_space for step in steps)
    np.testing.assert_array_equal(env.reset(seed=1)[0]["height_map"], first["height_map"])


@both_environments
def test_set_command_returns_the_observation_and_holds_until_the_episode_ends(make):
    env = make(ENV_ID, settings={"commands": {"change_step": (1, 1)}})
    env.reset(seed=0)
    command = np.float32([0.3, -0.1, 0.2, 0.8])
    assert (env.unwrapped.set_command(command)[..., 35:] == command).all()
    for _ in range(3):
        assert (env.step(np.zeros(env.action_space.shape))[0][..., 35:] == command).all()
    assert (env.reset()[0][..., 35:] != command).any()


@both_environments
def test_get_pose_returns_a_copy_of_the_true_pose(make):
    env = make(ENV_ID)
    env.reset(seed=0)
    orientation = Rotation.from_euler("ZY", (2.5, 0.1)).as_quat(scalar_first=True)
    set_robot_state(env.unwrapped.world, position=(1, 2, 9), orientation=orientation)
    pose = env.unwrapped.get_pose()
    env.step(np.zeros(env.action_space.shape))
    assert pose.position_m.shape == (*env.action_space.shape[:-1], 3)
    actual = np.concatenate(pose, axis=None)
    np.testing.assert_allclose(actual, [1, 2, 9, *orientation, 2.5])


def test_the_documented_steering_example_reaches_its_goal():
    [example] = re.findall("```py\n(.*?)```", (ROOT / "docs/library.md").read_text(), re.S)
    exec(example, names := {})
    assert abs(names["error_m"]) < 0.25
