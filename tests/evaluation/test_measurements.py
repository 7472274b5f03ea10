import numpy as np
import pytest

from omniloco_ray.evaluation.measurements import count_hits, measure_gait


def test_gait_metrics_distinguish_walking_hopping_one_legged_stepping_and_chatter():
    steps = np.arange(400)
    left = steps % 40 < 22
    right = (steps + 20) % 40 < 22
    alternating = np.column_stack([left, right])
    smooth = np.outer(steps, np.ones(10)) / 400
    oscillating = smooth + 0.01 * (-1) ** steps[:, None]

    assert list(measure_gait(alternating, smooth).values()) == pytest.approx([19, 0, 0, 0])
    assert measure_gait(np.column_stack([left, left]), smooth)["airborne_share"] == 0.45
    assert measure_gait(np.column_stack([left, steps >= 0]), smooth)["repeated_footfalls"] == 8
    assert measure_gait(alternating, oscillating)["chatter_rad"] == pytest.approx(0.04)


def test_hits_are_debounced_for_each_leg_separately():
    in_contact = np.zeros((40, 2), bool)
    in_contact[[3, 4, 6, 30], 0] = True
    in_contact[4, 1] = True
    assert count_hits(in_contact) == 3
