"""Every value of a format 1 checkpoint arrives in the running trainer."""

import json
import shutil

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file

from omniloco_ray.config.loading import load_config
from omniloco_ray.learn.stage_directory import StageDirectory
from omniloco_ray.learn.trainer import Trainer, build_learner
from omniloco_ray.learn.worker_group import LocalWorkerGroup
from omniloco_ray.policy.files import read_policy
from omniloco_ray.storage.migrations.checkpoint_v1_parameters import infer_stage, split_vectors
from omniloco_ray.storage.tensor_files import load_state_file
from tests.support.paths import DATA_DIRECTORY
from tests.support.training import make_tiny_stage_spec

# The field order of format 1's records. Loaded values are encoded again, and compared as bytes.
POSE_FIELDS = "position orientation angles"
ROBOT_FIELDS = f"""latency_s torque_delay_s efficiency friction mass centre inertia damping
    shin_stiffness heel_stiffness target previous_target push {POSE_FIELDS} velocity gyro speeds
    torque peak_torque work_j safety_cut capsules foot_contact toe_hit conrod_hit body_hit
    diverged"""
GAIT_FIELDS = """command velocity acceleration yaw_rate heading_error tilt height headroom
    foot_position foot_clearance foot_blocked foot_angles air_time landed_after since_single_stance
    covered_m crossings level_m crossed_at last_position last_velocity"""
TERRAIN_FIELDS = "box_count near_count partition_centre wave_count waves"


def encode_records(records, field_names):
    names = field_names.split()
    return b"".join(record[name].tobytes() for record in records.flat for name in names)


def read_raw_tree(path):
    """Read a file without the package's loader or migrations."""
    arrays = load_file(path)
    with safe_open(path, "numpy") as file:
        header = file.metadata()
    tree = json.loads(header["tree"], object_hook=lambda node: arrays.get(node.get("$array"), node))
    return header["format_version"], tree


def resume_trainer(path):
    settings = load_config(str(path / "config.toml"))[path.name]
    stage_spec, state = StageDirectory(path.parent, path.name).load_last_checkpoint(settings)
    return Trainer(stage_spec, LocalWorkerGroup, state["worker_count"], state)


@pytest.fixture(
    scope="module", params=["run-1/blind", "run-vision-1/teacher", "run-vision-1/student"]
)
def run(request):
    """A stage directory, its checkpoint's raw tree, and a trainer resumed from it."""
    path = DATA_DIRECTORY / request.param
    [checkpoint_path] = path.glob("checkpoints/*")
    version, stored = read_raw_tree(checkpoint_path)
    assert version == "1"
    return path, stored, resume_trainer(path)


def assert_episode_states_equal(records, stored):
    assert encode_records(records["robot"], ROBOT_FIELDS) == stored["robots"].tobytes()
    assert encode_records(records["gait"], GAIT_FIELDS) == stored["gait"].tobytes()
    for name in ("steps", "push_steps", "action"):
        np.testing.assert_array_equal(records["progress"][name], stored[name])


def test_robots_terrain_and_sensors_arrive_intact(run):
    _, stored, trainer = run
    stored = stored["workers"]["0"]["world"]
    env = trainer.worker_group.workers[0].collector.env
    records = env.batch.envs
    assert_episode_states_equal(records, stored["world"] | stored["physics"])
    assert encode_records(records["poses"].T, POSE_FIELDS) == stored["history"]["poses"].tobytes()
    assert encode_records(records["terrain"], TERRAIN_FIELDS) == stored["ground"]["plots"].tobytes()
    expected_boxes = [
        [*box, 0, 1, 0]
        for boxes, count in zip(stored["ground"]["boxes"], env.box_counts, strict=True)
        for box in boxes[:count]
    ]
    assert env.state_dict()["boxes"].tolist() == expected_boxes
    sensors = records["sensors"]
    cameras = stored["cameras"]
    camera_count = len(env.settings.cameras.mounts)
    for actual, expected in (
        (env.termination_reasons, stored["world"]["ending"]),
        (env.terrain_types, stored["world"]["kind"]),
        (records["episode"]["newest_pose"], stored["history"]["newest"]),
        (records["episode"]["strength"], stored["proprioception"]["strength"][:, 0]),
        (sensors["encoder_offset_rad"], stored["proprioception"]["offset_rad"]),
        (sensors["map_shift_m"], stored["map_sensor"]["shift_m"]),
        (sensors["map_delay_steps"], stored["map_sensor"]["delay_steps"]),
        (sensors["depth_delay_steps"], cameras["delay_steps"]),
        (sensors["camera_shift_m"][:, :camera_count], cameras["shift_m"]),
        (sensors["camera_rotation_rad"][:, :camera_count], cameras["turn_rad"]),
        (sensors["camera_fov_deg"][:, :camera_count], cameras["fov_deg"]),
        (sensors["camera_missing"][:, :camera_count], cameras["missing"]),
    ):
        np.testing.assert_array_equal(actual, expected)
    assert env.rng.bit_generator.state == stored["rng"]
    assert len(set(env.episode_seeds)) == env.num_envs


def test_commands_and_commanded_distances_arrive_intact(run):
    _, stored, trainer = run
    stored = stored["workers"]["0"]["world"]["world"]
    env = trainer.worker_group.workers[0].collector.env
    for index, schedule in enumerate(env.batch.envs["schedule"]):
        commands = stored["commands"][index]
        change_step = stored["change_step"][index]
        np.testing.assert_array_equal(schedule["commands"][: schedule["count"]], commands)
        assert schedule["start_steps"][:2].tolist() == [0, change_step]
        steps = range(env.settings.episode.steps)
        expected_m = sum(0.02 * np.hypot(*commands[int(step >= change_step), :2]) for step in steps)
        assert env.commanded_distances_m[index] == pytest.approx(expected_m)


def test_hidden_states_and_retries_arrive_intact(run):
    path, stored, trainer = run
    stored = stored["workers"]["0"]
    collector = trainer.worker_group.workers[0].collector
    state = collector.state_dict()
    names = {"own": "policy", "sightless": "zero_embedding"}
    expected = {names.get(name, name): rows for name, rows in stored["memory"].items()}
    np.testing.assert_equal(state["hidden_states"], expected)
    np.testing.assert_array_equal(state["first_episode_limits"], stored["cut"])
    assert state["elapsed_steps"] == stored["age_steps"]
    assert bool(state["rewinder"]) == (path.name == "teacher")
    if rewinder := state["rewinder"]:
        past = stored["retries"]["past"]
        assert_episode_states_equal(collector._rewinder._get_episode_records(), past)
        expected = {"policy": past["memory of own"], "mirrored": past["memory of mirrored"]}
        np.testing.assert_equal(rewinder["hidden_state_history"], expected)
        np.testing.assert_equal(rewinder["remaining_retries"], stored["retries"]["tries_left"])
        np.testing.assert_equal(rewinder["end_steps"], stored["retries"]["until_step"])
        assert rewinder["end_steps"].any()


def test_weights_optimiser_replay_and_counters_arrive_intact(run):
    path, stored, trainer = run
    # The policy file was written with the checkpoint, and has always stored weights by name.
    expected = read_policy(str(path))
    actual = trainer.get_stored_policy()
    # The depth normaliser is computed from the camera settings, so it may round differently.
    scales = [policy.weights.pop("encoder.scale", 0) for policy in (actual, expected)]
    np.testing.assert_allclose(*scales, rtol=2e-7)
    np.testing.assert_equal(actual.weights, expected.weights)
    np.testing.assert_equal(actual.training, expected.training)
    flat_state = trainer.learner.updater.state_dict()
    np.testing.assert_equal(flat_state, {key: stored["learner"][key] for key in flat_state})
    state = trainer.state_dict()
    assert state["counters"] == stored["counters"] and state["episode_totals"] == stored["recent"]
    if path.name == "student":
        replay = stored["learner"]["replay"]
        names = {
            "frames": "encoder_input",
            "memory": "hidden_state",
            "teacher_memory": "teacher_hidden_state",
        }
        chunks = {names.get(name, name): array for name, array in replay["chunks"].items()}
        expected_replay = {"added_count": replay["added"], "chunks": chunks}
        np.testing.assert_equal(state["learner"]["replay"], expected_replay)
        assert state["learner"]["rng"] == stored["learner"]["rng"]


def test_a_migrated_run_is_saved_in_format_2_and_continues_identically(run, tmp_path):
    path = shutil.copytree(run[0], tmp_path / run[0].name)
    migrated = resume_trainer(path)
    StageDirectory(tmp_path, path.name).save(migrated)
    [checkpoint_path] = path.glob("checkpoints/*")
    assert read_raw_tree(checkpoint_path)[0] == read_raw_tree(path / "policy.safetensors")[0] == "2"
    reloaded = resume_trainer(path)
    for trainer in (migrated, reloaded):
        trainer.iterate()
    for key in ("learner", "workers"):
        np.testing.assert_equal(reloaded.state_dict()[key], migrated.state_dict()[key])


def test_a_field_that_a_checkpoint_lacks_loads_as_zero(run):
    [checkpoint_path] = run[0].glob("checkpoints/*")
    state = load_state_file(checkpoint_path, "checkpoint")["workers"]["0"]
    collector = resume_trainer(run[0]).worker_group.workers[0].collector
    assert collector.env.gaits["height"].any()
    del state["env"]["envs"]["gait"]["height"]
    collector.load_state_dict(state)
    assert not collector.env.gaits["height"].any()


@pytest.mark.parametrize(
    ("stage", "flags"),
    [
        ("blind", {"ppo": {"learn_deviation": False}, "learner": {"optimiser": "adam"}}),
        ("blind", {"network": {"blind_prior": False}, "ppo": {"predict_heading": True}}),
        ("teacher", {"network": {"blind_prior": False}, "ppo": {"predict_heading": False}}),
        ("teacher", {"network": {"map_pool": 1}, "ppo": {"encoder_learning_share": 0.5}}),
        ("student", {"network": {"resnet_width": 8}}),
    ],
)
def test_flat_vectors_are_split_for_settings_that_no_stored_run_has(stage, flags):
    """The flat vectors in memory are in the order of format 1."""
    stage_spec = make_tiny_stage_spec(stage, **flags)
    learner = build_learner(stage_spec)
    expected = learner.updater.get_named_state()
    stored = learner.state_dict() | learner.updater.state_dict()
    settings = stage_spec.settings.model_dump()
    assert infer_stage({"learner": stored, "start": None, "parent": None}, settings) == stage
    np.testing.assert_equal(split_vectors(stored, settings, stage), expected)
