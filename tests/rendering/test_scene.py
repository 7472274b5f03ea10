from pathlib import Path

import mujoco
import numpy as np
import pytest

from omniloco_ray.evaluation.field_suite import FIELD_TASKS
from omniloco_ray.rendering.robot_visuals import add_annotations
from omniloco_ray.rendering.scene import RenderScene
from omniloco_ray.rendering.snapshot import take_snapshot
from omniloco_ray.sim.course_file import CourseSpec, read_course
from omniloco_ray.sim.terrain_batch import compute_terrain_heights
from tests.support.environments import make_box_terrain, make_env


def cast_ray_down_m(scene, x_m, y_m):
    """Return the height of the rendered surface, by MuJoCo's ray caster."""
    origin_m = np.array([x_m, y_m, 5.0])
    geom_id = np.zeros(1, np.int32)
    direction = np.array([0, 0, -1.0])
    return 5 - mujoco.mj_ray(scene.model, scene.data, origin_m, direction, None, 1, -1, geom_id)


def test_rendered_surface_has_the_heights_of_the_terrain():
    scene = RenderScene(make_box_terrain((1, 2, -1, 3, 0.25), (2, 4, 0, 1, 0.5)))
    mujoco.mj_forward(scene.model, scene.data)
    points_m = [(0.9, 0), (1.1, 2.9), (1.1, -1.1), (3.9, 0.5), (3.9, 1.1)]
    heights_m = [cast_ray_down_m(scene, *point_m) for point_m in points_m]
    np.testing.assert_allclose(heights_m, [0, 0.25, 0, 0.5, 0], atol=1e-6)


EXAMPLE_COURSE = Path(__file__).parents[2] / "examples" / "lab_course.toml"
PITS = [
    {"centre_m": (2, 0), "size_m": (2, 1), "depth_m": 1, "yaw_deg": 20},
    {"centre_m": (6, 4), "size_m": (3, 2), "depth_m": 0.4, "yaw_deg": -35},
]


@pytest.mark.parametrize(
    "build_course", [lambda: read_course(EXAMPLE_COURSE), CourseSpec(pit=PITS).build_course]
)
def test_every_kind_of_part_is_rendered_at_its_simulated_height(build_course):
    terrain = build_course().terrain
    scene = RenderScene(terrain)
    mujoco.mj_forward(scene.model, scene.data)
    points_m = np.random.default_rng(0).uniform((0, -2), (9, 7), (2000, 2))
    heights_m = [cast_ray_down_m(scene, *point_m) for point_m in points_m]
    np.testing.assert_allclose(heights_m, compute_terrain_heights(terrain, *points_m.T), atol=0.005)


@pytest.mark.parametrize(
    ("task_name", "expected_count"), [("stairwell", 2), ("flight", 0), ("drop", 0)]
)
def test_only_walls_are_translucent(task_name, expected_count):
    model = RenderScene(FIELD_TASKS[task_name].terrain).model
    assert (model.geom_rgba[:, 3] < 1).sum() == expected_count


@pytest.mark.parametrize(
    ("velocity_m_s", "expected_directions"),
    [((0.5, 0), [(0, 1, 0)]), ((0, 0.3), [(-1, 0, 0)]), ((0, 0), [])],
)
def test_arrow_points_along_the_commanded_world_velocity(velocity_m_s, expected_directions):
    env = make_env(commands=[(*velocity_m_s, 0, 0.9)], yaw=np.pi / 2)
    visual_scene = mujoco.MjvScene(RenderScene(env.get_terrain(0)).model, 100)
    add_annotations(visual_scene, take_snapshot(env), [])
    geoms = visual_scene.geoms[: visual_scene.ngeom]
    directions = [geom.mat[:, 2] for geom in geoms if geom.type == mujoco.mjtGeom.mjGEOM_ARROW]
    np.testing.assert_allclose(directions, expected_directions, atol=1e-5)
