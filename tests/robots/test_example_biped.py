"""The example biped in both simulators, and through every command."""

import json
import pickle
import shutil

import gymnasium
import mujoco
import numpy as np
import pytest
import tomli_w

from omniloco_ray.cli import main
from omniloco_ray.policy.agent import Agent
from omniloco_ray.policy.files import load_policy, read_policy
from omniloco_ray.rendering.playback import Playback, PlaybackOptions
from omniloco_ray.rendering.robot_visuals import add_robot
from omniloco_ray.sim.kernels.launcher import get_cpu_launcher
from omniloco_robot.common.bundle import Bundle
from omniloco_robot.common.schema import UserError
from tests.robots.example import EXAMPLE, EXAMPLE_PATH, measure_free_motion_errors, write_variant
from tests.support.environments import SIMULATORS, make_box_terrain, make_env, set_robot_state
from tests.support.training import TINY, read_metrics

# The kernels are compiled again for this robot.
pytestmark = pytest.mark.slow

STILL = (0, 0, 0, 0.65)


@pytest.mark.parametrize("simulator", SIMULATORS)
def test_free_motion_matches_mujoco_on_the_mjcf_file(simulator):
    errors = measure_free_motion_errors(EXAMPLE_PATH, simulator, substeps=40)
    assert errors["position_m"] < 0.002 and errors["orientation"] < 0.005
    assert errors["angles_rad"] < 0.01


@pytest.mark.parametrize("simulator", SIMULATORS)
def test_the_biped_stands_on_level_soles_without_hits(simulator):
    terrain = make_box_terrain((-1, 1, -1, 1, 0.2))
    env = make_env(terrain, [STILL], simulator, yaw=0.4, robot=EXAMPLE)
    for _ in range(5):
        env.step(np.zeros((1, 12)))
    state, gait = env.robot_states[0], env.gaits[0]
    assert state["foot_contact"].all()
    assert not (state["toe_hit"].any() or state["conrod_hit"].any() or state["body_hit"])
    np.testing.assert_allclose(gait["foot_clearance"], 0, atol=0.002)
    np.testing.assert_allclose(gait["foot_angles"], 0, atol=0.03)
    assert gait["height"] == pytest.approx(EXAMPLE.standing_height_m, abs=0.02)
    # The derived mounts see the top of the box, and are not inside the robot.
    assert (env.get_depth_images()[0] > 0).mean(axis=(1, 2)).min() > 0.8


@pytest.mark.parametrize("simulator", SIMULATORS)
@pytest.mark.parametrize(("speed_m_s", "expected"), [(1, True), (-1, False)])
def test_only_the_front_of_a_foot_is_a_toe(simulator, speed_m_s, expected):
    terrain = make_box_terrain((0.13, 1, -1, 1, 0.1), (-1, -0.08, -1, 1, 0.1))
    env = make_env(terrain, [STILL], simulator, robot=EXAMPLE)
    set_robot_state(
        env, position=(0, 0, EXAMPLE.standing_height_m + 0.04), velocity=(speed_m_s, 0, 0.5)
    )
    contacts, toe_hits = [], []
    for _ in range(3):
        env.step(np.zeros((1, 12)))
        contacts.append(env.robot_states[0]["foot_contact"].all())
        toe_hits.append(env.robot_states[0]["toe_hit"].any())
    assert any(contacts) and any(toe_hits) == expected


def test_a_copy_of_the_robot_shares_its_kernels():
    assert get_cpu_launcher(pickle.loads(pickle.dumps(EXAMPLE))) is get_cpu_launcher(EXAMPLE)


@pytest.fixture(scope="module")
def train(tmp_path_factory):
    config = tmp_path_factory.mktemp("config") / "tiny.toml"
    config.write_text(tomli_w.dumps(TINY | {"workers": 0, "samples": 300}))
    return lambda stage, output_directory, *flags: main(
        ["train", stage, "--out", str(output_directory), "--config", str(config), *map(str, flags)]
    )


@pytest.fixture(scope="module")
def run_directory(train, tmp_path_factory):
    """A run of all stages, whose robot's files were deleted after the first stage."""
    source_directory, directory = tmp_path_factory.mktemp("robot"), tmp_path_factory.mktemp("run")
    assert train("blind", directory, "--robot", write_variant(source_directory)) == 0
    shutil.rmtree(source_directory)
    assert train("teacher", directory) == 0 and train("student", directory) == 0
    return directory


def test_every_stage_carries_the_robot_and_resumes(run_directory, tmp_path):
    directory = shutil.copytree(run_directory, tmp_path / "run")
    assert main(["train", "all", "--out", str(directory), "--resume", "--samples", "500"]) == 0
    for stage in ("blind", "teacher", "student"):
        spec = read_policy(str(directory / stage)).spec
        assert spec.robot == EXAMPLE and spec.commands.height_m[1] == 0.67
        assert read_metrics(directory / stage)[-1]["samples"] >= 500


@pytest.mark.parametrize(
    ("stage", "flags", "message"),
    [
        ("teacher", [], "the shipped one is Cassie's"),
        ("student", [], "the shipped one is Cassie's"),
        ("teacher", ["--blind", "blind"], "is for the robot 'cassie'"),
        ("student", ["--teacher", "teacher"], "is for the robot 'cassie'"),
        ("blind", ["--init", "blind"], "is for the robot 'cassie'"),
    ],
)
def test_no_stage_builds_on_a_policy_of_cassie(train, stage, flags, message, tmp_path, capsys):
    assert train(stage, tmp_path, "--robot", EXAMPLE_PATH, *flags) == 2
    assert message in " ".join(capsys.readouterr().err.split())


def test_a_student_without_its_teacher_does_not_become_cassies(
    train, run_directory, tmp_path, capsys
):
    shutil.copytree(run_directory / "blind", tmp_path / "blind")
    assert train("student", tmp_path) == 2
    assert "the shipped one is Cassie's" in " ".join(capsys.readouterr().err.split())


def test_a_run_does_not_resume_with_an_edited_robot(train, run_directory, tmp_path, capsys):
    path = write_variant(tmp_path, xml={'mass="4.5"': 'mass="5"'})
    assert train("blind", run_directory, "--resume", "--robot", path) == 2
    assert "another version of the robot" in " ".join(capsys.readouterr().err.split())


def test_evaluation_commands_the_robots_own_heights(run_directory, tmp_path):
    policy, path = str(run_directory / "student"), tmp_path / "results.json"
    flags = [
        "--terrain",
        "flat",
        "flight",
        "--episodes",
        "2",
        "--workers",
        "0",
        "--json",
        str(path),
    ]
    assert main(["eval", policy, *flags]) == 0
    for result in json.loads(path.read_text())[policy].values():
        assert result["conditions"]["untrained_commands"] == {}


def test_the_bundle_has_the_robots_sizes_and_the_runtime_refuses_it(run_directory, tmp_path):
    assert main(["export", str(run_directory / "student"), "--out", str(tmp_path)]) == 0
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    assert manifest["robot"]["motors"] == [motor.joint for motor in EXAMPLE.motors]
    assert manifest["robot"]["standing_rad"][2:5] == [-0.35, 0.7, -0.35]
    vector = manifest["test_vectors"][0]
    assert (len(vector["observation"]), len(vector["action"])) == (35, 12)
    with pytest.raises(UserError, match="'small_biped'"):
        Bundle(tmp_path)


def test_gymnasium_takes_the_robot_from_an_agent_or_a_file(run_directory):
    agent = Agent(str(run_directory / "teacher"))
    for settings in (agent.settings, {"robot": EXAMPLE_PATH, "commands": {"tall_share": 1}}):
        env = gymnasium.make("omniloco/Cassie-v0", sensors=agent.sensors, settings=settings)
        observation, _ = env.reset(seed=0)
        assert 0.47 <= observation["proprioception"][-1] <= 0.67
        assert env.action_space.shape == (12,)
        assert np.isfinite(env.step(agent.act(observation))[1])
    with pytest.raises(ValueError, match="has 35 observations, not 39"):
        agent.act({"proprioception": np.zeros(39), "height_map": np.zeros((60, 40))})


@pytest.mark.parametrize(
    ("command", "expected_m"), [([0.3, 0, 0], 0.637), ([0.3, 0, 0, 0.6], 0.6), (None, 0.637)]
)
def test_playback_draws_the_robot_at_its_own_height(run_directory, command, expected_m):
    policy = load_policy(str(run_directory / "blind"))
    playback = Playback(policy, PlaybackOptions("flat", command, 1, 0, "reference"))
    playback.step()
    assert playback.command[3] == pytest.approx(expected_m, abs=1e-3 if command else 0.034)
    scene = mujoco.MjvScene(playback.env.physics.model, 200)
    add_robot(scene, playback.snapshot)
    assert scene.ngeom > len(EXAMPLE.capsules)
