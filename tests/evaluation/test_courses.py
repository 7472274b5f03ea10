import numpy as np
import pytest

from omniloco_ray.evaluation import courses


@pytest.mark.parametrize(
    ("pass_counts", "expected_m"), [([7, 10], 0), ([10, 8, 7, 10], 0.1), ([9] * 16, 0.8)]
)
def test_highest_step_requires_every_lower_height_to_pass(pass_counts, expected_m):
    assert courses.find_highest_step_m(pass_counts) == expected_m


def test_flight_geometry_matches_the_protocol():
    scenario = courses.sample_flight_scenario(np.random.default_rng(0))
    x_min, x_max, y_min, y_max, tops = scenario.terrain.boxes.T
    np.testing.assert_allclose(np.diff(tops, prepend=0, append=0), [0.17] * 10 + [-0.17] * 10)
    np.testing.assert_allclose(x_max - x_min, [0.3] * 9 + [1.5] + [0.3] * 9)
    np.testing.assert_array_equal(x_min, [1, *x_max[:-1]])
    assert (set(y_min), set(y_max)) == ({-15}, {15})
    assert (scenario.yaw_rad, scenario.schedule.commands[0].forward_m_s) == (0, 0.5)


@pytest.mark.parametrize(
    ("direction", "speed_m_s"), [("forward", 0.5), ("sideways", 0.35), ("backward", 0.4)]
)
def test_step_is_approached_along_x_at_the_protocol_speed(direction, speed_m_s):
    scenarios = courses.make_step_scenarios(direction, [0.25])
    rng = np.random.default_rng(0)
    for scenario in (scenarios(rng), scenarios(rng)):
        velocity = complex(*scenario.schedule.commands[0][:2]) * np.exp(1j * scenario.yaw_rad)
        assert velocity == pytest.approx(speed_m_s)
        assert scenario.terrain.boxes[0, [0, 4]].tolist() == [1, 0.25]
