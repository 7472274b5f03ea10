"""A `RobotModel` that shares nothing with Cassie's works in both simulators."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from omniloco_ray.robots.model import Capsule, ContactClass, Foot, Link, Motor, RobotModel
from omniloco_ray.sim.kernels.privileged import get_privileged_size
from omniloco_ray.sim.settings import EnvSettings
from omniloco_ray.sim.vec_env import LocomotionVecEnv
from tests.support.environments import SIMULATORS, make_box_terrain, make_env, set_robot_state
from tests.support.ray_casting import assert_depth_matches_rays, cast_height_map

# The kernels are compiled again for this robot.
pytestmark = pytest.mark.slow

HEIGHT_M, FOOT_RADIUS_M = 0.85, 0.02
# Link-to-base rotations that put the hinge, which is the link's z axis, on an axis of the base.
ROTATIONS = {axis: np.roll(np.eye(3), index + 1, axis=0) for index, axis in enumerate("xyz")}
# Name: parent, hinge axis, joint position in the standing base's frame, mass in kg, standing angle.
JOINTS = {
    "waist": ("base", "z", (0, 0, 0.1), 4, 0),
    "shoulder": ("waist", "y", (0, 0.2, 0.4), 1, 0.2),
    "elbow": ("shoulder", "x", (0, 0.3, 0.2), 0.7, -0.4),
}
for side, y in (("left", 0.1), ("right", -0.1)):
    JOINTS |= {
        f"{side}-roll": ("base", "x", (0, y, -0.05), 1, 0),
        f"{side}-thigh": (f"{side}-roll", "y", (0, y, -0.1), 2, -0.3),
        f"{side}-shin": (f"{side}-thigh", "y", (0.1, y, -0.45), 1.5, 0.6),
        f"{side}-foot": (f"{side}-shin", "y", (0, y, -0.8), 0.5, -0.3),
    }


def convert_to_link_frame(name, point_m):
    if name == "base":
        return tuple(point_m)
    _, axis, origin_m, *_ = JOINTS[name]
    return tuple(ROTATIONS[axis].T @ np.subtract(point_m, origin_m))


def build_link(name):
    parent, axis, origin_m, mass_kg, standing_rad = JOINTS[name]
    parent_rotation = ROTATIONS["z" if parent == "base" else JOINTS[parent][1]]
    to_zero_angle = Rotation.from_euler("z", -standing_rad).as_matrix()
    x_axis, y_axis, _ = map(tuple, (parent_rotation.T @ ROTATIONS[axis] @ to_zero_angle).T)
    return Link(
        name,
        parent,
        convert_to_link_frame(parent, origin_m),
        mass_kg,
        convert_to_link_frame(name, np.add(origin_m, (0.01, 0, -0.04))),
        tuple(mass_kg * np.array([0.01, 0.012, 0.008, 0.001, 0, -0.001])),
        axes=(x_axis, y_axis),
        standing_rad=standing_rad,
        damping_nm_s=0.5,
        armature_kg_m2=0.05,
    )


def build_capsule(link, start_m, end_m, radius_m, contact_class=ContactClass.CONROD):
    ends_m = (convert_to_link_frame(link, point_m) for point_m in (start_m, end_m))
    return Capsule(link, *ends_m, radius_m, contact_class, side=int(link.startswith("right")))


def build_biped():
    """Return a biped of 11 motors: a waist, one arm and two legs."""
    capsules = [
        Capsule("base", (0, 0, 0), (0, 0, 0), 0.1, ContactClass.BODY, occludes_cameras=False),
        build_capsule("elbow", (0, 0.3, 0.2), (0.1, 0.35, -0.1), 0.03, ContactClass.BODY),
    ]
    feet, sole_z = [], FOOT_RADIUS_M - HEIGHT_M
    for side, y in (("left", 0.1), ("right", -0.1)):
        foot, toe_sensor_m = f"{side}-foot", (0.17, y, sole_z)
        capsules += [
            build_capsule(f"{side}-shin", (0.1, y, -0.45), (0, y, -0.75), 0.03),
            build_capsule(
                foot, (0.15, y, sole_z), (-0.12, y, sole_z), FOOT_RADIUS_M, ContactClass.FOOT
            ),
        ]
        toe_sensor = build_capsule(foot, toe_sensor_m, toe_sensor_m, 0.015)
        feet.append(Foot(capsules[-1], toe_sensor, capsules[-2], ((f"{side}-roll", 1),)))
    inertia = (0.06, 0.05, 0.04, 0, 0, 0)
    base = Link("base", "world", (0, 0, HEIGHT_M), 6, (0, 0, 0), inertia, joint_type="free")
    return RobotModel(
        name="one-armed",
        links=(base, *map(build_link, JOINTS)),
        capsules=tuple(capsules),
        # The action's order differs from the tree's.
        motors=tuple(Motor(name, 200, 8, 100, 100, 30, (-2, 2)) for name in reversed(JOINTS)),
        feet=tuple(feet),
        observation_centre=(0,) * 33,
        observation_std=(1,) * 33,
        typical_height_m=0.8,
        hooks="rigid",
    )


BIPED = build_biped()


def test_free_motion_matches_between_the_simulators():
    states = []
    for simulator in SIMULATORS:
        env = make_env(simulator=simulator, robot=BIPED, substeps=40)
        set_robot_state(env, position=(0, 0, 5), velocity=(1, 0.5, 2), gyro=(1, -2, 1.5))
        # The fast simulator delays only the PD target, and the reference its feedback too. These
        # legs are driven near resonance, where that approximation exceeds the tolerances.
        set_robot_state(env, torque_delay_s=0)
        for step in range(25):
            env.step(0.15 * np.sin(0.3 * step + np.arange(11))[None])
        assert env.running.all()
        states.append(env.robot_states[0].copy())
    fast, reference = states
    assert np.abs(reference["angles"] - [joint[4] for joint in JOINTS.values()]).max() > 0.1
    for name, tolerance in (("position", 0.005), ("orientation", 0.01), ("angles", 0.02)):
        np.testing.assert_allclose(fast[name], reference[name], atol=tolerance, err_msg=name)


def test_randomised_bipeds_holding_their_pose_rotate_alike_in_both_simulators():
    orientations = []
    for simulator in SIMULATORS:
        settings = EnvSettings(
            terrain={"mix": {"flat": 1}},
            episode={"substeps": 40},
            randomisation={"encoder_offset_rad": 0},
        )
        env = LocomotionVecEnv(settings, 4, 0, simulator, robot=BIPED)
        env.reset()
        set_robot_state(env, position=(0, 0, 5), orientation=(1, 0, 0, 0), gyro=(1, -2, 1.5))
        for _ in range(25):
            env.step(np.zeros((4, 11)))
        orientations.append(env.robot_states["orientation"])
    assert np.ptp(orientations[0], axis=0).max() > 0.005
    np.testing.assert_allclose(*orientations, atol=2e-4)


@pytest.mark.parametrize("simulator", SIMULATORS)
def test_the_biped_stands_on_a_box_and_its_sensors_read_correctly(simulator):
    terrain = make_box_terrain((-0.51, 0.62, -0.43, 0.54, 0.2), (0.83, 1.4, -1, 0.21, 0.35))
    command = (0.3, -0.1, 0.2, 0.8)
    env = make_env(terrain, [command], simulator, yaw=0.4, robot=BIPED)
    for _ in range(10):
        rewards = env.step(np.zeros((1, 11)))
    state = env.robot_states[0]
    assert np.isfinite(rewards).all() and env.running.all()
    assert state["foot_contact"].all() and not state["conrod_hit"].any() and not state["body_hit"]
    np.testing.assert_allclose(state["capsules"][[3, 5], :, 2] - FOOT_RADIUS_M, 0.2, atol=0.003)

    observation = env.get_observations()[0]
    expected = [*state["gyro"], *state["angles"][::-1], *state["speeds"][::-1], *command]
    np.testing.assert_allclose(observation[4:], expected, atol=1e-6)
    np.testing.assert_allclose(observation[:4], (1, 0, 0, 0), atol=0.05)
    privileged = env.get_privileged_observations()
    assert privileged.shape == (1, get_privileged_size(BIPED)) and np.isfinite(privileged).all()
    np.testing.assert_allclose(env.get_height_maps()[0], cast_height_map(env, terrain), atol=1e-3)
    assert assert_depth_matches_rays(env, terrain) > 50
    assert env.get_depth_images().shape == (1, 4, 36, 64)
