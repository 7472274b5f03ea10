"""Append visual-only geoms to a MuJoCo scene."""

import mujoco
import numpy as np
from numpy.typing import ArrayLike

Rgba = tuple[float, float, float, float]

ORANGE = (0.95, 0.42, 0.08, 1)
DARK_GREY = (0.16, 0.17, 0.2, 1)
LIGHT_GREY = (0.78, 0.8, 0.84, 1)


def add_geom(
    scene: mujoco.MjvScene,
    geom_type: mujoco.mjtGeom,
    colour: Rgba,
    size_m: ArrayLike,
    position_m: ArrayLike,
    axes: np.ndarray,
) -> mujoco.MjvGeom:
    """Append a geom and return it. The rows of `axes` are its axes in the world frame."""
    geom = scene.geoms[scene.ngeom]
    scene.ngeom += 1
    mujoco.mjv_initGeom(
        geom,
        geom_type,
        np.array(size_m, float),
        np.array(position_m, float),
        axes.T.ravel(),
        np.array(colour, np.float32),
    )
    return geom


def add_connector(
    scene: mujoco.MjvScene,
    geom_type: mujoco.mjtGeom,
    colour: Rgba,
    radius_m: float,
    end_points_m: ArrayLike,
) -> None:
    """Append a capsule, cylinder or arrow between the (2, 3) `end_points_m`."""
    geom = add_geom(scene, geom_type, colour, np.zeros(3), np.zeros(3), np.eye(3))
    mujoco.mjv_connector(geom, geom_type, radius_m, *np.ascontiguousarray(end_points_m))
