"""--resume continues the same run on the same inputs, or is rejected."""

import json
import shutil
from pathlib import Path

import pytest
import tomli_w

from omniloco_ray.cli import main
from omniloco_ray.config.loading import load_config
from omniloco_ray.policy.files import SHIPPED_DIRECTORY
from omniloco_ray.sweep.directory import initialise_sweep_directory
from omniloco_ray.sweep.plan import read_plan
from omniloco_robot.common.schema import UserError
from tests.support.training import TINY, read_metrics, weights_are_equal

COURSE = "[[box]]\ncentre_m = [2, 0]\nsize_m = [1, 1]\nheight_m = 0.1\n"


def run_command(text):
    return main(["train", *text.split()])


def write_settings(name, **settings):
    Path(name).write_text(tomli_w.dumps(TINY | {"workers": 0, "samples": 1} | settings))


@pytest.fixture(autouse=True)
def enter_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_settings("tiny.toml")


@pytest.mark.parametrize(
    ("started", "resumed", "message"),
    [
        ("teacher", "teacher --blind blind-terrain", "started with another --blind"),
        ("student", "student --teacher absent", "no policy 'absent'"),
        ("blind --init blind", "blind --init blind-terrain", "started with another --init"),
        ("blind --init blind", "blind --init absent", "no policy 'absent'"),
        ("blind", "blind --init blind", "started without --init"),
        ("blind --init blind", "blind --ppo.learning-rate 5e-4", "trained with explicit_keys"),
        ("blind", "blind --minutes 5", "has reached samples = 1, so minutes = 5.0 would train"),
        ("blind --minutes 1e-6 --samples 900", "blind --minutes 1e-6 --samples 800", "Raise min"),
    ],
)
def test_resume_rejects_flags_without_effect(tmp_path, capsys, started, resumed, message):
    assert run_command(f"{started} --out run --config tiny.toml") == 0
    files = {path: path.read_bytes() for path in tmp_path.glob("run/**/*.*")}
    assert run_command(f"{resumed} --out run --resume") == 2
    assert message in capsys.readouterr().err
    assert {path: path.read_bytes() for path in tmp_path.glob("run/**/*.*")} == files
    assert run_command(f"{started} --out run --config tiny.toml --resume") == 0


@pytest.mark.parametrize("flag", ["--minutes", "--core-minutes"])
def test_samples_replaces_a_saved_time_bound_that_is_reached(tmp_path, flag):
    assert run_command(f"blind --out run --config tiny.toml --samples 300 {flag} 1e-6") == 0
    assert run_command("blind --out run --resume --samples 300") == 0
    assert [line["samples"] for line in read_metrics(tmp_path / "run/blind")] == [160, 320]


def test_resume_rejects_an_edited_course_but_not_a_new_comment(tmp_path, capsys):
    (course := tmp_path / "lab.toml").write_text(COURSE)
    assert run_command("blind --out run --config tiny.toml --terrain.mix lab.toml=1") == 0
    course.write_text(COURSE.replace("0.1", "0.2"))
    assert run_command("blind --out run --resume --samples 200") == 2
    assert "lab.toml has changed" in capsys.readouterr().err
    course.write_text(f"# The laboratory\n{COURSE}")
    assert run_command("blind --out run --resume --samples 200") == 0


def test_resume_with_reordered_tables_equals_an_uninterrupted_run(tmp_path):
    mounts = load_config("default")["student"].cameras.model_dump()["mounts"]
    mix = {"flat": 1, "stairs": 2}
    write_settings("a.toml", cameras={"mounts": mounts}, terrain={"mix": mix})
    mounts, mix = dict(reversed(mounts.items())), dict(reversed(mix.items()))
    write_settings("b.toml", cameras={"mounts": mounts}, terrain={"mix": mix})
    assert run_command("student --out uninterrupted --config a.toml --samples 200") == 0
    assert run_command("student --out resumed --config a.toml") == 0
    assert run_command("student --out resumed --config b.toml --samples 200 --resume") == 0
    assert weights_are_equal(tmp_path / "uninterrupted/student", tmp_path / "resumed/student")
    expected, actual = (
        tmp_path / name / "student/config.toml" for name in ("uninterrupted", "resumed")
    )
    assert list(load_config(str(actual))["student"].cameras.mounts) == list(
        load_config(str(expected))["student"].cameras.mounts
    )


def test_a_run_records_its_parent_and_code_beside_a_directory_of_the_parents_name(tmp_path):
    (tmp_path / "blind").mkdir()
    shutil.copy(SHIPPED_DIRECTORY / "blind-terrain.safetensors", "blind/policy.safetensors")
    assert run_command("teacher --out run --config tiny.toml") == 0
    assert run_command("teacher --out run --resume --samples 200") == 0
    record = json.loads((tmp_path / "run/teacher/provenance.json").read_text())
    assert record["policies"]["blind"]["path"] == str(SHIPPED_DIRECTORY / "blind.safetensors")
    [code] = record["code_versions"]
    assert code["version"] and len(code["source_sha256"]) == 64


def test_a_run_killed_before_its_first_checkpoint_restarts_from_its_init(tmp_path):
    assert run_command("blind --out uninterrupted --config tiny.toml --init blind") == 0
    saved = shutil.ignore_patterns("checkpoints", "*.safetensors")
    shutil.copytree("uninterrupted", "killed", ignore=saved)
    assert run_command("blind --out killed --resume") == 0
    assert weights_are_equal(tmp_path / "uninterrupted/blind", tmp_path / "killed/blind")


def test_a_sweep_whose_trials_ignored_the_varied_setting_does_not_resume(tmp_path):
    text = '[sweep]\nstage = "blind"\ninit = "blind"\ngrid.ppo.learning_rate = [1e-5, 1e-2]'
    (path := tmp_path / "sweep.toml").write_text(text)
    initialise_sweep_directory(tmp_path, plan := read_plan(path), resume=False)
    for trial in ("001", "002"):
        (tmp_path / "trials" / trial).mkdir(parents=True)
    initialise_sweep_directory(tmp_path, plan, resume=True)
    record = json.loads((tmp_path / "sweep.json").read_text())
    record["settings"].pop("explicit_keys", None)
    (tmp_path / "sweep.json").write_text(json.dumps(record))
    with pytest.raises(UserError, match=r"did not apply ppo\.learning_rate"):
        initialise_sweep_directory(tmp_path, plan, resume=True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("start.safetensors", "another init policy"),
        ("lab.toml", "lab.toml has changed"),
        ("held_out.toml", "held_out.toml has changed"),
        ("sweep.toml", "keys in the order grid.seed, grid.ppo.epochs"),
    ],
)
def test_a_resumed_sweep_rejects_changed_inputs(tmp_path, change, message):
    header = 'terrain.mix = { "lab.toml" = 1 }\n[sweep]\nstage = "blind"\n'
    header += 'init = "start.safetensors"\nheld_out.terrains = ["held_out.toml"]\n'
    grid = ["grid.seed = [1, 2]\n", "grid.ppo.epochs = [1, 2]\n"]
    (path := tmp_path / "sweep.toml").write_text(header + "".join(grid))
    shutil.copy(SHIPPED_DIRECTORY / "blind.safetensors", "start.safetensors")
    for name in ("lab.toml", "held_out.toml"):
        (tmp_path / name).write_text(COURSE)
    (output_directory := tmp_path / "out").mkdir()
    initialise_sweep_directory(output_directory, read_plan(path), resume=False)
    (output_directory / "trials").mkdir()
    initialise_sweep_directory(output_directory, read_plan(path), resume=True)
    if change == "start.safetensors":
        shutil.copy(SHIPPED_DIRECTORY / "blind-terrain.safetensors", change)
    elif change == "sweep.toml":
        path.write_text(header + "".join(reversed(grid)))
    else:
        (tmp_path / change).write_text(COURSE.replace("0.1", "0.2"))
    with pytest.raises(UserError, match=message):
        initialise_sweep_directory(output_directory, read_plan(path), resume=True)
