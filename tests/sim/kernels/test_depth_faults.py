"""The depth clean-up kernel against the runtime's `clean_depth`, and the fault kernel."""

import numpy as np
import pytest

from omniloco_ray.sim.kernels.depth_faults import clean_depth_images
from omniloco_robot.common.depth import clean_depth
from tests.support.environments import make_box_terrain, make_flat_env, set_robot_state

each_size = pytest.mark.parametrize(("width", "height"), [(64, 36), (9, 11), (37, 23), (8, 9)])


@each_size
def test_clean_up_equals_the_runtimes_on_random_images(width, height):
    env = make_flat_env(3, cameras={"width": width, "height": height, "near_m": 0.3, "far_m": 2.5})
    rng, shape = np.random.default_rng(0), (3, 4, height, width)
    special_values = rng.choice([0, -1, np.nan, np.inf, -np.inf, 0.3, 2.5], shape)
    raw = np.where(rng.random(shape) < 0.6, special_values, rng.uniform(0, 4, shape))
    raw = raw.astype(np.float32)
    actual = np.empty((3, 4, height * width), np.float32)
    # A valid depth in the padding must not fill holes in the last row.
    padded = np.pad(raw.reshape(actual.shape), ((0, 0), (0, 0), (0, 16)), constant_values=2)
    env.batch.launch(clean_depth_images, padded, actual)
    np.testing.assert_array_equal(actual.reshape(shape), clean_depth(raw, 0.3, 2.5))


@each_size
def test_the_encoders_input_is_the_runtimes_clean_up_of_the_raw_images(width, height):
    faults = {"dropout_share": 0.3, "patch_share": 0.5, "missing_camera_share": 0.5}
    env = make_flat_env(6, cameras={"width": width, "height": height}, depth_faults=faults)
    raw = env.cameras.render_raw_images()
    assert 0.3 < (raw == 0).mean() < 0.6
    np.testing.assert_array_equal(env.get_depth_images(), clean_depth(raw, 0.2, 3.0), strict=True)


def test_patches_are_rectangles_of_up_to_a_third_of_each_side_at_the_configured_rate():
    faults = {"dropout_share": 0, "patch_share": 0.4, "missing_camera_share": 0}
    env = make_flat_env(200, cameras={"width": 21, "height": 15}, depth_faults=faults)
    holes = env.cameras.render_raw_images().reshape(-1, 15, 21) == 0
    heights, widths = holes.any(axis=2).sum(axis=1), holes.any(axis=1).sum(axis=1)
    np.testing.assert_array_equal(holes.sum(axis=(1, 2)), heights * widths)
    assert (heights.max(), widths.max()) == (5, 7)
    assert (heights > 0).mean() == pytest.approx(0.4, abs=0.05)


def test_set_blank_cameras_blanks_exactly_the_named_cameras():
    env = make_flat_env(2, randomisation={"strength": 0})
    for names, expected in ((["back", "right"], [1, 0, 1, 0]), (["front"], [0, 1, 1, 1])):
        env.set_blank_cameras(names)
        assert env.get_depth_images().any(axis=(2, 3)).tolist() == [expected] * 2


def make_faulty_env(num_envs, width=32, height=18, **faults):
    """Return an environment whose cameras have only `faults`."""
    keys = "mount_shift_m", "mount_turn_deg", "fov_shift_deg", "jitter_deg", "noise_m"
    no_faults = dict.fromkeys([*keys, "dropout_share", "patch_share", "missing_camera_share"], 0)
    cameras = {"width": width, "height": height}
    episode = {"grace_steps": 999}
    return make_flat_env(
        num_envs, cameras=cameras, depth_faults=no_faults | faults, episode=episode
    )


def render_pair(env):
    """Return the faulty images and the exact ones."""
    return env.cameras.render_raw_images(), env.cameras.render_raw_images(with_faults=False)


def test_range_noise_grows_with_the_square_of_depth():
    actual, exact = render_pair(make_faulty_env(30, range_noise_m=0.02))
    for low_m, high_m in ((1, 1.2), (1.8, 3)):
        in_range = (low_m < exact) & (exact < high_m)
        assert ((actual - exact) / exact**2)[in_range].std() == pytest.approx(0.02, rel=0.05)


def test_each_camera_keeps_one_scale_error_for_the_episode():
    env = make_faulty_env(100, scale_error=0.04)
    ratios = np.divide(*render_pair(env))
    env.step(np.zeros((100, 10)))
    np.testing.assert_allclose(np.divide(*render_pair(env)), ratios, atol=1e-6)
    assert np.ptp(ratios, axis=(2, 3)).max() < 1e-6 < np.ptp(ratios, axis=1).min()
    np.testing.assert_allclose([ratios.min(), ratios.max()], [0.96, 1.04], atol=0.002)


def test_stereo_blanks_the_pixels_that_the_second_imager_cannot_see():
    env = make_faulty_env(1, 256, 144, stereo_baseline_m=0.095)
    env.batch.terrains.set_terrains([0], [make_box_terrain((0.4, 0.8, -0.15, 0.15, 0.5))])
    set_robot_state(env, orientation=(1, 0, 0, 0))
    actual, exact = (images[0, 0, 80] for images in render_pair(env))
    # The row sees level ground, except for the box's top in its middle.
    box_columns = np.flatnonzero(exact < exact[0] - 0.1)
    ground_disparity, box_disparity = 0.095 * 72 / np.tan(np.radians(29)) / exact[[0, 128]]
    shadow_width = int(box_disparity - ground_disparity)
    expected = [
        *range(round(ground_disparity)),
        *range(box_columns[0] - shadow_width, box_columns[0]),
    ]
    assert shadow_width >= 5 and np.flatnonzero(actual == 0).tolist() == expected


def test_lasting_holes_have_the_configured_rate_size_and_duration():
    env = make_faulty_env(50, hole_share=0.4, hole_size=0.5, hole_duration_s=0.1)
    frames = []
    for _ in range(16):
        frames.append(env.cameras.render_raw_images().reshape(-1, 18, 32) == 0)
        env.step(np.zeros((50, 10)))
    holes = np.array(frames)
    heights, widths = holes.any(axis=3).sum(axis=2), holes.any(axis=2).sum(axis=2)
    assert (heights.max(), widths.max()) == (9, 16)
    assert (heights > 0).mean() == pytest.approx(0.4, abs=0.05)
    changes = np.diff(holes, axis=0).any(axis=(2, 3))
    phases = changes.reshape(3, 5, -1).any(axis=0)
    assert phases.sum(axis=0).max() == 1 and phases.any(axis=1).all()


def test_far_blank_share_blanks_the_rows_that_see_farthest():
    actual, exact = render_pair(make_faulty_env(2, far_blank_share=0.5))
    assert not actual[:, :, :9].any() and exact[:, :, 0].mean() > exact[:, :, -1].mean()
    np.testing.assert_array_equal(actual[:, :, 9:], exact[:, :, 9:])


def test_all_cameras_fail_at_the_configured_time_until_the_episode_ends():
    env = make_faulty_env(200, 8, 8, vision_loss_share=0.5, vision_loss_s=(0.06, 0.12))
    history = []
    for _ in range(9):
        is_blank = ~env.get_depth_images().any(axis=(2, 3))
        assert (env.vision_lost == is_blank.T).all()
        history.append(env.vision_lost)
        env.step(np.zeros((200, 10)))
    history = np.array(history, int)
    assert (np.diff(history, axis=0) >= 0).all()
    assert history[-1].mean() == pytest.approx(0.5, abs=0.1)
    assert set(history.argmax(axis=0)[history[-1] > 0]) == {3, 4, 5, 6}
    env.reset()
    assert not env.vision_lost.any()


def test_zero_strength_switches_every_fault_off():
    fractions = dict.fromkeys(["hole_share", "far_blank_share", "vision_loss_share"], 1)
    sizes = dict.fromkeys(["range_noise_m", "scale_error", "stereo_baseline_m"], 0.1)
    faults = fractions | sizes | {"vision_loss_s": (0, 0)}
    env = make_flat_env(4, depth_faults=faults, randomisation={"strength": 0})
    env.step(np.zeros((4, 10)))
    np.testing.assert_array_equal(*render_pair(env))
