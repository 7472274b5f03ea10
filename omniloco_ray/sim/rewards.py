"""Resolve reward terms, and call users' functions of a step. See also `kernels/rewards.py`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from omniloco_ray.sim.kernels.records import MAX_REWARD_TERMS
from omniloco_ray.sim.kernels.rewards import REWARD_TERMS
from omniloco_ray.sim.registry import resolve_function
from omniloco_ray.sim.settings import EnvSettings
from omniloco_robot.common.schema import UserError


@dataclass(frozen=True)
class StepState:
    """The robots after a policy step. `kernels/records.py` lists the fields with their units."""

    robot: np.ndarray
    """(num_envs,) records of pose, velocities, torques and contacts."""
    gait: np.ndarray
    """(num_envs,) records of the command, and of measurements against the terrain."""
    action: np.ndarray
    """(num_envs, motors) in rad."""
    previous_action: np.ndarray
    fell: np.ndarray
    """(num_envs,) true where the episode has ended in a fall."""


StepFunction = Callable[[StepState], np.ndarray]


def resolve_reward_terms(weights: Mapping[str, float]) -> dict[str, StepFunction | None]:
    """Return the terms with a non-zero weight: a user's function, or None for a built-in one."""
    functions = {name: resolve_function(name, REWARD_TERMS, "reward term") for name in weights}
    terms = {n: None if n in REWARD_TERMS else f for n, f in functions.items() if weights[n]}
    if len(terms) > MAX_REWARD_TERMS:
        raise UserError(f"There are {len(terms)} reward terms; the limit is {MAX_REWARD_TERMS}.")
    return terms


def resolve_observations(settings: EnvSettings) -> dict[str, StepFunction]:
    """Return the function of each extra observation."""
    return {name: resolve_function(name, {}, "observation") for name in settings.extra_observations}


def resolve_termination(settings: EnvSettings) -> StepFunction | None:
    """Return the function of the extra termination, if there is one."""
    name = settings.episode.extra_termination
    return resolve_function(name, {}, "termination") if name else None


def evaluate_user_function(
    label: str, function: StepFunction, state: StepState, size: int | None = None
) -> np.ndarray:
    """Return (num_envs,) or (num_envs, size) values. Refuse other shapes, as some broadcast."""
    returned = function(state)
    expected_shape = (*state.fell.shape, size) if size else state.fell.shape
    try:
        values = np.asarray(returned)
    except ValueError:
        actual = "a ragged sequence"
    else:
        if values.shape == expected_shape and values.dtype.kind in "biuf":
            return values
        actual = "None" if returned is None else f"{values.dtype} of shape {values.shape}"
    raise UserError(
        f"The {label} must return {f'{size} real numbers' if size else 'one real number'} for each "
        f"robot, in an array of shape {expected_shape}, but it returned {actual}."
    )
