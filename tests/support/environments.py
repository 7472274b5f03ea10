"""Small environments and MuJoCo models that several test files use."""

import itertools

import mujoco
import numpy as np

from omniloco_ray.robots import CASSIE
from omniloco_ray.sim.commands import CommandSchedule
from omniloco_ray.sim.course_file import CourseSpec
from omniloco_ray.sim.reduced_model import get_reduced_model
from omniloco_ray.sim.scenario import Scenario
from omniloco_ray.sim.settings import EnvSettings
from omniloco_ray.sim.terrain import HeightField, Terrain
from omniloco_ray.sim.vec_env import LocomotionVecEnv
from omniloco_robot.common.commands import Command

SIMULATORS = ("fast", "reference")
STILL = (0, 0, 0, 0.9)
FOOT_CAPSULES = get_reduced_model(CASSIE).foot_capsules


def make_env(terrain=None, commands=(STILL,), simulator="fast", yaw=0.0, robot=CASSIE, **episode):
    """Return a reset environment with a nominal, noise-free robot for each command."""
    command_cycle = itertools.cycle(commands)
    settings = EnvSettings(randomisation={"strength": 0}, episode=episode)

    def make_scenario(rng):
        schedule = CommandSchedule.from_command(Command(*next(command_cycle)))
        return Scenario(terrain or Terrain(), yaw, schedule)

    env = LocomotionVecEnv(settings, len(commands), 0, simulator, make_scenario, robot)
    env.reset()
    return env


def make_flat_env(num_envs, seed=0, simulator="fast", **settings):
    """Return a reset environment on flat terrain, with random commands and `settings`."""
    settings = EnvSettings(terrain={"mix": {"flat": 1}}, **settings)
    env = LocomotionVecEnv(settings, num_envs, seed, simulator)
    env.reset()
    return env


def make_box_terrain(*rows):
    """Return a terrain of boxes, each (x_min, x_max, y_min, y_max, top) in m."""
    return Terrain(np.array(rows, float))


def make_course_terrain(**tables):
    """Return the terrain of a course file with those tables."""
    return CourseSpec(**tables).build_course().terrain


def make_rough_field(seed, shape=(25, 33), centre_m=(0.2, -0.1), size_m=(4, 3.6), height_m=0.08):
    """Return a height field of independent, uniform samples."""
    heights_m = np.random.default_rng(seed).uniform(0, height_m, shape)
    return HeightField(heights_m, centre_m, size_m)


def set_robot_state(env, **fields):
    """Set fields of the robots' state, in either simulator, and continue their episodes."""
    robots = env.batch.envs["robot"]
    for name, value in fields.items():
        robots[name] = value
    if simulations := getattr(env.physics, "simulations", None):
        simulations.qpos[:, :7] = np.column_stack([robots["position"], robots["orientation"]])
        simulations.qvel[:, :6] = np.column_stack([robots["velocity"], robots["gyro"]])
    env.resume_episodes(np.ones(env.num_envs, bool), env.get_episode_states())


def compile_model(spec, robot=None):
    """Return MuJoCo's model and data, in the pose of Cassie's state record `robot` if given."""
    model = spec.compile()
    data = mujoco.MjData(model)
    if robot is not None:
        data.qpos[:7] = *robot["position"], *robot["orientation"]
        for name, angle in zip(get_reduced_model(CASSIE).joint_names, robot["angles"], strict=True):
            data.joint(name).qpos = angle
    mujoco.mj_forward(model, data)
    return model, data
