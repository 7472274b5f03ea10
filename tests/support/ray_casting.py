"""Sensor readings from MuJoCo's ray caster, for the first robot of an environment."""

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from tests.support.environments import compile_model
from tests.support.mujoco_terrain import add_terrain


def cast_ray(model, data, start, direction):
    """Return the distance to the first geom along a ray, or infinity."""
    start, direction = np.array(start), np.array(direction, float)
    distance = mujoco.mj_ray(model, data, start, direction, None, 1, -1, None)
    return np.inf if distance < 0 else distance


def cast_height_map(env, terrain):
    """Return the (60, 40) heights of `terrain` from the base, in m."""
    model, data = compile_model(add_terrain(mujoco.MjSpec(), terrain))
    state = env.robot_states[0]
    yaw = Rotation.from_quat(state["orientation"].copy(), scalar_first=True).as_euler("ZYX")[0]
    ahead, left = np.meshgrid(
        np.linspace(-1.475, 1.475, 60), np.linspace(-0.975, 0.975, 40), indexing="ij"
    )
    offsets = np.column_stack([ahead.ravel(), left.ravel(), np.full(2400, 9)])
    starts = state["position"] + Rotation.from_euler("Z", yaw).apply(offsets)
    return np.reshape([9 - cast_ray(model, data, start, (0, 0, -1)) for start in starts], (60, 40))


def cast_depth_images(env, terrain):
    """Return (cameras, rows, columns) depths up to 3 m, and the count of pixels on the robot.

    The first capsule, which bounds the base, is left out.
    """
    spec, state = add_terrain(mujoco.MjSpec(), terrain), env.robot_states[0].copy()
    capsule_type = mujoco.mjtGeom.mjGEOM_CAPSULE
    for capsule, ends in zip(env.robot.capsules[1:], state["capsules"][1:], strict=True):
        spec.worldbody.add_geom(
            type=capsule_type, size=(capsule.radius_m, 0, 0), fromto=ends.ravel()
        )
    model, data = compile_model(spec)
    base_rotation = Rotation.from_quat(state["orientation"], scalar_first=True)
    _, height, width = env.settings.cameras.shape
    focal_length, count = height / 2 / np.tan(np.radians(29)), height * width
    rows, columns = np.mgrid[:height, :width].reshape(2, -1)
    offsets = np.column_stack([(width - 1) / 2 - columns, (height - 1) / 2 - rows])
    rays = np.column_stack([np.ones(count), offsets / focal_length])
    images, robot_pixel_count = [], 0
    for mount in env.settings.cameras.mounts.values():
        rotation = base_rotation * Rotation.from_euler("ZY", [mount.yaw_deg, 60], degrees=True)
        origin = state["position"] + base_rotation.apply(mount.position_m)
        directions = rotation.apply(rays).ravel()
        geom_ids, depths = np.empty(count, np.int32), np.empty(count)
        mujoco.mj_multiRay(
            model, data, origin, directions, None, True, -1, geom_ids, depths, None, count, 99
        )
        images.append(np.where(geom_ids < 0, 3, np.minimum(depths, 3)).reshape(height, width))
        robot_pixel_count += (model.geom_type[geom_ids[geom_ids >= 0]] == capsule_type).sum()
    return np.array(images), robot_pixel_count


def assert_depth_matches_rays(env, terrain):
    """Compare noise-free images within 2 mm, and return the count of pixels on the robot."""
    expected, robot_pixel_count = cast_depth_images(env, terrain)
    actual = np.minimum(env.cameras.render_raw_images(with_faults=False)[0], 3)
    # A ray that grazes an edge may fall on either side of it, or miss a field's crest.
    max_error_count = 4 if terrain.height_fields else 2
    assert (np.abs(actual - expected) > 0.002).sum(axis=(1, 2)).max() <= max_error_count
    return robot_pixel_count
