"""Depth clean-up."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from omniloco_robot.common.depth import clean_depth


def test_an_isolated_hole_takes_its_farthest_neighbour_and_a_large_hole_stays_unknown():
    frame = np.full((7, 7), 1.5)
    frame[0, 0], frame[0, 1] = 0, 2.4
    frame[2:5, 2:5] = 0
    cleaned = clean_depth(frame, 0.2, 3)
    np.testing.assert_allclose([cleaned[0, 0], cleaned[2, 3], cleaned[3, 3]], [0.8, 0.5, 0])


def test_every_type_of_invalid_pixel_is_a_hole_and_far_ones_are_clipped():
    frames = np.array([0, 0.1, -1, np.nan, np.inf, 3, 65.535]).reshape(-1, 1, 1)
    assert clean_depth(frames, 0.2, 3).ravel().tolist() == [0, 0, 0, 0, 0, 1, 1]


@given(arrays(np.float32, (2, 5, 6), elements=st.floats(width=32)))
def test_cleaned_depth_is_in_range_for_any_input(frames):
    before = frames.copy()
    cleaned = clean_depth(frames, 0.2, 3)
    assert ((cleaned >= 0) & (cleaned <= 1)).all()
    np.testing.assert_array_equal(frames, before)
    np.testing.assert_array_equal(clean_depth(frames[1], 0.2, 3), cleaned[1])
