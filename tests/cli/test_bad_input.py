"""Unusual encodings and paths, invalid settings, and corrupt files."""

import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import save_file

from omniloco_ray.cli import main
from omniloco_ray.policy.files import find_policy, read_policy
from omniloco_ray.storage import tensor_files

COURSE = "[[box]]\ncentre_m = [1.0, 0.0]\nsize_m = [1.0, 9.0]\nheight_m = 1.0\n"
SETTINGS = """workers = 0
samples = 300
ppo = { robots = 8, chunk_steps = 20 }
reward.tilt = 1.0
terrain.mix = { flat = 0.25, "COURSE" = 0.75 }
"""


def add_bom_and_crlf(text):
    """Also write whole floats as integers."""
    return ("\ufeff" + text.replace("\n", "\r\n").replace(".0", "")).encode()


def test_encoding_and_unusual_paths_do_not_change_training_or_scores(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "course.toml").write_text(COURSE)
    (tmp_path / "clean.toml").write_text(SETTINGS.replace("COURSE", "course.toml"))
    (unicode_directory := tmp_path / "mes données").mkdir()
    (unicode_directory / "côte 1.toml").write_bytes(add_bom_and_crlf(COURSE))
    settings_text = SETTINGS.replace("COURSE", "~/mes données/côte 1.toml").replace("300", "3e2")
    (unicode_directory / "~old.toml").write_bytes(
        add_bom_and_crlf(settings_text.replace("0.25", "1").replace("0.75", "3"))
    )

    assert main(["train", "blind", "--config", "clean.toml", "--out", "clean"]) == 0
    monkeypatch.chdir(unicode_directory)
    assert main(["train", "blind", "--config", "~old.toml", "--out=~/mes données/été"]) == 0
    clean, other = (read_policy(name) for name in ("~/clean/blind", "~/mes données/été/blind"))
    np.testing.assert_equal(clean.weights, other.weights)

    courses = "~/course.toml", "côte 1.toml"
    eval_flags = "--episodes 2 --sim fast --workers 0 --json ~/scores.json"
    assert main(["eval", "blind", "--terrain", *courses, *eval_flags.split()]) == 0
    results = json.loads((tmp_path / "scores.json").read_text())["blind"]
    assert results[courses[0]] == results[courses[1]]


def run_expecting_error(capsys, *arguments):
    assert main(list(map(str, arguments))) == 2
    [line] = capsys.readouterr().err.splitlines()
    return line


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("terrain.mix = { stair = 1 }", ["terrain.mix", "'stair'", "flat, hills"]),
        ("[student]\nreward.toe_hits = 1", ["reward", "'toe_hits'", "toe_hit,"]),
        ("terrain.mix = { 'gone.toml' = 1 }", ["terrain.mix", "gone.toml"]),
        ("learner.optimiser = 'sgd'", ["learner.optimiser", "'muon' or 'adam'"]),
        ("terrain.stair_height_m = [-0.1, 0.2]", ["terrain.stair_height_m", "greater than 0"]),
        ("commands.forward_m_s = [nan, 1]", ["commands.forward_m_s", "finite"]),
        ("cameras.width = 1280", ["cameras.width", "848"]),
        ("dagger.replay_mb = 1e6", ["dagger.replay_mb", "65536"]),
        ("ppo = { robots = 65536, chunk_steps = 200 }", ["ppo.robots", "8,388,608"]),
        ("cameras = { width = 848, height = 480 }\ndagger.robots = 4096", ["pixels", "limit"]),
    ],
)
def test_an_invalid_setting_of_any_stage_is_reported_before_training(tmp_path, capsys, text, parts):
    (path := tmp_path / "mine.toml").write_text(text)
    line = run_expecting_error(capsys, "train", "all", "--config", path, "--out", tmp_path / "out")
    assert all(part in line for part in ("mine.toml", *parts)) and not (tmp_path / "out").exists()


def test_a_replay_larger_than_the_machines_memory_is_rejected(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: type("Memory", (), {"total": 8e9}))
    line = run_expecting_error(
        capsys, "train", "all", "--dagger.replay-mb", 9000, "--out", tmp_path
    )
    assert "allows 8,000 MB" in line and "dagger.replay_mb (9,000)" in line


def corrupt_file(path, fault, monkeypatch):
    """Corrupt a policy or checkpoint, and return part of the expected error message."""
    file_type = "checkpoint" if path.name.startswith("iteration") else "policy"
    state = tensor_files.load_state_file(path, file_type)
    if fault == "truncated":
        path.write_bytes(path.read_bytes()[:-100])
    elif fault == "foreign":
        save_file({"weight": np.zeros(3)}, path)
    else:
        with monkeypatch.context() as patch:
            patch.setitem(tensor_files.FORMAT_VERSIONS, file_type, 99)
            tensor_files.save_state_file(path, file_type, state)
    return {"truncated": "is truncated", "foreign": "not an omniloco", "newer": "Upgrade"}[fault]


@pytest.mark.parametrize("fault", ["truncated", "foreign", "newer"])
def test_a_corrupt_policy_is_rejected_by_every_command(tmp_path, capsys, monkeypatch, fault):
    path = shutil.copyfile(find_policy("blind"), tmp_path / "mine.safetensors")
    message = corrupt_file(path, fault, monkeypatch)
    out_flags = ("--out", tmp_path / "out")
    for command in (
        ("eval", path),
        ("play", path),
        ("export", path, *out_flags),
        ("train", "blind", "--init", path, *out_flags),
        ("train", "teacher", "--blind", path, *out_flags),
    ):
        line = run_expecting_error(capsys, *command)
        assert message in line and "mine.safetensors" in line


@pytest.mark.parametrize("fault", ["truncated", "foreign", "newer"])
def test_a_run_without_a_usable_checkpoint_is_rejected_and_kept(
    tmp_path, capsys, caplog, monkeypatch, fault
):
    train = ["train", "blind", "--out", str(tmp_path), "--workers", "0", "--ppo.robots", "8"]
    assert main([*train, "--samples", "1"]) == 0
    [path] = tmp_path.glob("blind/checkpoints/*")
    message = corrupt_file(path, fault, monkeypatch)
    policy_path = tmp_path / "blind/policy.safetensors"
    before = policy_path.read_bytes()
    output = run_expecting_error(capsys, *train, "--resume", "--samples", 500) + caplog.text
    assert message in output and path.name in output and policy_path.read_bytes() == before
