"""Draw an episode's dynamics and sensor errors. At strength 0 they are the nominal ones."""

import math

import numpy as np

from omniloco_ray.sim.kernels import Record, device_function, hooks, inline_function, model
from omniloco_ray.sim.kernels.random_numbers import (
    Key,
    Stream,
    derive_key,
    get_stream_key,
    sample_fraction,
    sample_in_range,
    sample_integer,
    sample_signed,
)
from omniloco_ray.sim.kernels.records import MAX_CAMERAS
from omniloco_ray.sim.kernels.vectors import (
    Vec,
    add,
    add_scaled,
    dot,
    load,
    load_axes,
    scale,
    store,
    subtract,
    to_world,
)
from omniloco_robot.common.joints import POLICY_HZ

_NOMINAL_TORQUE_DELAY_S = 0.003
# A payload sits on top of the pelvis.
_PAYLOAD_HEIGHT_M = 0.2


@inline_function
def _sample_parameter(
    key: Key, index: int, value_range: np.ndarray, nominal: float, strength: float
) -> float:
    return nominal + strength * (sample_in_range(key, index, value_range) - nominal)


@inline_function
def sample_vector(key: Key, first_index: int, limit: float) -> Vec:
    """Return three uniform values in [-limit, limit), from three consecutive indices."""
    x, y = sample_signed(key, first_index), sample_signed(key, first_index + 1)
    return scale((x, y, sample_signed(key, first_index + 2)), limit)


@inline_function
def _add_point_inertia(inertia: np.ndarray, mass_kg: float, point: Vec) -> None:
    for row in range(3):
        store(inertia[row], add_scaled(load(inertia[row]), point, -mass_kg * point[row]))
        inertia[row, row] += mass_kg * dot(point, point)


@inline_function
def _merge_links(robot: Record, links: Record) -> None:
    """Add each link to its host body in a zeroed `robot`. Inertia scales with mass."""
    for link in range(model.link_count):
        body, mass_kg = model.link_host[link], links.mass_kg[link]
        offset = to_world(load_axes(model.link_axes[link]), load(links.centre_m[link]))
        centre = add(load(model.link_origin_m[link]), offset)
        robot.mass[body] += mass_kg
        store(robot.centre[body], add_scaled(load(robot.centre[body]), centre, mass_kg))
        inertia, mass_scale = robot.inertia[body], mass_kg / model.link_mass_kg[link]
        for row in range(3):
            nominal = load(model.link_inertia_kg_m2[link, row])
            store(inertia[row], add_scaled(load(inertia[row]), nominal, mass_scale))
        _add_point_inertia(inertia, mass_kg, centre)
        if model.link_damped_joint[link] >= 0:
            robot.damping[model.link_damped_joint[link]] += links.damping_nm_s[link]
    for body in range(model.body_count):
        store(robot.centre[body], scale(load(robot.centre[body]), 1.0 / robot.mass[body]))
        _add_point_inertia(robot.inertia[body], -robot.mass[body], load(robot.centre[body]))


@inline_function
def _add_payload(links: Record, ranges: Record, key: Key, strength: float) -> None:
    payload_kg = strength * sample_in_range(key, 0, ranges.payload_kg)
    x, y, _ = sample_vector(key, 1, ranges.payload_shift_m)
    links.mass_kg[0] += payload_kg
    centre = load(links.centre_m[0])
    offset = subtract((x, y, _PAYLOAD_HEIGHT_M), centre)
    store(links.centre_m[0], add_scaled(centre, offset, payload_kg / links.mass_kg[0]))


@device_function
def sample_dynamics(env: Record, settings: Record) -> None:
    """Fill `env.links`, and the per-episode fields of a zeroed `env.robot`."""
    ranges, strength = settings.randomisation, env.episode.strength
    robot, links, key = env.robot, env.links, get_stream_key(env, Stream.DYNAMICS)
    robot.friction = _sample_parameter(key, 0, ranges.friction, 1.0, strength)
    robot.efficiency = _sample_parameter(key, 1, ranges.efficiency, 1.0, strength)
    robot.latency_s = _sample_parameter(key, 2, ranges.latency_s, 0.0, strength)
    robot.torque_delay_s = _sample_parameter(
        key, 3, ranges.torque_delay_s, _NOMINAL_TORQUE_DELAY_S, strength
    )
    for link in range(model.link_count):
        link_key = derive_key(key, 4 + link)
        mass_scale = _sample_parameter(link_key, 0, ranges.mass_scale, 1.0, strength)
        damping_scale = _sample_parameter(link_key, 1, ranges.damping_scale, 1.0, strength)
        links.mass_kg[link] = mass_scale * model.link_mass_kg[link]
        links.damping_nm_s[link] = damping_scale * model.link_damping_nm_s[link]
        if model.link_stiffness_nm[link]:
            shift_nm = strength * ranges.spring_shift_nm * sample_signed(link_key, 2)
            links.stiffness_nm[link] = model.link_stiffness_nm[link] + shift_nm
        shift_m = sample_vector(link_key, 3, strength * ranges.centre_shift_m)
        store(links.centre_m[link], add(load(model.link_centre_m[link]), shift_m))
    _add_payload(links, ranges, derive_key(key, 4 + model.link_count), strength)
    _merge_links(robot, links)
    hooks.initialise_hook_fields(robot, links)


@inline_function
def _sample_delay_steps(key: Key, index: int, range_s: np.ndarray, strength: float) -> int:
    low, high = round(range_s[0] * POLICY_HZ * strength), round(range_s[1] * POLICY_HZ * strength)
    return low + sample_integer(key, index, high - low + 1)


@device_function
def sample_sensor_errors(env: Record, settings: Record) -> None:
    """Fill `env.sensors`."""
    ranges, faults, strength = settings.randomisation, settings.depth_faults, env.episode.strength
    sensors, key = env.sensors, get_stream_key(env, Stream.SENSOR_ERRORS)
    x, y, z = sample_vector(key, 0, strength)
    shift_m = ranges.map_shift_m * x, ranges.map_shift_m * y, ranges.map_height_shift_m * z
    store(sensors.map_shift_m, shift_m)
    sensors.map_delay_steps = _sample_delay_steps(key, 3, ranges.map_delay_s, strength)
    sensors.depth_delay_steps = _sample_delay_steps(key, 4, faults.latency_s, strength)
    encoder_key = derive_key(key, 5)
    for joint in range(model.joint_count):
        offset_rad = ranges.encoder_offset_rad * sample_signed(encoder_key, joint)
        sensors.encoder_offset_rad[joint] = strength * offset_rad
    imu_key, loss_key = derive_key(key, 8 + MAX_CAMERAS), derive_key(key, 9 + MAX_CAMERAS)
    tilt_rad = strength * math.radians(sample_in_range(imu_key, 0, ranges.imu_tilt_deg))
    bearing = math.pi * sample_signed(imu_key, 1)
    sensors.imu_rotation_rad[0] = tilt_rad * math.cos(bearing)
    sensors.imu_rotation_rad[1] = tilt_rad * math.sin(bearing)
    sensors.vision_loss_step = 0
    if sample_fraction(loss_key, 0) < strength * faults.vision_loss_share:
        loss_s = sample_in_range(loss_key, 1, faults.vision_loss_s)
        sensors.vision_loss_step = max(round(loss_s * POLICY_HZ), 1)
    missing_camera = -1
    if sample_fraction(key, 6) < strength * faults.missing_camera_share:
        missing_camera = sample_integer(key, 7, settings.camera_count)
    for camera in range(settings.camera_count):
        camera_key = derive_key(key, 8 + camera)
        shift_m = sample_vector(camera_key, 0, strength * faults.mount_shift_m)
        rotation_rad = sample_vector(camera_key, 3, strength * math.radians(faults.mount_turn_deg))
        fov_error_deg = strength * faults.fov_shift_deg * sample_signed(camera_key, 6)
        store(sensors.camera_shift_m[camera], shift_m)
        store(sensors.camera_rotation_rad[camera], rotation_rad)
        sensors.camera_fov_deg[camera] = settings.cameras.vertical_fov_deg + fov_error_deg
        scale_error = strength * faults.scale_error * sample_signed(camera_key, 7)
        sensors.camera_scale_error[camera] = scale_error
        sensors.camera_missing[camera] = camera == missing_camera
