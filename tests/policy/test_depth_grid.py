"""The grid depth encoder's projection."""

import itertools

import hypothesis
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from omniloco_ray.policy.encoders.depth_grid import GRID_SHAPE, DepthGridEncoder
from omniloco_ray.policy.export import export_policy
from omniloco_ray.sim.settings import EnvSettings
from omniloco_ray.sim.vec_env import LocomotionVecEnv
from omniloco_robot.common.camera_model import CameraSettings, Mount
from tests.support.environments import make_box_terrain, make_env
from tests.support.training import make_tiny_stage_spec, randomise_zero_weights

AHEAD_M = np.r_[-1.3, -1, -0.8, -0.65, np.arange(-5, 8) / 10, 0.85, 1, 1.25, 1.5]
LEFT_M = np.r_[-1, -0.7, np.arange(-5, 6) / 10, 0.7, 1]
PELVIS_M = 1.01


def project_frames(frames, cameras=None):
    """Return the patches' heights from the pelvis in m, and their unseen fractions."""
    encoder = DepthGridEncoder(cameras or CameraSettings(), 8)
    heights, unseen = encoder.preprocess(torch.from_numpy(frames)).numpy()
    return heights / 4 - 0.85, unseen


def test_a_step_appears_at_its_position_and_height():
    frames = make_env(make_box_terrain((0.5, 9, 0.2, 9, 0.25))).get_depth_images()[0]
    heights_m, unseen = project_frames(frames)
    ahead_m, left_m = np.meshgrid(AHEAD_M[:-1], LEFT_M[:-1], indexing="ij")
    on_step = (ahead_m > 0.55) & (left_m > 0.25)
    # The legs are near the middle, and the step's faces are on the borders of its patches.
    on_floor = (ahead_m < -0.55) | (left_m < -0.45)
    assert (unseen[on_step] < 1).all() and (unseen[on_floor] < 1).mean() > 0.9
    np.testing.assert_allclose(heights_m[on_step], 0.25 - PELVIS_M, atol=1e-3)
    np.testing.assert_allclose(heights_m[on_floor & (unseen < 0.999)], -PELVIS_M, atol=1e-3)


@hypothesis.settings(max_examples=15)
@given(seed=st.integers(0, 2**32), yaw_deg=st.floats(-180, 180), pitch_deg=st.floats(20, 90))
def test_patches_equal_a_loop_over_the_points(seed, yaw_deg, pitch_deg):
    mount = Mount(position_m=(0.11, -0.07, 0.2), yaw_deg=yaw_deg, pitch_down_deg=pitch_deg)
    cameras = CameraSettings(mounts={"only": mount}, width=12, height=9, far_m=2)
    rng = np.random.default_rng(seed)
    frames = (rng.integers(300, 950, cameras.shape) / 1024).astype(np.float32)
    frames[rng.random(cameras.shape) < 0.2] = 0
    rotation = Rotation.from_euler("ZY", (yaw_deg, pitch_deg), degrees=True)
    cells = {}
    for row, column in itertools.product(range(9), range(12)):
        ray = np.array([cameras.compute_focal_length_px(9), 5.5 - column, 4 - row])
        point_m = rotation.apply(2 * frames[0, row, column] * ray / ray[0]) + mount.position_m
        # The rays are rounded, which may move a point this near a cell's border across it.
        if np.abs(point_m[:2] / 0.05 - np.rint(point_m[:2] / 0.05)).min() < 0.01:
            frames[0, row, column] = 0
        if frames[0, row, column]:
            cell = tuple(np.floor(point_m[:2] / 0.05))
            # Heights are limited to 1 m from the typical ground, 0.85 m below the pelvis.
            cells[cell] = min(cells.get(cell, np.inf), np.clip(point_m[2], -1.85, 0.15))
    centres_m = (np.array(list(cells)) + 0.5) * 0.05
    counts, totals_m = (
        np.histogram2d(*centres_m.T, (AHEAD_M, LEFT_M), weights=weights)[0]
        for weights in (None, list(cells.values()))
    )
    heights_m, unseen = project_frames(frames, cameras)
    cell_counts = np.outer(np.diff(AHEAD_M), np.diff(LEFT_M)) / 0.05**2
    np.testing.assert_allclose(unseen, 1 - counts / cell_counts, atol=1e-5)
    np.testing.assert_allclose(heights_m * counts, totals_m, atol=1e-3)


def test_unknown_pixels_differ_from_near_ones():
    cameras = CameraSettings()
    blank, near = (np.full(cameras.shape, depth_m / 3, np.float32) for depth_m in (0, 0.2))
    assert (project_frames(blank)[1] == 1).all()
    heights_m, unseen = project_frames(near)
    assert (unseen < 0.5).sum() > 20 and (heights_m[unseen < 0.5] > 0).all()


def test_batches_of_any_shape_give_each_frames_own_patches():
    encoder = DepthGridEncoder(CameraSettings(), 8)
    frames = torch.rand(3, 11, 4, 36, 64, generator=torch.Generator().manual_seed(0))
    with torch.autocast("cpu", torch.bfloat16):
        patches = encoder.preprocess(frames)
    assert patches.shape == (3, 11, *GRID_SHAPE)
    torch.testing.assert_close(patches[2, 10], encoder.preprocess(frames[2, 10]))


@pytest.mark.slow
def test_the_exported_encoder_reads_frames_and_equals_torchs(tmp_path):
    stage_spec = make_tiny_stage_spec("student", network={"depth_encoder": "grid"})
    policy = randomise_zero_weights(stage_spec.build_policy()).build()
    network = export_policy(policy, tmp_path).load_encoder_network()
    env = LocomotionVecEnv(EnvSettings(terrain={"mix": {"stairs": 1, "blocks": 1}}), 100, 0)
    env.reset()
    frames = env.get_depth_images()
    expected = policy.encoder(policy.encoder.preprocess(torch.from_numpy(frames))).detach()
    assert expected.std(0).mean() > 1e-2
    np.testing.assert_allclose([network.encode(views) for views in frames], expected, atol=1e-5)
