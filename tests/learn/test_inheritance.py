"""What --init, --blind and --teacher supply, and what the user's settings override."""

from dataclasses import replace

import hypothesis
import numpy as np
import pytest
import tomli_w
import torch
from hypothesis import given
from hypothesis import strategies as st

from omniloco_ray.cli import main
from omniloco_ray.config.loading import apply_flags, format_config, load_config
from omniloco_ray.learn.stage_spec import StageSpec
from omniloco_ray.learn.trainer import Trainer, build_learner
from omniloco_ray.learn.worker_group import LocalWorkerGroup
from omniloco_ray.policy.encoders.depth import DepthEncoder
from omniloco_ray.policy.files import read_policy
from omniloco_ray.sweep.plan import read_plan
from omniloco_robot.common.camera_model import CameraSettings
from omniloco_robot.common.schema import UserError
from tests.support.training import TINY, make_tiny_stage_spec, randomise_zero_weights, read_metrics

MOUNTS = load_config("default")["student"].cameras.model_dump()["mounts"]


def run_train(directory, stage, *flags, **settings):
    (path := directory / "settings.toml").write_text(
        tomli_w.dumps(TINY | {"workers": 0, "samples": 1} | settings)
    )
    arguments = ["train", stage, "--out", directory / "run", "--config", path, *flags]
    return main([str(argument) for argument in arguments])


def get_initial_values(settings):
    """Return the learning rate, std and level with which a run from the shipped blind starts."""
    stage_spec = StageSpec("blind", settings, start=read_policy("blind"))
    learner = build_learner(stage_spec)
    deviation_rad = float(learner.loss_module.policy.log_std.detach().exp().mean())
    level = stage_spec.get_inherited_levels().get("flat", settings.curriculum.start_level)
    return learner.learning_rate, deviation_rad, level


@pytest.mark.parametrize("values", [(1e-3, 0.3, 0.5), (5e-4, 0.2, 0.1)], ids=["other", "default"])
def test_explicit_values_override_init_and_survive_resume_and_config_toml(tmp_path, values):
    flags = ["--ppo.learning-rate", values[0], "--ppo.deviation-rad", values[1]]
    flags += ["--ppo.target-kl", 0, "--ppo.learn-deviation", "false", "--init", "blind"]
    assert run_train(tmp_path, "blind", *flags, curriculum={"start_level": values[2]}) == 0
    resume = ["train", "blind", "--out", str(tmp_path / "run"), "--resume", "--samples", "200"]
    assert main(resume) == 0
    lines = read_metrics(tmp_path / "run/blind")
    actual = [(line["learning_rate"], line["deviation_rad"], line["level/flat"]) for line in lines]
    assert actual == [pytest.approx(values)] * 2
    saved = load_config(str(tmp_path / "run/blind/config.toml"))["blind"]
    assert get_initial_values(saved) == pytest.approx(values)


def test_a_saved_config_inherits_from_init_until_a_value_is_edited(tmp_path):
    start, text = read_policy("blind"), format_config(load_config("default"))
    inherited = start.training["learning_rate"], np.exp(start.weights["log_std"]).mean(), 1
    (path := tmp_path / "config.toml").write_text(text)
    assert get_initial_values(load_config(str(path))["blind"]) == pytest.approx(inherited)
    path.write_text(text.replace("\nlearning_rate = 0.0005", "\nlearning_rate = 0.002"))
    edited = get_initial_values(load_config(str(path))["blind"])
    assert edited == pytest.approx((0.002, *inherited[1:]))


def test_each_trial_of_a_sweep_with_init_has_its_own_learning_rate(tmp_path):
    rates = [1e-5, 5e-4, 1e-2]
    (path := tmp_path / "sweep.toml").write_text(
        f'[sweep]\ninit = "teacher"\ngrid.ppo.learning_rate = {rates}'
    )
    assert [
        build_learner(trial.stage_spec).learning_rate for trial in read_plan(path).trials
    ] == rates


def test_init_keeps_its_critic_of_another_width_and_resumes(tmp_path):
    assert load_config("default")["blind"].ppo.critic_width != 192
    assert run_train(tmp_path, "blind", "--init", "blind") == 0
    assert run_train(tmp_path, "blind", "--resume") == 0
    networks = read_policy(str(tmp_path / "run/blind")).training["auxiliary_networks"]
    assert len(networks["critic.0.bias"]) == 192


def test_an_explicit_start_level_overrides_the_teachers_levels():
    stage_spec = make_tiny_stage_spec("student", curriculum={"start_level": 0.3})
    teacher = replace(stage_spec.parent, training={"levels": {"stairs": 0.9}})
    trainer = Trainer(replace(stage_spec, parent=teacher), LocalWorkerGroup, 1)
    assert trainer.curriculum.levels["stairs"] == 0.3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("teacher --network.blind-width 32", "network.blind_width = 32 cannot apply"),
        ("teacher --init teacher --network.blind-width 32", "have network.blind_width = 64"),
        ("student --network.blind-width 32", "network.blind_width = 32 cannot apply"),
        ("teacher --init teacher --network.map-start random", "network.map_start = random"),
        ("blind --init blind --ppo.critic-width 64", "a critic of width 192"),
        ("student --dagger.copy-teacher true --network.differential-width 8", "copy_teacher"),
        ("student --dagger.copy-teacher true --init student --network.resnet-width 8", "--init"),
        ("teacher --blind blind --network.blind-prior false", "--blind would be unused"),
        ("student --commands.height-m [0.3,0.4]", "outside the teacher's range, [0.5, 0.95]"),
    ],
)
def test_a_setting_that_a_policy_would_override_is_rejected(tmp_path, capsys, arguments, message):
    assert run_train(tmp_path, *arguments.split()) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.glob("run/*/config.toml"))


@pytest.fixture(scope="module")
def student():
    return read_policy("student")


@pytest.fixture(scope="module")
def build_student(student):
    stage_spec = StageSpec(
        "student", load_config("quick")["student"], read_policy("teacher"), student
    )

    def build(mounts, encoder_only=False):
        flags = {"cameras": {"mounts": mounts}, "dagger": {"init_encoder_only": encoder_only}}
        settings = apply_flags(stage_spec.settings, flags | {"phases": []})
        return replace(stage_spec, settings=settings).build_policy()

    return build


@pytest.mark.filterwarnings("ignore:Generating overly large repr")
@hypothesis.settings(max_examples=8)
@given(order=st.permutations(range(4)), encoder_only=st.booleans())
def test_init_matches_cameras_by_name(student, build_student, order, encoder_only):
    names = [list(MOUNTS)[index] for index in order]
    policy = build_student({name: MOUNTS[name] for name in names}, encoder_only)
    frames = torch.rand(2, 4, 36, 64, generator=torch.Generator().manual_seed(0))
    expected = student.build().encoder(frames)
    assert list(policy.spec.cameras.mounts) == names
    torch.testing.assert_close(policy.encoder(frames[:, order]), expected, atol=1e-4, rtol=0)


def test_a_raised_mount_gives_the_same_embedding_of_level_ground(student, build_student):
    raised = {name: mount | {"position_m": (0, 0, 0.26)} for name, mount in MOUNTS.items()}
    cameras = CameraSettings()
    pitch_rad = np.radians(60)
    drop_per_depth = np.sin(pitch_rad) + cameras.compute_pixel_tangents()[1] * np.cos(pitch_rad)

    def render_ground(lens_height_m):
        rows = torch.tensor(lens_height_m / drop_per_depth / cameras.far_m, dtype=torch.float32)
        return rows[:, None].expand(1, *cameras.shape)

    # The shipped file rounds the buffers to fp16, so the reference takes a new encoder's.
    original_encoder = student.build().encoder
    exact = DepthEncoder(cameras, student.spec.network.resnet_width)
    original_encoder.scale, original_encoder.offset = exact.scale, exact.offset
    expected = original_encoder(render_ground(1.04))
    actual = build_student(raised).encoder(render_ground(1.06))
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)


def test_init_rejects_other_camera_names(tmp_path, capsys):
    cameras = {"mounts": {f"{name}_camera": mount for name, mount in MOUNTS.items()}}
    assert run_train(tmp_path, "student", "--init", "student", cameras=cameras) == 2
    assert "has the cameras front, back, left, right" in capsys.readouterr().err


NARROW = {"forward_m_s": (-0.2, 0.3), "leftward_m_s": (-0.1, 0.1), "height_m": (0.8, 0.9)}


def test_a_student_trains_and_is_saved_within_its_teachers_commands_in_every_phase():
    teacher = randomise_zero_weights(
        make_tiny_stage_spec("teacher", commands=NARROW).build_policy()
    )
    phases = [{"from_samples": 1, "commands": {"forward_m_s": (-0.1, 2)}}]
    stage_spec = replace(make_tiny_stage_spec("student", phases=phases), parent=teacher)
    trainer = Trainer(stage_spec, LocalWorkerGroup, 1)
    low, high = np.transpose(teacher.spec.commands.ranges)
    for forward_m_s in ((-0.2, 0.3), (-0.1, 0.3)):
        env = trainer.worker_group.workers[0].collector.env
        trainer.iterate()
        sampled = env.batch.envs["schedule"]["commands"][:, :2]
        assert ((low <= sampled) & (sampled <= high)).all()
        commands = trainer.get_stored_policy().spec.commands
        assert commands.ranges == (forward_m_s, *teacher.spec.commands.ranges[1:])


@pytest.mark.parametrize(("preset", "expected"), [("default", (-0.1, 0.1)), ("paper", (-0.6, 0.6))])
def test_relabelled_commands_exceed_the_teachers_only_on_request(preset, expected):
    teacher = randomise_zero_weights(
        make_tiny_stage_spec("teacher", commands=NARROW).build_policy()
    )
    settings = (
        StageSpec("student", load_config(preset)["student"], teacher).get_phase_spec(0).settings
    )
    assert settings.dagger.relabel_leftward_m_s == expected
    assert settings.commands.leftward_m_s == (-0.1, 0.1)


def test_a_student_cannot_turn_if_its_teacher_never_did():
    teacher = randomise_zero_weights(
        make_tiny_stage_spec("teacher", commands={"mode_shares": (1, 0, 1, 0)}).build_policy()
    )
    policy = replace(make_tiny_stage_spec("student"), parent=teacher).build_policy()
    assert policy.spec.commands.yaw_rate_rad_s == (0, 0)


def test_a_policy_does_not_claim_the_commands_of_a_phase_without_samples():
    phases = [{"from_samples": 1, "commands": {"forward_m_s": (-2, 2)}}]
    stage_spec = make_tiny_stage_spec("blind", phases=phases)
    trainer = Trainer(stage_spec, LocalWorkerGroup, 1)
    trainer.iterate()
    resumed = Trainer(stage_spec, LocalWorkerGroup, 1, trainer.state_dict())
    assert resumed.get_stored_policy().spec.commands.forward_m_s == (-0.6, 1)
    resumed.iterate()
    assert resumed.get_stored_policy().spec.commands.forward_m_s == (-2, 2)


def test_a_sweep_cannot_vary_commands_beyond_the_teachers(tmp_path):
    (path := tmp_path / "sweep.toml").write_text(
        '[sweep]\nstage = "student"\ngrid.commands.forward_m_s = [[-0.6, 1], [-0.6, 2]]'
    )
    with pytest.raises(UserError, match=r"trial 2: commands.forward_m_s exceeds the teacher's"):
        read_plan(path)


def test_the_shipped_student_has_its_teachers_command_ranges(student):
    assert student.spec.commands.ranges == read_policy("teacher").spec.commands.ranges


def test_a_student_stands_if_its_teacher_does():
    teacher_spec = make_tiny_stage_spec("teacher", commands={"zero_command": "stand"})
    teacher = randomise_zero_weights(teacher_spec.build_policy())
    student_spec = replace(make_tiny_stage_spec("student"), parent=teacher)
    assert student_spec.settings.commands.zero_command == "step"
    assert student_spec.build_policy().spec.commands.zero_command == "stand"
    assert student_spec.find_limited_ranges() == {}
