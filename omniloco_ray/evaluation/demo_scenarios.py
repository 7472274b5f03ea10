"""A task's scenarios, adapted for interactive use and videos."""

from dataclasses import replace

import numpy as np

from omniloco_ray.evaluation import protocol
from omniloco_ray.sim.scenario import Scenario, ScenarioSource
from omniloco_ray.sim.terrain import extend_borders


def make_demo_scenarios(task_name: str, facing_x: bool) -> ScenarioSource:
    """Return a task's scenarios. `facing_x` starts the robot perpendicular to ridges and stairs."""
    scenarios = protocol.make_scenarios(task_name)

    def sample_scenario(rng: np.random.Generator) -> Scenario:
        scenario = scenarios(rng)
        # An interactive episode has any duration, so a built-in map must not end in a drop.
        if task_name in protocol.TASKS:
            scenario = replace(scenario, terrain=extend_borders(scenario.terrain))
        return replace(scenario, yaw_rad=0.0) if facing_x else scenario

    return sample_scenario
