"""The floor fit, against the simulator's cameras."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from omniloco_ray.sim.settings import EnvSettings
from omniloco_ray.sim.vec_env import LocomotionVecEnv
from omniloco_robot.common.camera_model import CameraSettings
from omniloco_robot.vision.calibration import fit_floor
from tests.support.environments import set_robot_state
from tests.support.runtime_harness import make_scenario

CAMERA_SETTINGS = CameraSettings()


@pytest.fixture(scope="module")
def env():
    settings = EnvSettings(randomisation={"strength": 0}, depth_faults={"jitter_deg": 0})
    env = LocomotionVecEnv(settings, 1, 0, scenarios=lambda rng: make_scenario("flat"))
    env.reset()
    set_robot_state(env, orientation=(1, 0, 0, 0))
    # Raised after the reset, it enables only the per-frame noise.
    env.batch.envs["episode"]["strength"] = 1
    return env


@given(st.floats(-0.05, 0.05), st.floats(-6, 6), st.floats(-6, 6))
def test_the_floor_fit_finds_a_mounts_error_among_legs_and_noise(env, rise_m, pitch, roll):
    errors = env.batch.envs["sensors"]
    errors["camera_shift_m"][..., 2] = rise_m
    errors["camera_rotation_rad"] = np.radians([0, pitch, roll])
    expected_height_m = env.robot_states["position"][0, 2] + 0.24 + rise_m
    for depth_m in env.cameras.render_raw_images()[0]:
        fit = fit_floor(depth_m, CAMERA_SETTINGS)
        assert fit.height_m == pytest.approx(expected_height_m, abs=0.003)
        assert (fit.pitch_down_deg, fit.roll_deg) == pytest.approx((60 + pitch, roll), abs=0.3)


@pytest.mark.parametrize("max_depth_m", [0, 3])
def test_a_covered_camera_or_clutter_gives_no_fit(max_depth_m):
    assert not fit_floor(
        np.random.default_rng(0).uniform(0, max_depth_m, (36, 64)), CAMERA_SETTINGS
    )
