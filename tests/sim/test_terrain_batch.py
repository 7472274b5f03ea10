"""The storage of a batch's terrains, and the checks before it."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from omniloco_ray.sim.kernels.records import TERRAIN_HEADER
from omniloco_ray.sim.terrain import HeightField, Terrain, check_terrain
from omniloco_ray.sim.terrain_batch import TerrainBatch, compute_terrain_heights
from omniloco_robot.common.schema import UserError
from tests.support.environments import make_rough_field

FIELDS = [make_rough_field(seed, (2 + seed, 9 - seed)) for seed in range(6)]
field_lists = st.lists(st.sampled_from(FIELDS), max_size=3)
assignments = st.dictionaries(st.integers(0, 3), field_lists, min_size=1)


@given(st.lists(st.tuples(assignments, st.booleans()), min_size=5, max_size=12))
def test_each_environment_keeps_its_fields_through_compaction_and_reloading(operations):
    headers = np.zeros(4, TERRAIN_HEADER)
    batch, expected = TerrainBatch(headers), {}
    for assignment, reloads in operations:
        terrains = [Terrain(height_fields=tuple(fields)) for fields in assignment.values()]
        batch.set_terrains(list(assignment), terrains)
        expected |= assignment
        if reloads:
            state, batch = batch.state_dict(), TerrainBatch(headers)
            batch.load_state_dict(state)
        for index, fields in expected.items():
            for actual, field in zip(batch.get_terrain(index).height_fields, fields, strict=True):
                np.testing.assert_array_equal(actual.heights_m, np.float32(field.heights_m))
                np.testing.assert_allclose(actual.centre_m, field.centre_m)
                np.testing.assert_allclose(actual.size_m, field.size_m)


def test_a_shared_field_is_stored_once_and_unused_fields_are_dropped():
    batch, shared = TerrainBatch(np.zeros(3, TERRAIN_HEADER)), make_rough_field(0, (10, 10))
    batch.set_terrains([0, 1], [Terrain(height_fields=(shared,))] * 2)
    for seed in range(20):
        batch.set_terrains([2], [Terrain(height_fields=(make_rough_field(seed, (3, 4)), shared))])
    assert batch.arrays[1].size == 100 + 12


def test_get_terrain_returns_the_boxes_and_ramps_that_were_set():
    oriented_boxes = np.array([(1, 2, 3, 0.5, 2.5, 0.1, 0.9), (-4, 1, 1, 2, -1, 0.3, 0.3)])
    terrain = Terrain(np.array([(0, 1, 2, 3, 0.5)]), oriented_boxes=oriented_boxes, floor_m=-2)
    batch = TerrainBatch(np.zeros(2, TERRAIN_HEADER))
    batch.set_terrains([1], [terrain])
    actual = batch.get_terrain(1)
    np.testing.assert_allclose(actual.oriented_boxes, oriented_boxes)
    assert (actual.boxes.tolist(), actual.floor_m) == (terrain.boxes.tolist(), -2)


def test_a_field_has_columns_along_x_and_descends_from_its_border_at_45_degrees():
    field = HeightField(np.array([[0.1, 0.3], [0.5, 0.9]]), (1, 2), (2, 4))
    x, y = np.transpose([(0, 0), (2, 0), (0, 4), (1, 2), (2.2, 4), (2.2, 4.3), (3, 4)])
    actual = compute_terrain_heights(Terrain(height_fields=(field,)), x, y)
    np.testing.assert_allclose(actual, [0.1, 0.3, 0.5, 0.5, 0.7, 0.4, 0], atol=1e-6)


def make_field_keys(heights_m, size_m=(1, 1), count=1):
    return {"height_fields": (HeightField(heights_m, (0, 0), size_m),) * count}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"oriented_boxes": np.ones((1, 5))}, r"oriented_boxes .* 7 finite numbers"),
        ({"oriented_boxes": np.array([(0, 0, 1, -1, 0, 1, 1)])}, r"oriented_boxes\[0\].*positive"),
        ({"floor_m": np.nan}, "floor_m is nan"),
        (make_field_keys(np.zeros(4)), r"shape is \(4,\)"),
        (make_field_keys(np.zeros((2, 2049))), "2 to 2048 rows"),
        (make_field_keys(-np.eye(2)), "not negative"),
        (make_field_keys(np.eye(2), (0, 1)), "positive size"),
        (make_field_keys(np.eye(11)), "rises by 1.00 m within 0.100 m"),
        (make_field_keys(np.tile(np.linspace(0, 1.2, 101), (2, 1))), "45 degrees"),
        (make_field_keys(np.eye(2), count=9), "9 height fields; the limit is 8"),
        ({"height_fields": (np.eye(2),)}, "height field 1: expected a HeightField"),
        (make_field_keys([[0, 1], [0, 1]]), "heights_m is a list; expected a numpy array"),
    ],
)
def test_a_terrain_that_the_kernels_would_misread_is_rejected(keys, message):
    with pytest.raises(UserError, match=f"'mine:terrain'.*{message}"):
        check_terrain(Terrain(**keys), "mine:terrain")
