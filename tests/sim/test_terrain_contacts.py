"""Contacts with turned boxes, ramps, pits and height fields, against MuJoCo's own and mechanics."""

from dataclasses import replace
from functools import cache
from unittest import mock

import mujoco
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from omniloco_ray.sim import mujoco_backend
from omniloco_ray.sim.mujoco_model import add_contact_pair, build_robot_spec
from omniloco_ray.sim.terrain import HeightField, Terrain
from omniloco_ray.sim.terrain_batch import compute_terrain_heights
from tests.support.environments import (
    FOOT_CAPSULES,
    SIMULATORS,
    make_course_terrain,
    make_env,
    make_rough_field,
    set_robot_state,
)
from tests.support.mujoco_terrain import add_terrain

each_simulator = pytest.mark.parametrize("simulator", SIMULATORS)
ZERO_ACTION = np.zeros((1, 10))
FOOT_RADIUS_M = 0.02
SLOPE = np.tan(np.radians(20))
SLOPE_ORIGIN_M = 0, 0, 2.5 * SLOPE
SLOPE_FRAME = Rotation.from_euler("y", -np.arctan(SLOPE))


def rotate_point(x, y, yaw_deg):
    return tuple(Rotation.from_euler("z", yaw_deg, degrees=True).apply((x, y, 0))[:2])


def make_ramp(start_m, length_m, yaw_deg=0, slope=SLOPE, **keys):
    """Return a ramp whose `start_m` is in the frame that is turned by `yaw_deg`."""
    ramp = {"length_m": length_m, "rise_m": slope * length_m, "yaw_deg": yaw_deg, **keys}
    return make_course_terrain(ramp=[ramp | {"start_m": rotate_point(*start_m, yaw_deg)}])


def make_pit(centre_m, yaw_deg, other_pits=()):
    pit = {"centre_m": rotate_point(*centre_m, yaw_deg), "yaw_deg": yaw_deg}
    return make_course_terrain(pit=[*other_pits, pit | {"size_m": (1, 2), "depth_m": 1}])


def get_foot_ends(env):
    return env.robot_states["capsules"][0, FOOT_CAPSULES].reshape(-1, 3).copy()


def record_feet(env, step_count):
    """Return the (steps, 4, 3) ends of the feet."""
    return np.array([(env.step(ZERO_ACTION), get_foot_ends(env))[1] for _ in range(step_count)])


def make_native_env(terrain, yaw):
    """Return a MuJoCo environment that collides with native geoms, and not with its proxies."""

    def build_spec(robot):
        spec = add_terrain(build_robot_spec(robot), terrain)
        for index, geom in enumerate(spec.body("terrain").geoms):
            geom.name = f"native-{index}"
            for capsule in robot.capsules:
                add_contact_pair(spec, capsule.link, geom.name)
        return spec

    with mock.patch.object(mujoco_backend, "build_robot_spec", build_spec):
        return make_env(Terrain(floor_m=-20), simulator="reference", yaw=yaw)


FAR_PIT = {"centre_m": (5, 5), "size_m": (1, 1), "depth_m": 2}
LEVEL_FIELD = HeightField(np.full((2, 2), 0.001), (0.5, 0), (1, 2))
TURNED_BOX = {"centre_m": (0.45, 0.2), "size_m": (1, 1.5), "height_m": 0.2, "yaw_deg": 15}
# The terrain, the robot's yaw in degrees, and the pelvis's height and velocity.
SCENES = {
    "up a ramp": (make_ramp((-1, 0), 2, 40), 40, 1.41, (0, 0, 0)),
    "down a ramp": (make_ramp((-1, 0), 2, 40), 220, 1.41, (0, 0, 0)),
    "across a ramp": (make_ramp((-1, 0), 2, 40), 130, 1.43, (0, 0, 0)),
    "on a ramp's crest": (make_ramp((-1, 0), 1.02), 0, 1.39, (0, 0, 0)),
    "onto a ramp": (make_ramp((0.1, 0), 2), 0, 1.01, (1.5, 0, 0)),
    "at a ramp's high end": (make_ramp((-1.25, 0), 1, 180), 0, 1.08, (1.5, 0, 0.5)),
    "at a raised ramp's low end": (make_ramp((0.25, 0), 1, base_m=0.4), 0, 1.08, (1.5, 0, 0.5)),
    "at a ramp's side": (make_ramp((-1, 1.25), 2), 0, 1.08, (0, 1, 0.5)),
    "on a turned box's edge": (make_course_terrain(box=[TURNED_BOX]), 0, 1.22, (0, 0, 0)),
    "on a pit's rim": (make_pit((-0.53, 0), 30), 30, 1.02, (0, 0, 0)),
    "on a turned pit's rim": (make_pit((-0.53, 0), 30, [FAR_PIT]), 30, 1.02, (0, 0, 0)),
    "into a pit": (make_pit((0, 0), 30, [FAR_PIT]), 30, 0.3, (0, 0, 0)),
    "on a field's border over a lowered floor": (
        replace(make_course_terrain(pit=[FAR_PIT]), height_fields=(LEVEL_FIELD,)),
        0,
        1.02,
        (0, 0, 0),
    ),
    "on a rolling field": (
        Terrain(height_fields=(make_rough_field(1, (9, 9)),)),
        0,
        1.1,
        (0, 0, 0),
    ),
}


def run_scene(env, height_m, velocity_m_s):
    set_robot_state(env, position=(0, 0, height_m), velocity=velocity_m_s)
    return record_feet(env, 14)


@cache
def run_native_scene(name):
    terrain, yaw_deg, *start = SCENES[name]
    return run_scene(make_native_env(terrain, np.radians(yaw_deg)), *start)


@pytest.mark.parametrize(("simulator", "tolerance_m"), [("fast", 0.02), ("reference", 0.005)])
@pytest.mark.parametrize("name", SCENES)
def test_feet_move_as_they_do_on_mujocos_own_geoms(name, simulator, tolerance_m):
    terrain, yaw_deg, *start = SCENES[name]
    env = make_env(terrain, simulator=simulator, yaw=np.radians(yaw_deg))
    np.testing.assert_allclose(run_scene(env, *start), run_native_scene(name), atol=tolerance_m)


def compute_centre_of_mass(env):
    robot, frames = env.robot_states[0], env.get_body_frames()[0]
    centres_m = frames["origin"] + np.einsum("bi,bij->bj", robot["centre"], frames["axes"])
    return robot["position"] + np.average(centres_m, axis=0, weights=robot["mass"])


def make_env_on_slope(simulator, shape, friction):
    """Return a robot that stands along the normal of a slope that rises along x."""
    heights_m = np.tile(SLOPE * np.linspace(0, 3, 2001), (2, 1))
    if shape == "quantised field":
        heights_m = np.round(heights_m * 255 / heights_m.max()) * heights_m.max() / 255
    field = Terrain(height_fields=(HeightField(heights_m, (-1, 0), (3, 2)),))
    env = make_env(make_ramp((-2.5, 0), 3) if shape == "ramp" else field, simulator=simulator)
    if simulator == "reference":
        env.physics.simulations.expand("pair_friction")[..., :2] = friction
    position = np.add(SLOPE_ORIGIN_M, SLOPE_FRAME.apply((0, 0, env.batch.model.standing_height_m)))
    orientation = SLOPE_FRAME.as_quat(scalar_first=True)
    set_robot_state(env, friction=friction, position=position, orientation=orientation)
    return env


@each_simulator
@pytest.mark.parametrize("shape", ["ramp", "field"])
@pytest.mark.parametrize("friction", [0.05, 0.15])
def test_sliding_down_a_slope_obeys_coulombs_law(simulator, shape, friction):
    env = make_env_on_slope(simulator, shape, friction)
    # Any slower, and the feet would stop while the robot tips over them.
    velocity_m_s = SLOPE_FRAME.apply((-6, 0, 0))
    set_robot_state(env, velocity=velocity_m_s)
    start_m = compute_centre_of_mass(env)
    record_feet(env, 15)
    # What the contact forces add to free fall, along the slope and along its normal.
    free_fall_m = 0.3 * velocity_m_s - (0, 0, 9.81 * 0.3**2 / 2)
    along_m, _, normal_m = SLOPE_FRAME.inv().apply(
        compute_centre_of_mass(env) - start_m - free_fall_m
    )
    assert normal_m > 0.2
    assert along_m / normal_m == pytest.approx(friction, abs=0.02)


@each_simulator
@pytest.mark.parametrize("shape", ["ramp", "field", "quantised field"])
def test_feet_stick_to_a_slope_that_is_inside_the_friction_cone(simulator, shape):
    env = make_env_on_slope(simulator, shape, friction=1)
    heels = record_feet(env, 10)[3:, 1::2].reshape(-1, 3)
    along_m, _, normal_m = SLOPE_FRAME.inv().apply(heels - SLOPE_ORIGIN_M).T
    # The heels roll a little, and MuJoCo's soft contacts creep.
    assert env.robot_states["foot_contact"].all() and np.ptp(along_m) < 0.006
    np.testing.assert_allclose(normal_m, FOOT_RADIUS_M, atol=0.003)


@each_simulator
@pytest.mark.parametrize("yaw_deg", [25, 135, -100])
@pytest.mark.parametrize("part", ["thin box", "ramp's high end", "ramp's low end", "pit"])
def test_a_foot_at_three_metres_a_second_passes_through_no_turned_riser(simulator, yaw_deg, part):
    box = {"centre_m": rotate_point(0.455, 0, yaw_deg), "size_m": (0.01, 4), "height_m": 0.3}
    pit = {"centre_m": rotate_point(-0.55, 0, yaw_deg), "size_m": (2, 4), "depth_m": 0.3}
    terrain = {
        "thin box": make_course_terrain(box=[box | {"yaw_deg": yaw_deg}]),
        "ramp's high end": make_ramp((-0.75, 0), 0.3, yaw_deg + 180, slope=1),
        "ramp's low end": make_ramp((0.45, 0), 0.1, yaw_deg, slope=1, base_m=0.3),
        "pit": make_course_terrain(pit=[pit | {"yaw_deg": yaw_deg}]),
    }[part]
    env = make_env(terrain, simulator=simulator, yaw=np.radians(yaw_deg))
    direction, floor_m = rotate_point(1, 0, yaw_deg), terrain.floor_m
    set_robot_state(
        env, position=(0, 0, floor_m + 1.1), velocity=(*rotate_point(3, 0, yaw_deg), 0.5)
    )
    ends = record_feet(env, 10).reshape(-1, 3)
    assert 0.4 < (ends[ends[:, 2] < floor_m + 0.3, :2] @ direction).max() < 0.45


@each_simulator
@pytest.mark.parametrize("seed", range(3))
def test_feet_rest_on_a_rough_field_without_sinking(simulator, seed):
    terrain = Terrain(height_fields=(make_rough_field(seed),))
    env = make_env(terrain, simulator=simulator, yaw=seed)
    x, y, z = record_feet(env, 15)[7:].T
    clearances_m = (z - compute_terrain_heights(terrain, x, y)).min(axis=0) - FOOT_RADIUS_M
    assert env.robot_states["foot_contact"].any()
    assert clearances_m.min() > -0.003 and clearances_m.max() < 0.01


@each_simulator
def test_a_step_in_a_fine_field_touches_no_limb_above_it(simulator):
    heights_m = np.tile(0.045 * (np.arange(2001) // 3 % 2), (2, 1))
    terrain = Terrain(height_fields=(HeightField(heights_m, (0, 0), (2, 2)),))
    env, expected = make_env(terrain, simulator=simulator), make_env(simulator=simulator)
    for falling in (env, expected):
        set_robot_state(falling, position=(0, 0, 1.25), velocity=(0.3, 0, 0))
    np.testing.assert_allclose(record_feet(env, 8), record_feet(expected, 8), atol=1e-6)


@each_simulator
def test_a_rotated_world_gives_the_rotated_trajectory(simulator, monkeypatch):
    def build_isotropic_spec(robot):
        spec = build_robot_spec(robot)
        spec.option.cone = mujoco.mjtCone.mjCONE_ELLIPTIC
        return spec

    # The axes of the default, pyramidal friction cone do not turn with the world.
    monkeypatch.setattr(mujoco_backend, "build_robot_spec", build_isotropic_spec)

    def run_rotated(yaw_deg):
        def rotate_part(key, point_m, part_yaw_deg=0, **keys):
            return [
                {key: rotate_point(*point_m, yaw_deg), "yaw_deg": part_yaw_deg + yaw_deg, **keys}
            ]

        terrain = make_course_terrain(
            ramp=rotate_part("start_m", (-0.3, -0.5), length_m=1, rise_m=0.2, width_m=1),
            staircase=rotate_part("start_m", (0.03, 1), steps=2, rise_m=0.06, tread_m=0.3),
            pit=rotate_part("centre_m", (-0.9, 0.4), 30, size_m=(0.5, 0.5), depth_m=0.5),
        )
        env = make_env(terrain, [(0.4, 0, 0, 0.9)], simulator, np.radians(yaw_deg))
        rewards = [env.step(a) for a in np.random.default_rng(0).normal(0, 0.1, (12, 1, 10))]
        feet = Rotation.from_euler("z", -yaw_deg, degrees=True).apply(get_foot_ends(env))
        return feet, rewards, env.get_observations()

    for actual, expected in zip(run_rotated(123), run_rotated(0), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-3)
