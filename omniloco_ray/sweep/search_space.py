"""The [sweep] table, and the setting overrides that it generates for each trial."""

import itertools
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, model_validator

from omniloco_ray.config.loading import (
    RESUME_OVERRIDABLE_KEYS,
    KeyPath,
    flatten_dict,
    iterate_leaves,
)
from omniloco_ray.config.settings import Seed, Settings
from omniloco_ray.policy.stages import Stage
from omniloco_ray.sim.settings import Simulator
from omniloco_robot.common.schema import (
    Count,
    Positive,
    PositiveRange,
    Range,
    SettingsModel,
    UserError,
    validate_model,
)

MAX_TRIALS = 1000


class HeldOut(SettingsModel):
    """The episodes that every trial is scored on."""

    terrains: Annotated[tuple[str, ...], Field(min_length=1)] = (
        *("easy", "ridge-hard", "stair-hard", "block-hard"),
        "flight",
    )
    episodes: Annotated[int, Field(ge=1, le=100_000)] = 100
    sim: Simulator = "fast"
    seed: Seed = 1
    """Differs from `eval`'s 0, so that a trial is selected and reported on different episodes."""


class Sweep(SettingsModel):
    """The [sweep] table of a settings file."""

    stage: Stage = "teacher"
    init: str | None = None
    """A policy of that stage that every trial starts from."""
    parent: str | None = None
    """The blind policy for a teacher, or the teacher for a student; by default the shipped one."""
    grid: dict[str, Any] = Field({})
    """Settings, each with a list of values. Every combination is tried."""
    simplex: tuple[str, ...] = ()
    """Terrain types whose mix is drawn at random."""
    concentration: Positive = 1.0
    """Dirichlet concentration of `simplex`: 1 is uniform, and higher gives more even mixes."""
    uniform: dict[str, Any] = Field({})
    """Settings, each with the [low, high] that it is drawn from."""
    log_uniform: dict[str, Any] = Field({})
    draws: Count = 6
    """Random draws, each of which is tried with the whole grid."""
    seed: Seed = 0
    """Seed of the random draws."""
    rounds: Annotated[int, Field(ge=1, le=100)] = 4
    """A trial is scored this many times, at equal fractions of its bound."""
    first_cut: Count = 1
    """At this round, and at each doubling of it, candidates in the worse half stop."""
    held_out: HeldOut = HeldOut()

    @model_validator(mode="after")
    def _check_search_space(self) -> Self:
        if not (self.grid or self.simplex or self.uniform or self.log_uniform):
            raise ValueError("nothing varies. Give a grid, simplex, uniform or log_uniform")
        if self.simplex and len(set(self.simplex)) < max(len(self.simplex), 2):
            raise ValueError("simplex needs two or more terrain types, each named once")
        return self

    def count_draws(self) -> int:
        """Return `draws`, or 1 if nothing is drawn at random."""
        has_ranges = any(_list_entries(table) for table in (self.uniform, self.log_uniform))
        return self.draws if self.simplex or has_ranges else 1


class _Ranges(SettingsModel):
    uniform: dict[str, Range]
    log_uniform: dict[str, PositiveRange]


def _list_entries(table: Mapping[str, Any]) -> list[tuple[KeyPath, Any]]:
    # A quoted "ppo.epochs" is a path too, but a reward's or a terrain's name may contain dots.
    return [
        ((*first.split(".", 2 if first.startswith("terrain") else 1), *rest), value)
        for (first, *rest), value in iterate_leaves(table)
    ]


def _unflatten_dict(values: Mapping[KeyPath, Any]) -> dict[str, Any]:
    root: dict[str, Any] = {}
    for (*parents, name), value in values.items():
        table = root
        for parent in parents:
            table = table.setdefault(parent, {})
        table[name] = value
    return root


def _sample_draws(sweep: Sweep, base_settings: Settings, path: Path) -> list[dict[KeyPath, Any]]:
    """Return the random draws, or one empty draw if the sweep has only a grid."""
    tables = {name: dict(_list_entries(getattr(sweep, name))) for name in _Ranges.model_fields}
    dotted_tables = {
        name: {".".join(key): value for key, value in table.items()}
        for name, table in tables.items()
    }
    ranges = validate_model(_Ranges, dotted_tables, f"{path} [sweep]")
    base_values = dict(flatten_dict(base_settings.model_dump()))
    rng = np.random.default_rng(sweep.seed)
    draws = []
    for _ in range(sweep.count_draws()):
        weights = rng.dirichlet([sweep.concentration] * len(sweep.simplex)).round(3).tolist()
        draw: dict[KeyPath, Any] = {
            ("terrain", "mix", terrain_type): weight
            for terrain_type, weight in zip(sweep.simplex, weights, strict=True)
        }
        for distribution, table in tables.items():
            for key, value_range in zip(table, getattr(ranges, distribution).values(), strict=True):
                if distribution == "uniform":
                    value = rng.uniform(*value_range)
                else:
                    value = np.exp(rng.uniform(*np.log(value_range)))
                is_integer = isinstance(base_values.get(".".join(key)), int)
                draw[key] = round(value) if is_integer else float(f"{value:.4g}")
        draws.append(draw)
    return draws


def generate_overrides(sweep: Sweep, base_settings: Settings, path: Path) -> list[dict[str, Any]]:
    """Return each trial's nested overrides: every random draw with every grid point.

    `base_settings` determines which drawn values are integers. `path` prefixes error messages.
    """
    grid = dict(_list_entries(sweep.grid))
    for key, values in grid.items():
        if not (isinstance(values, list) and values):
            raise UserError(f"{path}: sweep.grid.{'.'.join(key)}: give a list of values to try.")
    tables = (sweep.grid, sweep.uniform, sweep.log_uniform)
    names = [key for table in tables for key, _ in flatten_dict(table)]
    if sweep.simplex:
        names.append("terrain.mix")
    for name, prefix in itertools.permutations(names, 2):
        if f"{name}.".startswith(f"{prefix}."):
            raise UserError(f"{path}: sweep: {prefix} is varied twice. Keep one.")
    if fixed_keys := [name for name in names if name in RESUME_OVERRIDABLE_KEYS]:
        raise UserError(
            f"{path}: sweep: {fixed_keys[0]} cannot vary. Set it once, outside [sweep]."
        )
    trial_count = math.prod(map(len, grid.values())) * sweep.count_draws()
    if trial_count > MAX_TRIALS:
        raise UserError(f"{path} defines {trial_count:,} trials, and the limit is {MAX_TRIALS:,}.")
    return [
        _unflatten_dict(draw | dict(zip(grid, grid_point, strict=True)))
        for draw in _sample_draws(sweep, base_settings, path)
        for grid_point in itertools.product(*grid.values())
    ]
