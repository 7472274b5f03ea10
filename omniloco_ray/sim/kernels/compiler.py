"""Bind kernel functions to a robot, compile them with numba, and cache the machine code on disk."""

import hashlib
from collections.abc import Callable, Mapping
from enum import EnumMeta
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import binding
from numba.core.caching import InTreeCacheLocator
from platformdirs import user_cache_path

from omniloco_ray.sim.kernels import ROLES, Placeholder
from omniloco_robot.common.schema import UserError

_CACHE_DIRECTORY = Path(numba.config.CACHE_DIR or user_cache_path("omniloco")) / "kernels"
# These files define how code is generated, so they are part of every kernel's cache key.
_CODE_GENERATORS = ("compiler.py", "memory.py", "simd.py", "simd_record.py")
_OPTIONS: dict[str, Any] = {
    # No fast math: with it, freshly compiled and cached code round differently, and runs diverge.
    "error_model": "numpy",
    "_nrt": False,
    "no_cfunc_wrapper": True,
}


class _SharedCacheLocator(InTreeCacheLocator):
    """numba's own locators depend on the source's path, so each Ray job would compile again."""

    def get_cache_path(self) -> str:
        return str(_CACHE_DIRECTORY)

    # The digest in each function's name replaces numba's checks, which ignore callees.
    def get_source_stamp(self) -> int:
        return 0

    def get_disambiguator(self) -> str:
        return ""


class _Bound(NamedTuple):
    value: Any
    digest: str
    """Changes whenever the code generated for `value` would."""


def _compute_digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def _describe_constant(value: Any) -> object:
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tobytes()
    if isinstance(value, EnumMeta):
        return dict(value.__members__)
    if isinstance(value, type | ModuleType):
        return value.__name__, getattr(value, "_fields", None)
    return value


class KernelCompiler:
    """Compiles marked functions with each `Placeholder` replaced by one of `namespaces`."""

    def __init__(self, namespaces: Mapping[str, object]) -> None:
        self._namespaces = namespaces
        self._callees: dict[Callable[..., Any], _Bound] = {}
        sources = [Path(__file__).with_name(name).read_bytes() for name in _CODE_GENERATORS]
        # Nodes with different processors may share a home directory.
        self._toolchain = _compute_digest(sources, numba.__version__, binding.get_host_cpu_name())

    def compile_entry_point(self, function: Any, **replacements: Any) -> Callable[..., Any]:
        """Return `function` compiled for calls from Python. `replacements` override its globals."""
        user_locators = numba.config.CACHE_LOCATOR_CLASSES
        numba.config.CACHE_LOCATOR_CLASSES = f"{__name__}._SharedCacheLocator,InTreeCacheLocator"
        try:
            return numba.njit(cache=True, **_OPTIONS)(self._bind(function, replacements).value)
        except RuntimeError as error:
            raise UserError(
                f"Cannot write compiled kernels to {_CACHE_DIRECTORY}. "
                "Set NUMBA_CACHE_DIR to a writable directory."
            ) from error
        finally:
            numba.config.CACHE_LOCATOR_CLASSES = user_locators

    def _bind(self, function: Any, replacements: Mapping[str, Any]) -> _Bound:
        """Return a copy of `function` whose globals are compiled callees and constants."""
        code, scope = function.__code__, function.__globals__ | dict(replacements)
        bound = {n: self._resolve(scope[n], code.co_names) for n in code.co_names if n in scope}
        constants = [value for value in code.co_consts if value != function.__doc__]
        digests = [entry.digest for entry in bound.values()]
        digest = _compute_digest(self._toolchain, code.co_code, code.co_names, constants, digests)
        values = {name: entry.value for name, entry in bound.items()}
        copy = FunctionType(code, values | {"__name__": function.__module__})
        # The name keys the disk cache, and keeps two robots' symbols apart.
        copy.__qualname__ = f"{function.__name__}_{digest}"
        return _Bound(copy, digest)

    def _resolve(self, value: Any, attribute_names: tuple[str, ...]) -> _Bound:
        if isinstance(value, Placeholder):
            # numba treats the attributes of a module as constants.
            source, module = self._namespaces[value.name], ModuleType(value.name)
            names = [name for name in attribute_names if name in vars(source)]
            bound = {name: self._resolve(getattr(source, name), ()) for name in names}
            vars(module).update({name: entry.value for name, entry in bound.items()})
            return _Bound(module, _compute_digest([entry.digest for entry in bound.values()]))
        if isinstance(value, FunctionType):
            if value not in self._callees:
                copy, digest = self._bind(value, {})
                inline = ROLES[value] == "inline"
                jit = numba.njit(forceinline=inline, no_cpython_wrapper=True, **_OPTIONS)
                self._callees[value] = _Bound(jit(copy), _compute_digest(digest, inline))
            return self._callees[value]
        return _Bound(value, _compute_digest(_describe_constant(value)))
