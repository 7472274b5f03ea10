"""Choose and check MuJoCo's OpenGL backend, which is fixed when MuJoCo is first imported."""

import ctypes.util
import importlib
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from omniloco_robot.common.schema import UserError


def require_library(name: str, purpose: str, package: str) -> None:
    """Raise `UserError` unless the system library lib`name` is installed."""
    if not ctypes.util.find_library(name):
        raise UserError(
            f"{purpose} needs the system library lib{name}. Install it with "
            f"'apt-get install {package}' on Debian or Ubuntu, or your system's equivalent."
        )


@contextmanager
def report_backend_errors() -> Iterator[None]:
    """Raise `UserError` if importing MuJoCo or creating an OpenGL context fails."""
    try:
        yield
    except Exception as error:
        # MuJoCo and PyOpenGL raise unrelated types, depending on what is missing.
        raise UserError(
            f"MuJoCo cannot start with MUJOCO_GL={os.environ.get('MUJOCO_GL', '')} "
            f"({type(error).__name__}: {' '.join(str(error).split())}). "
            "Install that backend's driver, or set MUJOCO_GL=osmesa to render in software."
        ) from error


def import_mujoco() -> None:
    """Import MuJoCo, which loads the backend that `MUJOCO_GL` names even if nothing is drawn."""
    with report_backend_errors():
        importlib.import_module("mujoco")


def has_display() -> bool:
    """Whether a window can open. Only Linux may be without a window system."""
    return sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY")))


def select_offscreen_backend() -> None:
    """Default to software rendering on Linux, where it is installed and MuJoCo is not loaded."""
    if (
        sys.platform == "linux"
        and "mujoco" not in sys.modules
        and ctypes.util.find_library("OSMesa")
    ):
        os.environ.setdefault("MUJOCO_GL", "osmesa")


def use_offscreen_backend() -> None:
    """Import MuJoCo with a backend that can render here, or raise `UserError`."""
    select_offscreen_backend()
    backend = os.environ.get("MUJOCO_GL", "").strip().lower()
    if not backend and "mujoco" in sys.modules and has_display():
        backend = "glfw"
    if sys.platform == "linux" and backend in ("", "osmesa"):
        require_library("OSMesa", "Video", "libosmesa6")
    import_mujoco()
    # Without a display, GLFW aborts the process.
    if backend not in ("osmesa", "egl") and not has_display():
        raise UserError(
            "There is no screen for MuJoCo's OpenGL backend. Set MUJOCO_GL=osmesa "
            "before MuJoCo is imported, to render in software."
        )
