"""The arrays of a batch of environments, and the launching of kernels on them."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from omniloco_ray.robots.model import RobotModel
from omniloco_ray.sim.kernel_settings import build_kernel_settings
from omniloco_ray.sim.kernels.launcher import get_cpu_launcher
from omniloco_ray.sim.kernels.records import SCENARIO
from omniloco_ray.sim.kernels.reset import reset_episode
from omniloco_ray.sim.named_fields import pack_fields, unpack_fields
from omniloco_ray.sim.scenario import Scenario
from omniloco_ray.sim.settings import EnvSettings
from omniloco_ray.sim.terminations import TerminationReason
from omniloco_ray.sim.terrain_batch import TerrainBatch


def _pack_scenarios(scenarios: Sequence[Scenario]) -> np.ndarray:
    packed = np.zeros(len(scenarios), SCENARIO)
    schedule = packed["schedule"]
    for index, scenario in enumerate(scenarios):
        count = schedule["count"][index] = len(scenario.schedule.commands)
        schedule["commands"][index, :count] = scenario.schedule.commands
        schedule["start_steps"][index, 1:count] = scenario.schedule.change_steps
    packed["yaw_rad"] = [scenario.yaw_rad for scenario in scenarios]
    packed["terrain_type"] = [scenario.terrain_type for scenario in scenarios]
    packed["objective"] = [scenario.terrain.objective for scenario in scenarios]
    return packed


class EnvBatch:
    """Every environment's record and terrain, for one robot."""

    def __init__(self, robot: RobotModel, settings: EnvSettings, num_envs: int) -> None:
        self._launcher = get_cpu_launcher(robot)
        self.model, self.dtypes = self._launcher.model, self._launcher.dtypes
        self.envs = np.zeros(num_envs, self.dtypes.env)
        self.envs["episode"]["termination_reason"] = TerminationReason.TIME_LIMIT
        self.terrains = TerrainBatch(self.envs["terrain"])
        self.settings = build_kernel_settings(settings)

    def launch(self, kernel: Callable[..., None], *arrays: Any) -> None:
        """Run `kernel` over the batch, with `arrays` as its last arguments."""
        self._launcher.launch(kernel, self.envs, self.terrains.arrays, self.settings, arrays)

    def start_episodes(self, env_ids: np.ndarray, scenarios: Sequence[Scenario], seed: int) -> None:
        """Reset each of `env_ids` to the scenario at the same index."""
        self.terrains.set_terrains(env_ids.tolist(), [scenario.terrain for scenario in scenarios])
        scenario_ids = np.full(len(self.envs), -1)
        scenario_ids[env_ids] = np.arange(len(env_ids))
        self.launch(reset_episode, scenario_ids, _pack_scenarios(scenarios), seed)

    def state_dict(self) -> dict[str, Any]:
        """Return copies of every record field by name, and of the terrains' shapes."""
        return {"envs": unpack_fields(self.envs)} | self.terrains.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore what `state_dict` returned for as many environments."""
        pack_fields(state["envs"], self.envs)
        self.terrains.load_state_dict(state)
