"""The key under which compiled kernels are cached on disk."""

import os
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from omniloco_ray.robots import CASSIE
from omniloco_ray.sim.kernels import ROLES, device_function, model
from omniloco_ray.sim.kernels.compiler import KernelCompiler
from omniloco_ray.sim.kernels.launcher import CpuLauncher
from omniloco_ray.sim.kernels.stepping import step_physics

KEY_SCRIPT = """
import importlib, pkgutil
from omniloco_ray.robots import CASSIE
from omniloco_ray.sim import kernels
from omniloco_ray.sim.kernels.launcher import CpuLauncher
for module in pkgutil.iter_modules(kernels.__path__):
    importlib.import_module(f"{kernels.__name__}.{module.name}")
compiler = CpuLauncher(CASSIE)._compiler
for function, role in kernels.ROLES.items():
    if role.endswith("kernel"):
        print(compiler.compile_entry_point(function).py_func.__qualname__)
"""
SOURCE = """
@device_function
def compute_term(x):
    return {expression}

def compute_total(x):
    return compute_term(x) + 1.0
"""


def compile_total(expression, constant=None):
    """Compile `SOURCE`, with `constant` both as the global `VALUE` and as `model.value`."""
    scope = {"device_function": device_function, "model": model, "VALUE": constant}
    scope["__name__"] = __name__
    exec(compile(SOURCE.format(expression=expression), __file__, "exec"), scope)
    compiler = KernelCompiler({"model": SimpleNamespace(value=constant)})
    compiled = compiler.compile_entry_point(scope["compute_total"])
    del ROLES[scope["compute_term"]]
    return compiled


def get_key(compiled):
    return compiled.py_func.__qualname__


def test_every_kernels_key_is_equal_in_two_processes():
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", KEY_SCRIPT], env=os.environ | {"PYTHONHASHSEED": seed}, text=True
        )
        for seed in "12"
    )
    assert "step_physics_" in first and "finish_step_" in first
    assert first == second


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (("2.0 * x",), ("3.0 * x",)),
        (("4.0 / x",), ("4.0 + x - 0.0",)),
        (("VALUE * x", 2.0), ("VALUE * x", 3.0)),
        (("model.value * x", 2.0), ("model.value * x", 3.0)),
        # The `repr` of these arrays omits the element that differs.
        (("VALUE[999] * x", np.full(2000, 2.0)), ("VALUE[999] * x", 2 + np.eye(1, 2000, 999)[0])),
    ],
    ids=["literal", "code", "global", "model", "array"],
)
def test_a_change_in_a_callee_changes_the_key_and_the_result(first, second):
    original, changed = compile_total(*first), compile_total(*second)
    assert get_key(original) == get_key(compile_total(*first)) != get_key(changed)
    assert original(2.0) < changed(2.0) == 7


def test_a_second_compilation_loads_from_the_disk_cache():
    compile_total("5.0 * x")(1.0)
    compiled = compile_total("5.0 * x")
    assert compiled(1.0) == 6
    assert compiled.stats.cache_hits and not compiled.stats.cache_misses


def test_the_physics_key_depends_on_the_robots_values_and_not_on_its_identity():
    motors = (replace(CASSIE.motors[0], kp_nm_per_rad=81), *CASSIE.motors[1:])
    original, renamed, changed = (
        get_key(CpuLauncher(robot)._compiler.compile_entry_point(step_physics))
        for robot in (CASSIE, replace(CASSIE, name="copy"), replace(CASSIE, motors=motors))
    )
    assert original == renamed != changed
