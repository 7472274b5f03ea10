"""Course files."""

import numpy as np
import pytest

from omniloco_ray.sim.course_file import hash_geometry, read_course
from omniloco_ray.sim.scenario import RandomScenarios
from omniloco_ray.sim.settings import CommandSettings, TerrainSettings
from omniloco_ray.sim.terrain_batch import compute_terrain_heights
from omniloco_robot.common.schema import UserError

COURSE = """
[[box]]
centre_m = [2, 1]
size_m = [1, 0.5]
height_m = 0.3

[[staircase]]
start_m = [0, -1]
direction = "-y"
steps = 2
rise_m = 0.1
tread_m = 0.25
landing_m = 1
"""


@pytest.mark.parametrize("text", [COURSE, "\ufeff" + COURSE.replace("\n", "\r\n")])
def test_a_course_file_gives_the_boxes_that_it_lists(tmp_path, text):
    (path := tmp_path / "my course é.toml").write_bytes(text.encode())
    expected = [
        (1.5, 2.5, 0.75, 1.25, 0.3),
        (-1, 1, -1.25, -1, 0.1),
        (-1, 1, -2.25, -1.25, 0.2),
        (-1, 1, -2.5, -2.25, 0.1),
    ]
    np.testing.assert_allclose(read_course(path).terrain.boxes, expected)
    mixed = RandomScenarios(TerrainSettings(mix={str(path): 1}), CommandSettings())
    np.testing.assert_allclose(mixed(np.random.default_rng(0)).terrain.boxes, expected)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("height_m", "heigth_m", r"box.1.heigth_m: no such key. Choose from centre_m, size_m"),
        ("0.3", "-0.3", "box.1.height_m: .*greater than 0"),
        ("0.3", "nan", "box.1.height_m: .*finite"),
        ("0.3", "0,3", "not valid TOML.*line 5"),
        ('"-y"', '"north"', r"direction: .*'\+x'"),
        ("steps = 2", "steps = 4000", "8000 boxes.*4096"),
        (COURSE, "", "0 boxes"),
    ],
)
def test_an_invalid_course_file_is_rejected_by_name(tmp_path, old, new, message):
    (path := tmp_path / "course.toml").write_text(COURSE.replace(old, new))
    with pytest.raises(UserError, match=f"course.toml.*{message}"):
        read_course(path)


def read_text(tmp_path, *tables):
    np.save(tmp_path / "field.npy", [[0, 1], [0, 1]])
    (path := tmp_path / "course.toml").write_text("\n".join(tables))
    return read_course(path)


def format_table(header, **keys):
    return "\n".join([header, *(f"{key} = {value!r}" for key, value in keys.items())])


def format_box(x, size_m, height_m, **keys):
    return format_table("[[box]]", centre_m=[x, 0], size_m=size_m, height_m=height_m, **keys)


def format_pit(x, **keys):
    return format_table("[[pit]]", centre_m=[x, 0], size_m=[1, 2], depth_m=0.7, **keys)


def format_ramp(**keys):
    return format_table("[[ramp]]", **{"start_m": [1, 1], "length_m": 2, "rise_m": 0.5} | keys)


def format_field(x, height_m=0.4):
    keys = {"file": "field.npy", "centre_m": [x, 0], "size_m": [2, 2], "height_m": height_m}
    return format_table("[[heightfield]]", **keys)


def format_route(*waypoints_m, **keys):
    return format_table("[route]", waypoints_m=list(waypoints_m), **keys)


TURNED_STAIRS = format_table(
    "[[staircase]]", start_m=[1, 0], steps=2, rise_m=0.1, tread_m=1, direction="+y", yaw_deg=45
)


@pytest.mark.parametrize(
    ("table", "heights_m", "goal_m"),
    [
        (format_box(2, [4, 0.2], 0.3, yaw_deg=45), {(3, 1): 0.3, (3, -1): 0}, 3 + 2.1 / 2**0.5),
        (TURNED_STAIRS, {(0.5, 0.5): 0.1, (0, 1): 0.2, (-1, 2): 0.1, (1.2, 0): 0}, 2 + 0.5**0.5),
        (format_ramp(yaw_deg=90, base_m=0.1), {(1, 0.9): 0, (1.9, 2): 0.35, (1, 3.1): 0}, 3),
        (format_pit(3, yaw_deg=90), {(3.9, 0): -0.7, (3, 0.6): 0, (900, 900): 0}, 5),
        (format_field(3), {(2.5, 0.5): 0.1, (4, 0): 0.4, (4.3, 0): 0.1}, 5.4),
        (format_box(2, [1, 1e9], 1e6), {(2, 1e8): 1e6}, 3.5),
        (format_box(0, [2, 2], 2), {(0, 0): 2}, 2),
    ],
    ids=["box", "staircase", "ramp", "pit", "heightfield", "huge box", "start on a box"],
)
def test_a_part_has_its_heights_and_the_default_route_ends_a_metre_past_it(
    tmp_path, table, heights_m, goal_m
):
    terrain, route = read_text(tmp_path, table)
    actual = compute_terrain_heights(terrain, *np.transpose(list(heights_m)))
    np.testing.assert_allclose(actual, list(heights_m.values()), atol=1e-6)
    np.testing.assert_allclose(route.get_points_m(), [(0, 0), (goal_m, 0)])


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ([format_ramp(rise_m=2.1)], "ramp.1: .*steeper than the limit of 45 degrees"),
        ([format_ramp(rise_m=-1)], "ramp.1.rise_m: .*greater than 0"),
        ([format_pit(2), format_pit(2.5, yaw_deg=10)], "pit 2 and pit 1 are too close"),
        ([format_pit(2)] * 33, "pit: .*at most 32"),
        ([format_field(2)] * 9, "heightfield: .*at most 8"),
        ([format_field(2), format_pit(3.8)], "heightfield 1 reaches into pit 1"),
        ([format_field(2, height_m=3)], "height field 1: it rises by 3.00 m within 2.000 m"),
        ([format_box(0, [0.2, 4], 2), format_route([3, 0])], "origin, which is inside a wall"),
        ([format_box(0, [2, 4], 2), format_route([3, 0])], "origin, which is inside a wall"),
        ([format_box(0.3, [0.2, 4], 2), format_route([-3, 0])], "within 0.3 m of an edge"),
        ([format_box(2, [1, 4], 2), format_route([2, 0])], "first waypoint.*wall of 2.00 m"),
        ([format_route([0, 0])], "every waypoint is at the origin"),
        ([format_route()], "route.waypoints_m: .*at least 1"),
        ([format_route([1, 0], facing="up")], "route.facing: .*'backward'"),
        ([format_route([1, 0], speed_m_s=0)], "route.speed_m_s: .*0.05"),
    ],
)
def test_a_course_that_cannot_be_simulated_is_rejected_by_name(tmp_path, tables, message):
    with pytest.raises(UserError, match=f"course.toml.*{message}"):
        read_text(tmp_path, *tables)


@pytest.mark.parametrize(
    "table",
    [format_box(2, [0.2, 4], 2), format_box(0, [2, 2], 0.5), format_pit(2), format_field(0)],
    ids=["past a wall", "off a platform", "over a pit", "from a field"],
)
def test_a_route_may_lead_over_what_the_robot_cannot_cross(tmp_path, table):
    route = read_text(tmp_path, table, format_route([3, 0], [3, 0], [3, 4], facing="left")).route
    assert route.get_points_m().tolist() == [[0, 0], [3, 0], [3, 4]]
    assert (route.get_speed_m_s(), route.get_timeout_s()) == (0.35, pytest.approx(10 + 40 + 5))


def test_the_hash_changes_with_every_type_of_part(tmp_path):
    tables = [
        *(format_box(2, [1, 1], 0.3, yaw_deg=yaw_deg) for yaw_deg in (0, 10, 20)),
        *(format_ramp(rise_m=rise_m) for rise_m in (0.5, 0.6)),
        *(format_pit(2).replace("0.7", depth) for depth in ("0.7", "0.8")),
        *(format_field(*arguments) for arguments in ((2, 0.4), (2, 0.5), (3, 0.4))),
    ]
    digests = {hash_geometry(read_text(tmp_path, table).terrain) for table in tables * 2}
    assert len(digests) == len(tables)
