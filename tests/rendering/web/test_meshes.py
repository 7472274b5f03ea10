import mujoco
import numpy as np
import pytest

from omniloco_ray.evaluation.demo_scenarios import make_demo_scenarios
from omniloco_ray.rendering.robot_visuals import add_robot
from omniloco_ray.rendering.scene import RenderScene
from omniloco_ray.rendering.snapshot import take_snapshot
from omniloco_ray.rendering.web.meshes import UNIT_MESHES, split_geom, triangulate_terrain
from omniloco_ray.robots import CASSIE
from omniloco_ray.sim.terrain import Terrain
from omniloco_ray.sim.terrain_batch import compute_terrain_heights
from tests.rendering.test_scene import EXAMPLE_COURSE
from tests.robots.test_custom_biped import BIPED
from tests.support.environments import make_env


def find_top_m(triangles_m, point_m):
    """Return the height of the highest upward-facing triangle over a point."""
    x_m, y_m = (triangles_m[..., :2] - point_m).T
    areas = (x_m[[1, 2, 0]] * y_m[[2, 0, 1]] - x_m[[2, 0, 1]] * y_m[[1, 2, 0]]).T
    is_over = (areas > 0).all(axis=1)
    return np.average(triangles_m[is_over, :, 2], axis=1, weights=areas[is_over]).max()


@pytest.mark.parametrize(
    "task_name", ["hills", "block-hard", "stairwell", "ramp", str(EXAMPLE_COURSE)]
)
def test_the_terrain_mesh_has_the_simulated_heights(task_name):
    rng = np.random.default_rng(0)
    terrain = make_demo_scenarios(task_name, False)(rng).terrain
    triangles_m = np.vstack([*triangulate_terrain(RenderScene(terrain)).values()])
    assert np.abs(triangles_m).max() < 100
    points_m = rng.uniform((0, -2), (9, 7), (60, 2))
    heights_m = [find_top_m(triangles_m, point_m) for point_m in points_m]
    np.testing.assert_allclose(heights_m, compute_terrain_heights(terrain, *points_m.T), atol=0.01)


@pytest.mark.parametrize("robot", [CASSIE, BIPED], ids=lambda robot: robot.name)
def test_the_meshes_of_a_standing_robot_reach_from_the_ground_to_its_base(robot):
    snapshot = take_snapshot(make_env(robot=robot))
    scene = mujoco.MjvScene(RenderScene(Terrain()).model, 200)
    add_robot(scene, snapshot)
    parts = [part for geom in scene.geoms[: scene.ngeom] for part in split_geom(geom)]
    vertices_m = np.vstack(
        [
            (UNIT_MESHES[part.shape].vertices * part.half_size_m) @ part.rotation.T
            + part.position_m
            for part in parts
        ]
    )
    assert vertices_m[:, 2].min() == pytest.approx(0, abs=0.015)
    assert 0 < vertices_m[:, 2].max() - snapshot.position_m[2] < 0.5
    assert np.abs(vertices_m[:, :2]).max() < 0.5
