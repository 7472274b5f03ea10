"""The content check of depth frames, against the simulator's cameras."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from omniloco_ray.sim.settings import EnvSettings
from omniloco_ray.sim.vec_env import LocomotionVecEnv
from omniloco_robot.common.camera_model import CameraSettings
from omniloco_robot.vision.depth_health import FROZEN, OCCLUDED, find_frame_fault
from tests.support.environments import set_robot_state
from tests.support.runtime_harness import make_scenario

CAMERA_SETTINGS = CameraSettings()
find_fault = partial(find_frame_fault, near_m=CAMERA_SETTINGS.near_m)
# No jitter or holes, and a tenth of the training noise: the fewest changes between frames.
STATIC_SCENE = {"jitter_deg": 0, "noise_m": 0.001, "dropout_share": 0, "patch_share": 0}


@pytest.mark.parametrize("faults", [{}, STATIC_SCENE])
@pytest.mark.parametrize("terrain", ["flat", "flight"])
def test_healthy_frames_are_accepted_at_any_position_and_height(terrain, faults):
    scenario = make_scenario(terrain)
    settings = EnvSettings(randomisation={"strength": 0}, depth_faults=faults)
    env = LocomotionVecEnv(settings, 1, 0, scenarios=lambda rng: scenario)
    env.reset()
    # Raised after the reset, it enables only the per-frame noise.
    env.batch.envs["episode"]["strength"] = 1
    for x_m in np.linspace(0, 8, 40):
        ground_m = get_ground_height(scenario.terrain.boxes, x_m)
        # From a crouch to the view over a 4 m drop, which is beyond the far limit.
        for height_m in (0.55, 0.95, 5.0):
            position_m = x_m, 0, ground_m + height_m
            previous, current = (capture_frames(env, position_m) for _ in range(2))
            assert list(map(find_fault, current, previous)) == [None] * 4
            # The far half has no return, as at the edge of a drop beyond the sensor's range.
            current[:, : CAMERA_SETTINGS.height // 2] = 0
            assert list(map(find_fault, current, previous)) == [None] * 4


def get_ground_height(boxes, x_m):
    return max((box[4] for box in boxes if box[0] <= x_m < box[1]), default=0)


def capture_frames(env, position_m):
    """In millimetre steps, and with the band that only one imager of a stereo pair sees."""
    set_robot_state(env, position=position_m)
    [frames] = env.cameras.render_raw_images().round(3)
    frames[..., :5] = 0
    return frames


@given(st.integers(0, 2**32 - 1), st.floats(0, 0.2), st.sampled_from([0, 0.1, 0.25]))
def test_a_mostly_invalid_or_covered_frame_is_rejected(seed, valid_fraction, cover_m):
    rng = np.random.default_rng(seed)
    noise = rng.normal(1, 0.01, (2, 36, 64))
    frames = noise * np.where(rng.random(noise.shape) < valid_fraction, 1.2, cover_m)
    assert find_fault(*frames) == OCCLUDED


@given(st.integers(0, 2**32 - 1), st.integers(0, 40), st.floats(0, 0.3))
def test_flickering_pixels_and_holes_do_not_hide_a_frozen_frame(seed, pixel_count, hole_fraction):
    rng = np.random.default_rng(seed)
    frames = np.tile(rng.uniform(0.5, 3, (36, 64)), (2, 1, 1))
    frames[0].flat[:pixel_count] += 0.5
    frames[rng.random(frames.shape) < hole_fraction] = 0
    assert find_fault(*frames) == FROZEN
