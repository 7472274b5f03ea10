"""`RobotModel`'s sizes, frames and mirror maps."""

from dataclasses import replace

import mujoco
import numpy as np
import pytest

from omniloco_ray.robots import CASSIE
from omniloco_ray.robots.model import compute_standing_frames
from omniloco_ray.sim.mujoco_model import build_robot_spec
from omniloco_robot.common import observation
from tests.support.environments import compile_model

ACTION_SOURCE = np.array([5, 6, 7, 8, 9, 0, 1, 2, 3, 4])
ACTION_SIGN = [-1, -1, 1, 1, 1] * 2


def test_cassies_observation_layout_is_the_runtimes():
    assert (CASSIE.action_size, CASSIE.observation_size) == (10, observation.SIZE)
    assert CASSIE.command_slice == observation.COMMAND
    assert len(CASSIE.observation_centre) == len(CASSIE.observation_std) == observation.SIZE


def test_cassies_mirror_maps_swap_the_legs_and_negate_lateral_quantities():
    np.testing.assert_array_equal(CASSIE.action_mirror, [ACTION_SOURCE, ACTION_SIGN])
    motors, passive = [*ACTION_SOURCE + 7, *ACTION_SOURCE + 17], [29, 30, 27, 28, 33, 34, 31, 32]
    source = [*range(7), *motors, *passive, *range(35, 39)]
    sign = [1, -1, 1, -1, -1, 1, -1, *ACTION_SIGN * 2, *[1] * 8, 1, -1, -1, 1]
    np.testing.assert_array_equal(CASSIE.observation_mirror, [source, sign])


@pytest.mark.parametrize("seed", range(3))
def test_a_mirrored_action_gives_the_reflected_pose_in_mujoco_for_any_motor_order(seed):
    rng = np.random.default_rng(seed)
    robot = replace(CASSIE, motors=tuple(CASSIE.motors[index] for index in rng.permutation(10)))
    action, (source, sign), positions = rng.uniform(-0.5, 0.5, 10), robot.action_mirror, []
    for offsets, sides in ((action, ("left", "right")), (sign * action[source], ("right", "left"))):
        model, data = compile_model(build_robot_spec(robot))
        for motor, offset in zip(robot.motors, offsets, strict=True):
            data.joint(motor.joint).qpos += offset
        mujoco.mj_kinematics(model, data)
        positions.append(np.array([data.body(f"{side}-foot").xipos for side in sides]))
    np.testing.assert_allclose(positions[0] * (1, -1, 1), positions[1], atol=1e-9)


def test_the_mirror_of_a_robot_without_passive_joints_is_its_own_inverse():
    source, sign = replace(CASSIE, passive_joints=()).observation_mirror
    values = np.arange(1, 32)
    np.testing.assert_array_equal(sign * (sign * values[source])[source], values)


def test_standing_frames_match_mujocos_kinematics():
    _, data = compile_model(build_robot_spec(CASSIE))
    for name, (origin, rotation) in compute_standing_frames(CASSIE.links).items():
        np.testing.assert_allclose(origin, data.body(name).xpos - (0, 0, 1.01), atol=1e-9)
        np.testing.assert_allclose(rotation.ravel(), data.body(name).xmat, atol=1e-9)
