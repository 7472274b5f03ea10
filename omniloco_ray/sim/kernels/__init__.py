"""Compiled inner loops, each written for one environment.

The decorators only mark a function. `compiler.py` binds the placeholders `model`, `dtypes` and
`hooks` to a robot and compiles it, and `launcher.py` runs it over a batch. Kernels use no heap.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, TypeVar, cast

if TYPE_CHECKING:
    from omniloco_ray.sim.kernels.records import RecordTypes
    from omniloco_ray.sim.reduced_model import ReducedModel

Function = TypeVar("Function", bound=Callable[..., Any])
Role = Literal["inline", "device", "kernel", "block_kernel"]
Record = Any
"""An element of a structured array, or a block or lane of `simd_record`. Fields are attributes."""


@dataclass(frozen=True)
class Placeholder:
    """A namespace whose attributes become compile-time constants."""

    name: str


model = cast("ReducedModel", Placeholder("model"))
dtypes = cast("RecordTypes", Placeholder("dtypes"))
hooks: Any = Placeholder("hooks")
"""The robot's own functions. `rigid_hooks.py` documents them."""

ROLES: dict[Callable[..., Any], Role] = {}


def inline_function(function: Function) -> Function:
    """Mark a function that is compiled into each of its callers."""
    ROLES[function] = "inline"
    return function


def device_function(function: Function) -> Function:
    """Mark a function that kernels call, and that is too large to inline."""
    ROLES[function] = "device"
    return function


def kernel(function: Function) -> Function:
    """Mark an entry point `(env, terrain, settings, index, *arrays)` for every environment."""
    ROLES[function] = "kernel"
    return function


def block_kernel(function: Function) -> Function:
    """Mark an entry point `(envs, terrains, settings, env_ids)` for running environments.

    It receives up to `simd.WIDTH` environments at a time.
    """
    ROLES[function] = "block_kernel"
    return function
