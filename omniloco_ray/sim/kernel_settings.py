"""The environment's settings as one record that kernels read."""

import numpy as np
from pydantic import BaseModel

from omniloco_ray.sim.kernels.records import MAX_CAMERAS, MAX_REWARD_TERMS
from omniloco_ray.sim.settings import EnvSettings
from omniloco_robot.common.camera_model import compute_lens_axes

_SECTIONS = ("episode", "randomisation", "depth_faults", "cameras")


def _make_section_dtype(section: BaseModel) -> np.dtype:
    """Each number, and each tuple of numbers, keeps its name."""
    fields = type(section).model_fields
    return np.dtype(
        [
            (name, np.int64 if fields[name].annotation is int else np.float64, np.shape(value))
            for name, value in section
            if isinstance(value, int | float | tuple)
        ],
        align=True,
    )


KERNEL_SETTINGS = np.dtype(
    [
        *((name, _make_section_dtype(getattr(EnvSettings(), name))) for name in _SECTIONS),
        ("strength", np.float64),  # of the randomisation in new episodes
        ("zero_command_stands", np.bool_),
        ("reward_terms", np.int64, MAX_REWARD_TERMS),  # indices in `REWARD_TERMS`; -1 for a user's
        ("reward_weights", np.float64, MAX_REWARD_TERMS),
        ("camera_count", np.int64),
        ("camera_position_m", np.float64, (MAX_CAMERAS, 3)),  # pelvis frame
        ("camera_axes", np.float64, (MAX_CAMERAS, 3, 3)),  # forward, right and down
        ("camera_blank", np.uint8, MAX_CAMERAS),
    ],
    align=True,
)


def build_kernel_settings(settings: EnvSettings) -> np.ndarray:
    """Return a (1,) array of `KERNEL_SETTINGS`, without reward terms."""
    array = np.zeros(1, KERNEL_SETTINGS)
    record, mounts = array[0], settings.cameras.mounts.values()
    for section in _SECTIONS:
        for name in record[section].dtype.names:
            record[section][name] = getattr(getattr(settings, section), name)
    record["strength"], record["camera_count"] = settings.randomisation.strength, len(mounts)
    record["zero_command_stands"] = settings.commands.zero_command == "stand"
    for index, mount in enumerate(mounts):
        record["camera_position_m"][index] = mount.position_m
        record["camera_axes"][index] = compute_lens_axes(
            np.radians([mount.yaw_deg, mount.pitch_down_deg, 0])
        )
    return array
