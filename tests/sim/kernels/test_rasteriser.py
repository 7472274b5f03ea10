"""Culling by camera and by tile, against MuJoCo's ray caster."""

import hypothesis
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from tests.support.environments import make_box_terrain, make_env, set_robot_state
from tests.support.ray_casting import assert_depth_matches_rays


@hypothesis.settings(max_examples=12)
@given(seed=st.integers(0, 2**32))
def test_no_thin_or_distant_box_is_culled_at_any_orientation(seed):
    rng = np.random.default_rng(seed)
    corners_m = rng.uniform(-4, 4, (150, 2))
    corners_m = corners_m[np.abs(corners_m).max(axis=1) > 0.7]
    ends_m = corners_m + rng.uniform(0.02, 0.3, corners_m.shape)
    tops_m = rng.uniform(0.05, 2, len(corners_m))
    boxes = np.column_stack([corners_m[:, 0], ends_m[:, 0], corners_m[:, 1], ends_m[:, 1], tops_m])
    terrain = make_box_terrain(*boxes)
    env = make_env(terrain)
    rotation = Rotation.from_euler("ZYX", rng.uniform(-1, 1, 3) * (np.pi, 0.8, 0.8))
    set_robot_state(env, position=(0, 0, 1.1), orientation=rotation.as_quat(scalar_first=True))
    assert_depth_matches_rays(env, terrain)
