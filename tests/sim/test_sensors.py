"""Maps, rangefinders and depth against MuJoCo's ray caster, and the sensors' errors."""

from dataclasses import replace

import mujoco
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from omniloco_ray.policy.agent import Agent
from omniloco_ray.robots import CASSIE
from omniloco_ray.sim.kernels.privileged import FOOT_MAPS_START, RANGES_START
from omniloco_ray.sim.settings import EnvSettings, TerrainSettings
from omniloco_ray.sim.terrain import HeightField, Terrain
from omniloco_ray.sim.terrain_types import get_built_in_generators
from omniloco_ray.sim.vec_env import LocomotionVecEnv
from tests.support.environments import (
    FOOT_CAPSULES,
    compile_model,
    make_box_terrain,
    make_course_terrain,
    make_env,
    make_flat_env,
    make_rough_field,
    set_robot_state,
)
from tests.support.mujoco_terrain import add_terrain
from tests.support.ray_casting import assert_depth_matches_rays, cast_height_map, cast_ray

GENERATORS = get_built_in_generators(TerrainSettings())


def make_pits(*rows):
    """Return pit tables from rows of x, y, length, width, depth and yaw."""
    return [{"centre_m": r[:2], "size_m": r[2:4], "depth_m": r[4], "yaw_deg": r[5]} for r in rows]


STAIRS = {"start_m": (-0.6, -0.5), "steps": 3, "rise_m": 0.15, "tread_m": 0.3, "yaw_deg": 37}
BOX = {"centre_m": (-1, 0.7), "size_m": (0.6, 1.4), "height_m": 0.4, "yaw_deg": -115}
RAMPS = [
    {"start_m": (-1, -0.8), "length_m": 1.6, "rise_m": 0.6, "width_m": 1.2, "yaw_deg": 25},
    {"start_m": (0.7, 1), "length_m": 0.5, "rise_m": 0.5, "base_m": 0.2, "yaw_deg": 200},
]
MOUND = HeightField(0.3 + 0.2 * np.sin(np.mgrid[:5:0.2, :7:0.3].sum(axis=0)), (0.3, 0), (2, 2.4))
FIELDS = make_rough_field(0), make_rough_field(1, (7, 5), (-1, 1), (1, 1.5), 0.2)
COURSES = {
    "turned_parts": make_course_terrain(box=[BOX], staircase=[STAIRS]),
    "turned_ramps": make_course_terrain(ramp=RAMPS),
    "parallel_pits": make_course_terrain(
        pit=make_pits((0.7, 0, 0.6, 3, 1, 20), (0, 0.3, 0.7, 2.5, 0.4, 110)), box=[BOX]
    ),
    "turned_pits": make_course_terrain(
        pit=make_pits((1, 0.5, 0.8, 1, 0.3, 0), (-0.8, -0.4, 0.9, 1.2, 0.7, 55))
    ),
    "rough_fields": Terrain(height_fields=FIELDS),
    "mound_and_pit": replace(
        make_course_terrain(pit=make_pits((-1.8, 0, 1, 3, 0.6, 0))), height_fields=(MOUND,)
    ),
}
each_scene = pytest.mark.parametrize(
    ("terrain_name", "seed"), [(name, seed) for name in GENERATORS | COURSES for seed in range(2)]
)


def make_posed_env(terrain_name, seed):
    """Return an environment with a robot in a random pose, and its terrain."""
    rng = np.random.default_rng(seed)
    terrain = COURSES.get(terrain_name) or GENERATORS[terrain_name](rng, 1.0)
    env = make_env(terrain)
    rotation = Rotation.from_euler("ZYX", rng.uniform(-1, 1, 3) * (np.pi, 0.2, 0.2))
    set_robot_state(env, position=(*rng.uniform(-1.5, 1.5, 2), 0))
    ground = env.get_height_maps()[0, 20:40, 10:30].max()
    angles = env.batch.model.standing_rad + rng.uniform(-0.3, 0.3, 14)
    position = (*env.robot_states["position"][0, :2], ground + 1.1)
    set_robot_state(
        env, position=position, orientation=rotation.as_quat(scalar_first=True), angles=angles
    )
    return env, terrain


@each_scene
def test_the_height_map_matches_vertical_rays(terrain_name, seed):
    env, terrain = make_posed_env(terrain_name, seed)
    np.testing.assert_allclose(env.get_height_maps()[0], cast_height_map(env, terrain), atol=1e-3)


@each_scene
def test_depth_is_the_distance_along_the_optical_axis_to_terrain_and_legs(terrain_name, seed):
    assert assert_depth_matches_rays(*make_posed_env(terrain_name, seed)) > 50


@pytest.mark.parametrize(("width", "height"), [(9, 11), (37, 23)])
def test_depth_is_correct_when_the_pixel_count_is_no_multiple_of_the_simd_width(width, height):
    settings = EnvSettings(
        terrain={"mix": {"blocks": 1}},
        randomisation={"strength": 0},
        cameras={"width": width, "height": height},
    )
    env = LocomotionVecEnv(settings, 1, 0)
    env.reset()
    assert_depth_matches_rays(env, env.get_terrain(0))


@each_scene
def test_the_critics_foot_maps_and_rangefinders_match_rays(terrain_name, seed):
    env, terrain = make_posed_env(terrain_name, seed)
    model, data = compile_model(add_terrain(mujoco.MjSpec(), terrain))
    privileged = env.get_privileged_observations()[0]
    maps = privileged[FOOT_MAPS_START:RANGES_START].reshape(2, 5, 5) / 5
    ranges = (privileged[RANGES_START:][:16].reshape(2, 8) + 1) / 2
    for side, (toe, heel) in enumerate(env.robot_states["capsules"][0, FOOT_CAPSULES]):
        ahead = (toe - heel) * (1, 1, 0) / np.linalg.norm((toe - heel)[:2])
        left, middle, up = np.cross((0, 0, 1), ahead), (toe + heel) / 2, np.array([0, 0, 1])
        corner = middle + 0.25 * ahead - 0.25 * left + 9 * up
        expected = np.clip(9 - cast_ray(model, data, corner, -up), -0.8, 0.8)
        assert maps[side, 4, 0] == pytest.approx(expected, abs=1e-3)
        slope = np.cos(np.pi / 6) * ahead - up / 2
        for ray, start, direction in (
            (0, toe, ahead),
            (1, toe, slope),
            (2, middle, left),
            (4, heel, -ahead),
        ):
            assert ranges[side, ray] == pytest.approx(
                min(cast_ray(model, data, start, direction), 1), abs=0.01
            )


def test_a_delayed_map_and_a_delayed_frame_show_an_earlier_pose():
    terrain, command = make_box_terrain((1.2, 2, -1, 0.3, 0.3)), (0.8, 0, 0.3, 0.9)
    env, agent = make_env(terrain, [command] * 2), Agent("blind")
    sensors = env.batch.envs["sensors"]
    sensors["map_delay_steps"][1], sensors["depth_delay_steps"][1] = 5, 2
    maps, frames = [], []
    for _ in range(40):
        env.step(np.repeat(agent.act(env.get_observations())[:1], 2, axis=0))
        maps.append(env.get_height_maps())
        frames.append(env.get_depth_images())
    assert not np.array_equal(maps[-1][0], maps[-6][0])
    np.testing.assert_array_equal(maps[-1][1], maps[-6][0])
    np.testing.assert_array_equal(frames[-1][1], frames[-3][0])


def test_noise_and_randomisation_cover_table_two():
    env = make_flat_env(3000)
    robots, sensors = env.robot_states, env.batch.envs["sensors"]
    for values, low, high in (
        (robots["mass"][:, 0] / 10.33, 0.75, 1.25),
        (robots["centre"][:, 0] - CASSIE.links[0].centre_m, -0.01, 0.01),
        (robots["shin_stiffness"], 1000, 2000),
        (robots["heel_stiffness"], 750, 1750),
        (robots["efficiency"], 0.9, 1),
        (robots["torque_delay_s"], 0.0005, 0.003),
        (robots["latency_s"], 0, 0.01),
        (sensors["encoder_offset_rad"], -0.05, 0.05),
        (sensors["map_delay_steps"] * 20, 20, 100),
        (sensors["map_shift_m"][:, :2], -0.05, 0.05),
        (env.get_height_maps()[:, 0, 0] + 1.01, -0.12, 0.12),
    ):
        np.testing.assert_allclose(
            [values.min(), values.max()], [low, high], atol=(high - low) / 50
        )
    first_observations = env.get_observations()
    # This advances the random counter and leaves the state unchanged.
    set_robot_state(env)
    noise = (first_observations - env.get_observations()).std(axis=0) / np.sqrt(2)
    np.testing.assert_allclose(
        noise[[1, 4, 7, 17, 27, 31, 35]], [0.01, 0.05, 0.01, 0.1, 0.01, 0.1, 0], rtol=0.06
    )


def test_depth_faults_occur_at_their_configured_rates():
    exact_mounts = {"mount_shift_m": 0, "mount_turn_deg": 0, "fov_shift_deg": 0, "jitter_deg": 0}
    faults = exact_mounts | {"missing_camera_share": 0.25, "patch_share": 0, "dropout_share": 0}
    env = make_flat_env(300, depth_faults=faults)
    frames = 3 * env.get_depth_images()
    blank = ~frames.any(axis=(2, 3))
    assert blank.sum(axis=1).max() == 1
    assert blank.any(axis=1).mean() == pytest.approx(0.25, abs=0.06)
    row = frames[~blank[:, 0], 0, 5]
    assert row.std() / row.mean() == pytest.approx(0.01, rel=0.05)

    faults = exact_mounts | {"missing_camera_share": 0, "patch_share": 0, "dropout_share": 0.5}
    env = make_flat_env(30, depth_faults=faults)
    # Clean-up leaves only the holes whose four neighbours are holes too.
    assert (env.get_depth_images()[:, 0, 1:20, 1:-1] == 0).mean() == pytest.approx(0.5**5, rel=0.15)
