"""Run kernels over a batch of environments on the CPU."""

import importlib
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from omniloco_ray.robots.model import RobotModel
from omniloco_ray.sim.kernels import ROLES
from omniloco_ray.sim.kernels.compiler import KernelCompiler
from omniloco_ray.sim.kernels.records import RecordTypes, TerrainArrays, TerrainView
from omniloco_ray.sim.kernels.simd import WIDTH
from omniloco_ray.sim.reduced_model import get_reduced_model

_launched: Any = None
"""Replaced by the kernel when a loop below is compiled."""


def _loop_over_envs(
    envs: np.ndarray, terrains: TerrainArrays, settings: np.ndarray, arrays: tuple[Any, ...]
) -> None:
    for index in range(len(envs)):
        terrain = TerrainView(envs[index].terrain, terrains[0][index], terrains[1])
        _launched(envs[index], terrain, settings[0], index, *arrays)


def _loop_over_blocks(
    envs: np.ndarray, terrains: TerrainArrays, settings: np.ndarray, env_ids: np.ndarray
) -> None:
    for first in range(0, len(env_ids), WIDTH):
        _launched(envs, terrains, settings[0], env_ids[first : first + WIDTH])


class CpuLauncher:
    """Compiles kernels for one robot on first use, and runs them in the calling thread."""

    def __init__(self, robot: RobotModel) -> None:
        self.model = get_reduced_model(robot)
        self.dtypes = RecordTypes(self.model)
        hooks = importlib.import_module(f"{__package__}.{robot.hooks}_hooks")
        self._compiler = KernelCompiler(
            {"model": self.model, "dtypes": self.dtypes, "hooks": hooks}
        )
        self._loops: dict[Callable[..., None], Callable[..., None]] = {}

    def launch(
        self,
        kernel: Callable[..., None],
        envs: np.ndarray,
        terrains: TerrainArrays,
        settings: np.ndarray,
        arrays: tuple[Any, ...],
    ) -> None:
        """Run a `kernel` or `block_kernel` on (num_envs,) `envs`, with (1,) `settings`."""
        in_blocks = ROLES[kernel] == "block_kernel"
        if kernel not in self._loops:
            loop = _loop_over_blocks if in_blocks else _loop_over_envs
            self._loops[kernel] = self._compiler.compile_entry_point(loop, _launched=kernel)
        if in_blocks:
            running_ids = np.flatnonzero(envs["episode"]["termination_reason"] == 0)
            self._loops[kernel](envs, terrains, settings, running_ids)
        else:
            self._loops[kernel](envs, terrains, settings, arrays)


@cache
def get_cpu_launcher(robot: RobotModel) -> CpuLauncher:
    """Return the process's one launcher for `robot`."""
    return CpuLauncher(robot)
