"""The layout of the observation, and the removal of yaw."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from omniloco_robot.common import observation

angles = st.floats(-1.2, 1.2)


@given(st.floats(-np.pi, np.pi), angles, angles, st.sampled_from([1, -1, 0.9]))
def test_the_observed_quaternion_keeps_only_pitch_and_roll(yaw, pitch, roll, scale):
    orientation = Rotation.from_euler("ZYX", [yaw, pitch, roll]).as_quat(scalar_first=True)
    expected = Rotation.from_euler("ZYX", [0, pitch, roll]).as_quat(True, scalar_first=True)
    np.testing.assert_allclose(observation.remove_yaw(scale * orientation), expected, atol=1e-9)


def test_the_observation_has_the_documented_layout():
    parts = [np.full(size, value) for value, size in enumerate((3, 10, 10, 4, 4, 4), 2)]
    actual = observation.build_observation(np.array([1.0, 0, 0, 0]), *parts)
    assert actual.dtype == np.float32
    assert (
        actual.tolist()
        == [1, 0, 0, 0] + [2] * 3 + [3] * 10 + [4] * 10 + [5] * 4 + [6] * 4 + [7] * 4
    )
