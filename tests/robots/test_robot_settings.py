"""Presets and saved settings for another robot."""

import numpy as np
import pytest

from omniloco_ray.config.loading import PRESETS, expand_phases, load_config
from omniloco_ray.config.robot_loading import load_robot, read_config_robot, write_config
from omniloco_ray.robots import CASSIE
from omniloco_ray.sweep.directory import initialise_sweep_directory
from omniloco_ray.sweep.plan import read_plan
from omniloco_robot.common.schema import UserError
from tests.robots.example import EXAMPLE, EXAMPLE_PATH, write_variant


@pytest.mark.parametrize("preset", PRESETS)
def test_every_phase_of_a_preset_is_scaled_once(preset):
    config = load_config(preset, EXAMPLE)
    for stage, cassie_settings in load_config(preset).items():
        phases = zip(expand_phases(config[stage]), expand_phases(cassie_settings), strict=True)
        for settings, cassie in phases:
            expected_m = 0.66 * np.array(cassie.terrain.stair_height_m)
            np.testing.assert_allclose(settings.terrain.stair_height_m, expected_m, atol=1e-6)
            expected_m = 0.66 * cassie.episode.min_headroom_m
            assert settings.episode.min_headroom_m == pytest.approx(expected_m, abs=1e-3)
            assert settings.episode.push_force_n[1] == pytest.approx(
                0.42 * cassie.episode.push_force_n[1]
            )
            assert settings.commands.height_m == (0.47, 0.67)
            assert settings.cameras.mounts == dict(EXAMPLE.camera_mounts)
            assert settings.reward == cassie.reward


def test_a_settings_file_names_its_robot_and_its_values_are_not_scaled(tmp_path):
    path = tmp_path / "settings.toml"
    path.write_text(
        f"robot = '{write_variant(tmp_path).name}'\nterrain.stair_height_m = [0.1, 0.2]"
    )
    robot = read_config_robot(str(path))
    settings = load_config(str(path), robot)["teacher"]
    assert robot == EXAMPLE and settings.commands.height_m == (0.47, 0.67)
    assert {phase.terrain.stair_height_m for phase in expand_phases(settings)} == {(0.1, 0.2)}


@pytest.mark.parametrize("robot", [CASSIE, EXAMPLE], ids=lambda robot: robot.name)
def test_saved_settings_restore_their_robot_and_values(robot, tmp_path):
    path, config = tmp_path / "config.toml", load_config("default", robot)
    write_config(path, config, robot)
    assert (read_config_robot(str(path)) or CASSIE) == robot
    for stage, settings in load_config(str(path), robot).items():
        assert settings.terrain == config[stage].terrain
        assert settings.commands == config[stage].commands


def test_an_mjcf_model_is_not_a_robot_file():
    with pytest.raises(UserError, match=r"Give a \.toml robot file"):
        load_robot(str(EXAMPLE_PATH.with_suffix(".xml")))


def test_a_sweep_trains_its_files_robot_and_resumes_only_with_it(tmp_path):
    path, output_directory = tmp_path / "sweep.toml", tmp_path / "out"
    text = f"robot = '{write_variant(tmp_path).name}'\n[sweep]\ngrid.seed = [1, 2]\n"
    path.write_text(text)
    with pytest.raises(UserError, match="--blind is for the robot 'cassie'"):
        read_plan(path)

    path.write_text(f"{text}stage = 'blind'")
    plan = read_plan(path)
    assert [trial.stage_spec.robot for trial in plan.trials] == [EXAMPLE] * 2
    assert plan.trials[0].stage_spec.settings.commands.height_m == (0.47, 0.67)
    output_directory.mkdir()
    initialise_sweep_directory(output_directory, plan, resume=False)
    (output_directory / "trials").mkdir()
    initialise_sweep_directory(output_directory, read_plan(path), resume=True)
    write_variant(tmp_path, toml={"kp = 80": "kp = 90"})
    with pytest.raises(UserError, match="another version of the robot"):
        initialise_sweep_directory(output_directory, read_plan(path), resume=True)
