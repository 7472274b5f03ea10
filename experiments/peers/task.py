"""The blind stage's task for the peers: the same fast simulator, rewards and schedules."""

import time
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_model

from omniloco_ray.config.loading import apply_flags, load_config
from omniloco_ray.learn.stage_spec import evaluate_schedule
from omniloco_ray.policy.networks import Normaliser
from omniloco_ray.sim.scenario import RandomScenarios
from omniloco_ray.sim.vec_env import LocomotionVecEnv
from omniloco_ray.storage.files import write_atomically

# Adam needs more updates for each sample than Muon, so the peers take smaller batches more often.
SETTINGS = apply_flags(load_config("default")["blind"], {"ppo": {"robots": 256, "epochs": 3}})
ACTION_SCALE_RAD = SETTINGS.ppo.deviation_rad
"""Both peers start with an action std of 1, which this scales to omniloco's."""
REWARD_SCALE = 1 - SETTINGS.ppo.discount
SAVE_INTERVAL_S = 10
_NORMALISER = Normaliser()


def normalise_observations(observations: np.ndarray) -> torch.Tensor:
    """Apply the normalisation of omniloco's policies."""
    return _NORMALISER(torch.from_numpy(observations))


def apply_schedules(env: LocomotionVecEnv, sample_count: int) -> None:
    """Set the curriculum for `sample_count`. Unlike omniloco's, the hills keep the first level."""
    curriculum = SETTINGS.curriculum
    assert isinstance(env.scenarios, RandomScenarios)
    env.scenarios.difficulty[:] = curriculum.start_level
    env.set_curriculum(
        evaluate_schedule(curriculum.randomisation, sample_count),
        evaluate_schedule(curriculum.penalties, sample_count),
    )


class PeriodicSaver:
    """Saves a module at most once per `SAVE_INTERVAL_S`."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._last_save_s = time.monotonic()

    def save_if_due(self, module: torch.nn.Module, sample_count: int) -> None:
        """Overwrite the file if the interval has elapsed."""
        if time.monotonic() > self._last_save_s + SAVE_INTERVAL_S:
            with write_atomically(self._path) as temporary_path:
                save_model(module, str(temporary_path))
            self._last_save_s = time.monotonic()
            print(f"{sample_count:,} samples", flush=True)
