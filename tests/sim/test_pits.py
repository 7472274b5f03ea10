"""`cut_pits` against the definition of a pit."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from omniloco_ray.sim.pits import are_overlapping, cut_pits
from omniloco_ray.sim.terrain import Terrain, check_terrain, compute_corners
from omniloco_ray.sim.terrain_batch import compute_terrain_heights
from omniloco_robot.common.schema import UserError
from tests.support.environments import make_box_terrain, make_env

rngs = st.integers(0, 2**32).map(np.random.default_rng)


def sample_pits(rng, count, extent_m):
    low, high = (-extent_m, -extent_m, 0.1, 0.1, -np.pi, 0.1), (extent_m, extent_m, 2, 2, np.pi, 2)
    return rng.uniform(low, high, (count, 6))


def compute_insets(pits, points):
    """Return (pits, points) distances inside each rim in m, for complex `points`."""
    x, y, length, width, yaw, _ = pits.T[..., None]
    local = (points - x - 1j * y) * np.exp(-1j * yaw)
    return np.minimum(length / 2 - np.abs(local.real), width / 2 - np.abs(local.imag))


def assert_heights_are_those_of_the_deepest_pit(terrain, pits, rng):
    # Cracks would open on the boxes' sides, so those are sampled too.
    corners = compute_corners(terrain.oriented_boxes) @ (1, 1j)
    sides = np.roll(corners, 1, axis=1) - corners
    on_sides = corners + sides / np.abs(sides) * rng.uniform(0, 2, (20, 1, 1))
    near_pits = (pits[:, :2] + rng.uniform(-2, 2, (500, 1, 2))) @ (1, 1j)
    points = np.concatenate([on_sides.ravel(), near_pits.ravel()])
    points = points[np.abs(points) < 1000]
    insets_m = compute_insets(pits, points)
    expected = -(pits[:, 5:] * (insets_m > 0)).max(axis=0)
    is_off_rims = (np.abs(insets_m) > 1e-5).all(axis=0)
    actual = compute_terrain_heights(terrain, points.real, points.imag)
    np.testing.assert_array_equal(actual[is_off_rims], expected[is_off_rims])
    assert expected.min() < 0 == expected.max()
    check_terrain(terrain, "pits")


@given(rngs, st.integers(1, 8))
def test_parallel_pits_may_overlap_at_any_depths(rng, count):
    pits = sample_pits(rng, count, 1.5)
    pits[:, 4] = pits[0, 4] + np.pi / 2 * rng.integers(-2, 3, count)
    assert_heights_are_those_of_the_deepest_pit(cut_pits(Terrain(), pits), pits, rng)


@settings(max_examples=40)
@given(rngs, st.integers(2, 4))
def test_pits_at_different_yaws_are_exact_unless_they_are_rejected(rng, count):
    pits = sample_pits(rng, count, 3)
    try:
        terrain = cut_pits(Terrain(), pits)
    except UserError:
        centres = pits[:, :2] @ (1, 1j)
        assert np.abs(centres - centres[:, None])[np.triu_indices(count, 1)].min() < 3.7
        assume(False)
    assert_heights_are_those_of_the_deepest_pit(terrain, pits, rng)


def test_overlapping_pits_at_different_yaws_are_rejected_by_number():
    pits = np.array([(0, 0, 1, 1, 0, 1), (9, 0, 1, 1, 0, 1), (9.5, 0, 1, 1, 0.3, 1)])
    with pytest.raises(UserError, match="pit 3 and pit 2 are too close"):
        cut_pits(Terrain(), pits)


@pytest.mark.parametrize("edge_m", [0, 0.025, 0.2, 0.3, 0.7])
def test_the_ground_has_no_crack_in_line_with_a_pits_edge(edge_m):
    terrain = cut_pits(Terrain(), np.array([(edge_m + 0.35, 5, 0.7, 1, 0, 1)]))
    assert not compute_terrain_heights(terrain, edge_m + np.linspace(-1e-10, 1e-10, 201), 0).any()
    assert np.ptp(make_env(terrain).get_height_maps()) == 0


def test_a_box_fills_the_part_of_a_pit_that_it_covers():
    terrain = cut_pits(make_box_terrain((0, 3, -1, 1, 0.2)), np.array([(0, 0, 2, 2, 0, 1)]))
    assert compute_terrain_heights(terrain, [-2, -0.5, 0.5, 2], 0).tolist() == [0, -1, 0.2, 0.2]


@given(rngs)
def test_rectangles_overlap_where_they_share_a_sampled_point(rng):
    pits = sample_pits(rng, 2, 1)
    points = np.add.outer(np.arange(-2.5, 2.5, 0.02), 1j * np.arange(-2.5, 2.5, 0.02)).ravel()
    shared_m = compute_insets(pits, points).min(axis=0).max()
    assume(not -0.02 < shared_m <= 0)
    assert are_overlapping(*compute_corners(pits)) == (shared_m > 0)
