"""The faults of real depth cameras, and the clean-up that the encoder's input gets."""

import math

import numpy as np

from omniloco_ray.sim.kernels import Record, inline_function, kernel
from omniloco_ray.sim.kernels.random_numbers import (
    Key,
    Stream,
    derive_key,
    get_stream_key,
    sample_fraction,
    sample_integer,
)
from omniloco_ray.sim.kernels.records import TerrainView
from omniloco_ray.sim.kernels.simd import (
    WIDTH,
    is_any_lane_set,
    load_packet,
    store_packet,
    to_float32,
    where,
)
from omniloco_robot.common.joints import POLICY_HZ

_F, _U = np.float32, np.uint32
# Mean and standard deviation of the sum of four uniform bytes.
_BYTE_SUM_MEAN, _BYTE_SUM_STD = 510.0, 147.8
_PATCH_FRACTION = 1 / 3


@inline_function
def _add_noise(image: np.ndarray, key: Key, faults: Record, strength: float, scale: float) -> None:
    """Multiply each depth by `scale` and add near-Gaussian noise, or drop it."""
    seed, threshold = _U(key), _U(strength * faults.dropout_share * 65536.0)
    linear_std = _F(strength * faults.noise_m / _BYTE_SUM_STD)
    quadratic_std = _F(strength * faults.range_noise_m / _BYTE_SUM_STD)
    for pixel in range(len(image)):
        # Unlike `derive_key`, a 32-bit hash vectorises.
        bits = _U(_U(seed + _U(pixel)) * _U(0x9E3779B1))
        bits = _U(_U(bits ^ (bits >> _U(16))) * _U(0x85EBCA6B))
        bits = _U(_U(bits ^ (bits >> _U(13))) * _U(0xC2B2AE35))
        bits = _U(bits ^ (bits >> _U(16)))
        pairs = _U((bits & _U(0xFF00FF)) + ((bits >> _U(8)) & _U(0xFF00FF)))
        byte_sum = np.int32((pairs & _U(0xFFFF)) + (pairs >> _U(16)))
        is_dropped = _U(_U(bits * _U(0x2C1B3C6D)) >> _U(16)) < threshold
        std = linear_std + quadratic_std * image[pixel]
        factor = _F(scale) + std * (_F(byte_sum) - _F(_BYTE_SUM_MEAN))
        image[pixel] = _F(0) if is_dropped else image[pixel] * factor


@inline_function
def _add_stereo_shadows(image: np.ndarray, optics: Record, baseline_m: float) -> None:
    """Blank the pixels that a second imager, `baseline_m` to the right, cannot see."""
    half_height = math.tan(math.radians(optics.vertical_fov_deg) / 2.0)
    disparity_at_1_m = baseline_m * to_float32(optics.height) / (2.0 * half_height)
    for row in range(optics.height):
        leftmost = math.inf
        for column in range(optics.width - 1, -1, -1):
            pixel = row * optics.width + column
            shifted = to_float32(column) - disparity_at_1_m / max(image[pixel], 1e-3)
            if not -0.5 < shifted < leftmost:
                image[pixel] = 0.0
            leftmost = min(leftmost, shifted)


@inline_function
def _blank_pixels(image: np.ndarray, start: int, end: int) -> None:
    for pixel in range(start, end):
        image[pixel] = 0.0


@inline_function
def _sample_interval(key: Key, first_index: int, size: int, max_size: int) -> tuple[int, int]:
    start = sample_integer(key, first_index, size)
    return start, min(start + 1 + sample_integer(key, first_index + 1, max_size), size)


@inline_function
def _blank_rectangle(image: np.ndarray, optics: Record, key: Key, max_fraction: float) -> None:
    """Blank a random rectangle of up to `max_fraction` of each side."""
    height, width = optics.height, optics.width
    top, bottom = _sample_interval(key, 1, height, int(max_fraction * to_float32(height)))
    left, right = _sample_interval(key, 3, width, int(max_fraction * to_float32(width)))
    for row in range(top, bottom):
        _blank_pixels(image, row * width + left, row * width + right)


@inline_function
def _get_hole_key(env: Record, camera: int, duration_s: float) -> Key:
    """Return a key that is constant for `duration_s`. Cameras change theirs at different times."""
    key = derive_key(derive_key(~env.episode.seed, Stream.LASTING_HOLES.value), camera)
    period = max(round(duration_s * POLICY_HZ), 1)
    return derive_key(key, 1 + (env.progress.steps + sample_integer(key, 0, period)) // period)


@kernel
def add_depth_faults(
    env: Record, terrain: TerrainView, settings: Record, index: int, images: np.ndarray
) -> None:
    """Add noise, holes and missing cameras to (num_envs, cameras, pixels) depths. A hole is 0."""
    faults, optics, strength = settings.depth_faults, settings.cameras, env.episode.strength
    sensors = env.sensors
    is_vision_lost = 0 < sensors.vision_loss_step <= env.progress.steps
    for camera in range(settings.camera_count):
        image = images[index, camera]
        if is_vision_lost or sensors.camera_missing[camera] or settings.camera_blank[camera]:
            _blank_pixels(image, 0, len(image))
            continue
        if faults.stereo_baseline_m:
            _add_stereo_shadows(image, optics, strength * faults.stereo_baseline_m)
        key = derive_key(get_stream_key(env, Stream.DEPTH_FAULTS), camera)
        _add_noise(image, key, faults, strength, 1.0 + sensors.camera_scale_error[camera])
        if sample_fraction(key, 0) < strength * faults.patch_share:
            _blank_rectangle(image, optics, key, _PATCH_FRACTION)
        hole_key = _get_hole_key(env, camera, faults.hole_duration_s)
        if sample_fraction(hole_key, 0) < strength * faults.hole_share:
            _blank_rectangle(image, optics, hole_key, faults.hole_size)
        blank_row_count = round(strength * faults.far_blank_share * to_float32(optics.height))
        _blank_pixels(image, 0, blank_row_count * optics.width)


@inline_function
def _get_valid_depth(depth_m: float, optics: Record) -> float:
    """Return a depth, or `Lanes` of them, limited to `far_m`; 0 if it is too near or not finite."""
    is_valid = (depth_m >= _F(optics.near_m)) & (depth_m < _F(math.inf))
    return where(is_valid, min(depth_m, _F(optics.far_m)), _F(0))


@inline_function
def _clean_pixel(raw: np.ndarray, optics: Record, row: int, column: int) -> np.float32:
    pixel, width = row * optics.width + column, optics.width
    depth_m = _get_valid_depth(raw[pixel], optics)
    if not depth_m:
        for neighbour, exists in (
            (pixel - width, row > 0),
            (pixel + width, row + 1 < optics.height),
            (pixel - 1, column > 0),
            (pixel + 1, column + 1 < width),
        ):
            if exists:
                depth_m = max(depth_m, _get_valid_depth(raw[neighbour], optics))
    return depth_m / _F(optics.far_m)


@inline_function
def _clean_packet(raw: np.ndarray, optics: Record, pixel: int) -> np.float32:
    """Clean `WIDTH` pixels from `pixel` onward, each of which has four neighbours."""
    depth_m = _get_valid_depth(load_packet(raw[pixel:], 0), optics)
    if is_any_lane_set(depth_m <= 0.0):
        farthest_m = depth_m
        for offset in (-optics.width, optics.width, -1, 1):
            neighbours_m = load_packet(raw[pixel + offset :], 0)
            farthest_m = max(farthest_m, _get_valid_depth(neighbours_m, optics))
        depth_m = where(depth_m > 0.0, depth_m, farthest_m)
    return depth_m / _F(optics.far_m)


@kernel
def clean_depth_images(
    env: Record,
    terrain: TerrainView,
    settings: Record,
    index: int,
    raw_images: np.ndarray,
    images: np.ndarray,
) -> None:
    """Fill (num_envs, cameras, rows x columns) `images`, as the runtime's `clean_depth` does."""
    optics = settings.cameras
    width, height = optics.width, optics.height
    for camera in range(settings.camera_count):
        raw, out = raw_images[index, camera], images[index, camera]
        last_start = (height - 1) * width - WIDTH
        for pixel in range(width, last_start + WIDTH, WIDTH):
            start = min(pixel, last_start)
            store_packet(out[start:], 0, _clean_packet(raw, optics, start))
        # The packets leave out the first and last rows, and wrap around at the sides.
        for row in range(height):
            for column in range(0, width, width - 1 if 0 < row < height - 1 else 1):
                out[row * width + column] = _clean_pixel(raw, optics, row, column)
