"""Presets, settings files and flags."""

import subprocess
import sys

import pytest

from omniloco_ray.cli.parser import parse_arguments
from omniloco_ray.config.loading import PRESETS, STAGES, apply_flags, format_config, load_config
from omniloco_ray.learn.stage_directory import StageDirectory
from omniloco_ray.learn.stage_spec import check_names, evaluate_schedule
from omniloco_robot.common.schema import UserError
from tests.support.paths import DATA_DIRECTORY

SETTINGS_TEXT = """preset = "quick"
seed = 3
terrain.mix = { stairs = 2, "course.toml" = 1 }
reward.toe_hit = -2

[ppo]
epochs = 5
target_kl = 0.01

[teacher.ppo]
epochs = 7
"""


@pytest.mark.parametrize("text", [SETTINGS_TEXT, "\ufeff" + SETTINGS_TEXT.replace("\n", "\r\n")])
def test_a_file_overrides_its_preset_and_a_stage_table_overrides_the_file(tmp_path, text):
    (path := tmp_path / "réglages 1.toml").write_bytes(text.encode())
    config = load_config(str(path))
    quick = load_config("quick")
    assert [config[stage].ppo.epochs for stage in STAGES] == [5, 7, 5]
    assert (
        config["blind"].samples == quick["blind"].samples != load_config("default")["blind"].samples
    )
    assert config["blind"].reward == quick["blind"].reward | {"toe_hit": -2}
    assert config["teacher"].terrain.mix == {"stairs": 2, str(tmp_path / "course.toml"): 1}
    assert evaluate_schedule(config["blind"].ppo.target_kl, 10**9) == 0.01


@pytest.mark.parametrize("preset", PRESETS)
def test_a_stages_saved_settings_load_back_unchanged(tmp_path, preset):
    config = load_config(preset)
    directory = StageDirectory(tmp_path, "teacher")
    with directory.acquire_lock():
        directory.write_config(config)
    assert load_config(str(directory.config_path)) == config
    for settings in config.values():
        check_names(settings)


def test_a_saved_file_has_a_version_and_a_newer_one_is_rejected(tmp_path):
    text = format_config(load_config("quick"))
    assert text.startswith("format_version = 1\n")
    (path := tmp_path / "config.toml").write_text(text.replace("= 1", "= 2", 1))
    with pytest.raises(UserError, match=r"format_version = 2, .* Upgrade omniloco"):
        load_config(str(path))


def test_saved_files_stay_complete_after_a_setting_and_a_reward_term_are_added(tmp_path):
    unversioned = DATA_DIRECTORY / "run-1/blind/config.toml"
    (versioned := tmp_path / "best.toml").write_text(format_config(load_config(str(unversioned))))
    script = """
import sys
from omniloco_ray.config import settings

class ExtendedSettings(settings.Settings):
    new_setting: int = 0
    reward: dict[str, float] = settings.Settings().reward | {"new_term": 1.0}

settings.Settings = ExtendedSettings
from omniloco_ray.config.loading import load_config

for path in sys.argv[1:]:
    teacher = load_config(path)["teacher"]
    print(teacher.new_setting, len(teacher.phases), "new_term" in teacher.reward)
"""
    command = [sys.executable, "-c", script, unversioned, versioned]
    assert subprocess.check_output(command, text=True).splitlines() == ["0 0 False"] * 2


def test_flags_change_only_what_they_name():
    flags = "--ppo.epochs 4 --samples 1000 --terrain.mix flat=1,stairs=2"
    flags += " --commands.forward-m-s [-.2,0.4] --network.blind-prior false"
    flags += " --reward power=0 --ppo.target-kl [[0,0.02],[100,0.01]] --ppo.entropy-weight .1"
    arguments = parse_arguments(["train", "blind", "--out", "x", *flags.split()])
    before = load_config("default")["blind"]
    after = apply_flags(before, arguments.setting_overrides)
    assert (after.ppo.epochs, after.samples, after.network.blind_prior) == (4, 1000, False)
    assert (after.terrain.mix, after.commands.forward_m_s) == (
        {"flat": 1, "stairs": 2},
        (-0.2, 0.4),
    )
    assert after.reward == before.reward | {"power": 0}
    assert evaluate_schedule(after.ppo.target_kl, 50) == pytest.approx(0.015)
    assert evaluate_schedule(after.ppo.entropy_weight, 50) == 0.1
    assert (after.episode, after.ppo.robots) == (before.episode, before.ppo.robots)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[ppo]\nepoch = 2", "ppo.epoch: no such key. Choose from robots, chunk_steps, epochs"),
        ("[teacher]\nppo.epochs = 0", r"\[teacher\]: ppo.epochs: .*greater than or equal to 1"),
        ("ppo.epochs = 0", r"toml: ppo.epochs"),
        ("terrain.ridge_height_m = [0.6, 0.1]", "ridge_height_m: the range .* is reversed"),
        ("terrain.mix = { flat = -1 }", "terrain.mix.flat: .*greater than or equal to 0"),
        ("terrain.mix = { flat = 0 }", "at least one terrain"),
        ("reward.tilt = inf", "reward.tilt: .*finite"),
        ("ppo.robots = 1_000_000", "ppo.robots: .*65536"),
        ("ppo.target_kl = [[5, 0.1], [2, 0.2]]", "target_kl.* must increase"),
        ("ppo = { retries = 1, rewind_steps = [1, 99_999] }", "saved states .* limit is 1,048,576"),
        ("cameras.frame_steps = 3", "multiple of cameras.frame_steps"),
        ('preset = "fast"', "'fast' is not one of quick, default, blind-terrain, paper"),
        ("teacher = 3", "must be a table"),
        ("", "holds no settings"),
        ("seed 3", "not valid TOML"),
    ],
)
def test_an_invalid_file_is_rejected_with_its_name_and_key(tmp_path, text, message):
    (path := tmp_path / "mine.toml").write_text(text)
    with pytest.raises(UserError, match=message) as caught:
        load_config(str(path))
    assert "mine.toml" in str(caught.value)
