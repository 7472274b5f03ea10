"""Reading a robot file. None of these tests compiles a kernel."""

import json
from dataclasses import replace

import mujoco
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from omniloco_ray.robots import CASSIE
from omniloco_ray.robots.model import ContactClass, compute_standing_frames
from omniloco_ray.robots.robot_file import read_robot_file
from omniloco_ray.robots.serialisation import decode_robot, encode_robot, is_same_robot
from omniloco_ray.sim.mujoco_model import build_robot_spec
from omniloco_ray.sim.reduced_model import get_reduced_model
from omniloco_robot.common.schema import UserError
from tests.robots.example import EXAMPLE, EXAMPLE_PATH, compile_source_model, write_variant

FOOT_GEOM = '<geom type="box" pos="0.025 0 -0.03" size="0.085 0.03 0.01" mass="0.35"/>'
MESH = '<asset><mesh name="wedge" vertex="0 0 0  .1 0 0  0 .05 0  0 0 .2"/></asset><worldbody>'
RIGHT_KNEE = "right_knee = { kp = 80, kd = 2, default_rad = 0.7 }\n"
# Each changes how joints or bodies are placed, and leaves a robot that can stand.
VARIANTS = {
    "example": {},
    "offset joints": {"xml": {'_knee" axis': '_knee" pos="0.01 0 0.02" ref="2" axis'}},
    "reversed axis": {
        "xml": {'"right_hip_yaw" axis="0 0 1"': '"right_hip_yaw" axis="0 0 -1"'},
    },
    "welded parent": {
        "toml": {f"{side}_hip_yaw =": "#" for side in ("left", "right")},
        "xml": {'_hip" pos': '_hip" euler="0 2 0" pos'},
    },
    "driven waist": {
        "toml": {"[joints]": "[joints]\nwaist = { kp = 9, kd = 1, default_rad = 0, torque_nm = 9 }"}
    },
    "other shapes": {
        "xml": {
            "<worldbody>": MESH,
            'type="sphere" pos="0 0 0.28" size="0.055"': 'type="mesh" mesh="wedge" pos="0 0 0.2"',
            'type="box" pos="0 0 0.11"': 'type="ellipsoid" euler="0 10 0" pos="0 0 0.11"',
        }
    },
}


def read_variant(directory, **replacements):
    return read_robot_file(write_variant(directory, **replacements))


def compute_dynamics(model, data, angles_rad):
    """Return the mass matrix, the bias force and depths to the robot, with the base at 0."""
    data.qpos[:3], data.qpos[7:], data.qvel[:] = 0, angles_rad, np.sin(np.arange(model.nv))
    mujoco.mj_forward(model, data)
    matrix = np.zeros((model.nv, model.nv))
    for row, unit in zip(matrix, np.eye(model.nv), strict=True):
        mujoco.mj_mulM(model, data, row, unit)
    rng = np.random.default_rng(0)
    origins_m = rng.uniform((1, -0.15, -0.7), (1, 0.15, 0.45), (300, 3))
    backward = np.array([-1.0, 0, 0])
    depths_m = [mujoco.mj_ray(model, data, m, backward, None, 1, -1, None) for m in origins_m]
    return matrix, data.qfrc_bias - data.qfrc_passive, np.array(depths_m)


@pytest.mark.parametrize("name", VARIANTS)
def test_the_reference_model_has_the_dynamics_and_shapes_of_the_mjcf(name, tmp_path):
    path = write_variant(tmp_path, **VARIANTS[name])
    robot = decode_robot(json.loads(json.dumps(encode_robot(read_robot_file(path)))))
    source_model, source_data, _ = compile_source_model(path)
    model = build_robot_spec(robot).compile()
    angles_rad = source_data.qpos[7:] + 0.3 * np.cos(np.arange(robot.action_size))
    expected = compute_dynamics(source_model, source_data, angles_rad)
    assert (expected[2] > 0).sum() > 50
    for actual_values, expected_values in zip(
        compute_dynamics(model, mujoco.MjData(model), angles_rad), expected, strict=True
    ):
        np.testing.assert_allclose(actual_values, expected_values, atol=2e-4)
    np.testing.assert_allclose(model.jnt_range, source_model.jnt_range)
    np.testing.assert_allclose(model.dof_frictionloss, source_model.dof_frictionloss)

    # The fast simulator's tree skips the welded links.
    reduced, frames = get_reduced_model(robot), compute_standing_frames(robot.links)
    for joint, joint_name in enumerate(reduced.joint_names):
        origin_m, rotation = frames[reduced.body_names[reduced.parent_body[joint]]]
        position_m = origin_m + rotation @ reduced.joint_position_m[joint]
        np.testing.assert_allclose(position_m, frames[joint_name][0], atol=1e-9)
        axis = rotation @ reduced.joint_axes[joint, 2]
        np.testing.assert_allclose(axis, frames[joint_name][1][:, 2], atol=1e-9)


@pytest.mark.parametrize("name", ["example", "reversed axis", "driven waist"])
def test_mirrored_angles_give_the_mirrored_pose_in_mujoco(name, tmp_path):
    path = write_variant(tmp_path, **VARIANTS[name])
    mirror = read_robot_file(path).action_mirror
    model, data, joints = compile_source_model(path)

    def compute_frame(angles_rad, body):
        for joint, angle_rad in zip(joints, angles_rad, strict=True):
            data.joint(joint).qpos = angle_rad
        mujoco.mj_kinematics(model, data)
        return np.array(
            [data.body(body).xpos, data.body(body).xmat[::3], data.body(body).xmat[2::3]]
        )

    @given(st.lists(st.floats(-1, 1), min_size=len(joints), max_size=len(joints)))
    def check_pose(angles_rad):
        mirrored_rad = mirror.sign * np.array(angles_rad)[mirror.source]
        for body, other in (("left_foot", "right_foot"), ("torso", "torso")):
            expected = compute_frame(angles_rad, body) * (1, -1, 1)
            np.testing.assert_allclose(compute_frame(mirrored_rad, other), expected, atol=1e-9)

    check_pose()


def test_derived_values_follow_from_the_geometry():
    height_m = 0.1 + 0.56 * np.cos(0.35) + 0.04
    assert EXAMPLE.standing_height_m == pytest.approx(height_m)
    assert EXAMPLE.mass_kg == pytest.approx(14, abs=1e-3)
    assert EXAMPLE.height_range_m == (round(0.7 * height_m, 2), round(height_m, 2))
    assert EXAMPLE.min_headroom_m == pytest.approx(0.4 * height_m / 1.01, abs=1e-3)
    assert [motor.peak_torque_nm for motor in EXAMPLE.motors] == [30, 60, 60, 60, 25, 25] * 2
    classes = {capsule.link: capsule.contact_class for capsule in EXAMPLE.capsules}
    assert classes["left_ankle_roll"] == ContactClass.FOOT
    assert classes["left_knee"] == ContactClass.CONROD
    assert classes["left_hip_pitch"] == classes["torso"] == ContactClass.BODY
    sole = EXAMPLE.feet[1].sole
    origin_m, rotation = compute_standing_frames(EXAMPLE.links)[sole.link]
    ends_m = origin_m + np.array([sole.start_m, sole.end_m]) @ rotation.T
    expected_m = [(x_m, -0.09, 0.005 - height_m) for x_m in (0.105, -0.055)]
    np.testing.assert_allclose(ends_m, expected_m, atol=1e-9)


def test_the_lowest_height_command_is_within_the_knees_range(tmp_path):
    robot = read_variant(tmp_path, xml={'range="0 140"': 'range="0 70"'})
    limit_m = 0.14 + 0.56 * np.cos(np.radians(35))
    assert limit_m - 0.005 < robot.height_range_m[0] < limit_m + 0.025


@pytest.mark.parametrize(
    ("actuator", "expected_nm"),
    [
        ('<motor joint="left_knee" gear="-20" ctrlrange="-2 2"/>', 40),
        ('<motor joint="left_knee" ctrlrange="-60 60" forcerange="-50 45"/>', 45),
        ('<position joint="left_knee" kp="9" ctrlrange="-1 1" forcerange="-70 70"/>', 70),
    ],
)
def test_torque_limits_come_from_the_actuators(actuator, expected_nm, tmp_path):
    robot = read_variant(tmp_path, xml={'<motor joint="left_knee" ctrlrange="-60 60"/>': actuator})
    assert robot.motors[3].peak_torque_nm == expected_nm


def test_the_file_overrides_derived_values(tmp_path):
    keys = """name = "other"
standing_height_m = 0.7
height_m = [0.55, 0.6]
min_headroom_m = 0.3
terrain_scale = 0.4
fall_bodies = ["left_shin"]
cameras.head = { position_m = [0.1, 0, 0.3], yaw_deg = 0 }
welded.waist = 0.5
[joints]"""
    knee = RIGHT_KNEE.replace(" }", ", torque_nm = 33, speed_rad_s = 12, mirror = 'left_knee' }")
    robot = read_variant(tmp_path, toml={"[joints]": keys, RIGHT_KNEE: knee})
    assert (robot.name, robot.standing_height_m, robot.height_range_m) == (
        "other",
        0.7,
        (0.55, 0.6),
    )
    assert (robot.min_headroom_m, robot.terrain_scale) == (0.3, 0.4)
    assert list(dict(robot.camera_mounts)) == ["head"]
    assert (robot.motors[9].peak_torque_nm, robot.motors[9].no_load_speed_rad_s) == (33, 12)
    assert [c.link for c in robot.capsules if c.contact_class == ContactClass.BODY] == ["left_knee"]
    torso = next(capsule for capsule in robot.capsules if capsule.link == "torso")
    np.testing.assert_allclose(torso.shape.quaternion, (np.cos(0.25), 0, 0, np.sin(0.25)))


def test_a_named_mirror_replaces_the_geometric_match(tmp_path):
    xml = {'"right_knee" axis': '"right_knee" pos="0 0 0.025" axis'}
    with pytest.raises(UserError, match="'left_knee' has no mirror image"):
        read_variant(tmp_path, xml=xml)
    toml = {RIGHT_KNEE: RIGHT_KNEE.replace(" }", ", mirror = 'left_knee' }")}
    assert read_variant(tmp_path, xml=xml, toml=toml).action_mirror.source[3] == 9


def test_all_unsupported_features_are_named_in_one_error(tmp_path):
    xml = {
        "<worldbody>": MESH,
        FOOT_GEOM: '<geom type="mesh" mesh="wedge"/>',
        'name="left_knee"': 'name="left_knee" type="slide"',
        'name="right_knee"': 'name="right_knee" stiffness="5"',
        '<body name="right_shin" pos="0 0 -0.28">': '<body name="right_shin" pos="0 0 -0.28">'
        '<joint name="suspension" type="slide"/>',
        "<actuator>": '<equality><connect body1="left_shin" body2="pelvis" anchor="0 0 0"/>'
        '<joint joint1="left_hip_yaw" joint2="right_hip_yaw"/></equality>'
        '<tendon><fixed name="belt"><joint joint="left_hip_roll" coef="1"/></fixed></tendon>'
        "<actuator>",
    }
    with pytest.raises(UserError) as error:
        read_variant(tmp_path, xml=xml)
    for text in (
        "between 'left_shin' and 'pelvis' makes a closed chain",
        "on 'left_hip_yaw' and 'right_hip_yaw' makes a closed chain",
        "tendon 'belt'",
        "'left_knee' is a slide joint",
        "'suspension' is a slide joint",
        "'right_knee' has a spring",
        "'right_foot' has only meshes",
    ):
        assert text in str(error.value)


def test_unsupported_features_of_welded_parts_are_ignored(tmp_path):
    xml = {
        'name="waist"': 'name="waist" type="slide"',
        "<actuator>": '<equality><weld body1="torso" body2="pelvis"/></equality><actuator>',
    }
    assert is_same_robot(read_variant(tmp_path, xml=xml), EXAMPLE)


@pytest.mark.parametrize(
    ("toml", "xml", "message"),
    [
        ({"small_biped.xml": "absent.xml"}, {}, "absent.xml is not a file"),
        ({}, {"</mujoco>": ""}, "MuJoCo cannot compile"),
        ({'"pelvis"': '"hips"'}, {}, "base: the robot has no body 'hips'. Choose from pelvis"),
        ({'"pelvis"': '"torso"'}, {}, "Write base = 'pelvis'"),
        ({'"right_foot"': '"paw"'}, {}, "feet: the robot has no body 'paw'"),
        ({'"right_foot"': '"left_foot"'}, {}, "must be on different legs"),
        ({'"left_foot", "right_foot"': '"right_foot", "left_foot"'}, {}, "left foot first"),
        ({'"left_foot"': '"left_shin"'}, {}, "has a driven joint below it"),
        ({"right_knee =": "right_elbow ="}, {}, "joints: the robot has no joint 'right_elbow'"),
        ({RIGHT_KNEE: ""}, {}, "'left_knee' has no mirror image"),
        ({RIGHT_KNEE: RIGHT_KNEE.replace("0.7", "0.6")}, {}, "'right_knee' needs 0.7, not 0.6"),
        ({RIGHT_KNEE: RIGHT_KNEE.replace("80", "8")}, {}, "'right_knee' has 8"),
        ({"= 0.7 }": "= 0.7, mirror = 'left_knee' }"}, {}, "Name each pair"),
        ({"= 0.7 }": "= 0.7, mirror = 'nose' }"}, {}, "'nose' is not listed"),
        ({"= 0.7 }": "= -0.1 }"}, {}, "outside the joint's range"),
        ({"= 0.7 }": "= 1.3 }"}, {}, "cannot stand: its centre of mass"),
        ({"= 0.7 }": "= 0.7, torque_nm = 3 }"}, {}, r"cannot stand: 'left_knee' needs 4\.\d Nm"),
        ({}, {'size="0.022"': 'size="0.2"'}, "'left_knee' is below"),
        ({}, {'knee" ctrlrange="-60 60"': 'knee"'}, "no torque limit"),
        ({}, {FOOT_GEOM: FOOT_GEOM.replace("/>", ' contype="0" conaffinity="0"/>')}, "no geom"),
        ({"kd = 2,": "gain = 2,"}, {}, "gain: no such key"),
        ({"[joints]": "name = 'cassie'\n[joints]"}, {}, "is the built-in robot's"),
        ({"[joints]": "welded.left_knee = 1\n[joints]"}, {}, r"both \[joints\] and \[welded\]"),
        ({"[joints]": "standing_height_m = 0.5\n[joints]"}, {}, "feet in the ground"),
        ({"[joints]": "min_headroom_m = 0.5\n[joints]"}, {}, "counts the lowest height"),
        ({"[joints]": "fall_bodies = ['left_foot']\n[joints]"}, {}, "a foot has to touch"),
    ],
)
def test_an_invalid_robot_is_named_with_its_cause(toml, xml, message, tmp_path):
    with pytest.raises(UserError, match=rf"(?s)small_biped\.toml: .*{message}"):
        read_variant(tmp_path, toml=toml, xml=xml)


def test_encoding_keeps_a_robot_whole_and_names_no_file():
    text = json.dumps(encode_robot(EXAMPLE), allow_nan=False)
    assert decode_robot(json.loads(text)) == EXAMPLE == read_robot_file(EXAMPLE_PATH)
    assert ".xml" not in text
    assert encode_robot(CASSIE) == "cassie" and decode_robot("cassie") is CASSIE
    assert is_same_robot(
        EXAMPLE, replace(EXAMPLE, typical_height_m=EXAMPLE.typical_height_m + 1e-12)
    )
    assert not is_same_robot(EXAMPLE, replace(EXAMPLE, motors=EXAMPLE.motors[::-1]))


@pytest.mark.parametrize(
    "changes",
    [
        {"hooks": "os"},
        {"hooks": "cassie"},
        {"name": "cassie"},
        {"mjcf": "model.xml"},
        {"links": []},
        {"observation_std": [1]},
        {"terrain_scale": float("nan")},
    ],
)
def test_a_damaged_robot_is_not_decoded(changes):
    with pytest.raises(ValueError, match=r"validation error|built-in|links|normalisation"):
        decode_robot(encode_robot(EXAMPLE) | changes)
