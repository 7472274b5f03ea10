"""The environment in which a policy is evaluated or shown, with that policy's robot."""

from dataclasses import replace

import numpy as np

from omniloco_ray.evaluation import protocol
from omniloco_ray.evaluation.overrides import Overrides
from omniloco_ray.evaluation.task import Task
from omniloco_ray.policy.settings import PolicySpec
from omniloco_ray.robots import RobotModel
from omniloco_ray.sim.robot_settings import convert_height
from omniloco_ray.sim.scenario import Scenario, ScenarioSource
from omniloco_ray.sim.settings import Simulator
from omniloco_ray.sim.vec_env import LocomotionVecEnv

HEIGHT_KEY = "commands.height_m"
"""As an override, it is in the robot's own metres. A task's heights are Cassie's."""


def convert_scenario(scenario: Scenario, robot: RobotModel) -> Scenario:
    """Return a task's scenario with its height commands mapped to the robot's range."""
    commands = tuple(
        command._replace(height_m=convert_height(command.height_m, robot))
        for command in scenario.schedule.commands
    )
    return replace(scenario, schedule=replace(scenario.schedule, commands=commands))


def make_policy_env(
    spec: PolicySpec,
    task: Task,
    overrides: Overrides,
    num_envs: int,
    seed: np.random.SeedSequence,
    simulator: Simulator,
    scenarios: ScenarioSource,
) -> LocomotionVecEnv:
    """Return the environment of `task`, whose `scenarios` were made under `overrides`."""
    robot = spec.robot
    robot_overrides = {"episode.min_headroom_m": robot.min_headroom_m, **overrides}
    settings = protocol.build_task_settings(task, spec.cameras, robot_overrides)
    settings = settings.model_copy(update={"extra_observations": spec.extra_observations})

    def sample_scenario(rng: np.random.Generator) -> Scenario:
        scenario = scenarios(rng)
        return scenario if HEIGHT_KEY in overrides else convert_scenario(scenario, robot)

    return LocomotionVecEnv(settings, num_envs, seed, simulator, sample_scenario, robot)
