"""`omniloco train` in this process, without Ray."""

import os
import resource
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
import tomli_w
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from omniloco_ray.cli import main
from omniloco_ray.config.loading import load_config
from omniloco_ray.learn.stage_directory import StageDirectory
from omniloco_ray.learn.trainer import Trainer
from omniloco_ray.policy.files import read_policy
from tests.support.paths import DATA_DIRECTORY
from tests.support.training import TINY, read_metrics, weights_are_equal


@pytest.fixture(scope="module")
def train(tmp_path_factory):
    config = tmp_path_factory.mktemp("config") / "tiny.toml"
    config.write_text(
        tomli_w.dumps(
            TINY | {"workers": 0, "network": TINY["network"] | {"differential_width": 16}}
        )
    )
    return lambda stage, output_directory, *flags: main(
        ["train", stage, "--out", str(output_directory), "--config", str(config), *map(str, flags)]
    )


@pytest.fixture(scope="module")
def finished_run(train, tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("a run é")
    assert train("all", output_directory, "--samples", 1400) == 0
    return output_directory


@pytest.mark.parametrize("stage", ["blind", "teacher", "student"])
def test_each_stage_writes_its_policy_settings_and_logs(finished_run, stage):
    lines = read_metrics(finished_run / stage)
    assert [line["iteration"] for line in lines] == list(range(1, len(lines) + 1))
    assert lines[-2]["samples"] < 1400 <= lines[-1]["samples"]
    assert 0 < lines[0]["core_seconds"] < lines[-1]["core_seconds"]
    assert read_policy(str(finished_run / stage), stage).training["samples"] == lines[-1]["samples"]
    tags = set(EventAccumulator(str(finished_run / stage)).Reload().Tags()["scalars"])
    assert {
        "reward/velocity",
        "reward/toe_hit",
        "ending/tilt",
        "ending/body_hit",
        "obstacles_crossed",
    } <= tags


@pytest.mark.parametrize(
    ("stage", "parent"),
    [
        ("blind", None),
        ("teacher", "blind"),
        pytest.param("student", "teacher", marks=pytest.mark.slow),
    ],
)
def test_a_run_resumed_after_sigint_equals_an_uninterrupted_one(
    train, finished_run, tmp_path, monkeypatch, stage, parent
):
    iterate = Trainer.iterate

    def iterate_and_interrupt(trainer):
        if trainer.counters.iteration == 5:
            os.kill(os.getpid(), signal.SIGINT)
        return iterate(trainer)

    monkeypatch.setattr(Trainer, "iterate", iterate_and_interrupt)
    parent_flags = (f"--{parent}", finished_run / parent) if parent else ()
    assert train(stage, tmp_path, "--samples", 1400, *parent_flags) == 130
    assert len(read_metrics(tmp_path / stage)) == 6 and not weights_are_equal(
        tmp_path / stage, finished_run / stage
    )
    # Without --config, the run uses its stored settings.
    assert main(["train", stage, "--out", str(tmp_path), "--resume"]) == 0
    assert weights_are_equal(tmp_path / stage, finished_run / stage)
    for key in ("samples", "reward", "survival", "learning_rate"):
        assert [line.get(key) for line in read_metrics(tmp_path / stage)] == [
            line.get(key) for line in read_metrics(finished_run / stage)
        ]


def test_probes_are_numbered_through_a_resumed_run(train, tmp_path, monkeypatch):
    monkeypatch.setattr("omniloco_ray.cli.train.probe_courses", lambda _, index: {"probe": index})
    assert train("blind", tmp_path, "--samples", 1) == 0
    [line] = read_metrics(tmp_path / "blind")
    interval = line["samples"]
    flags = "--resume", "--probe-samples", interval, "--samples", 3 * interval
    assert train("blind", tmp_path, *flags) == 0
    assert [line.get("probe") for line in read_metrics(tmp_path / "blind")] == [None, 1, 2]


def test_a_stop_request_does_not_wait_for_a_probe_that_is_due(train, tmp_path, monkeypatch):
    iterate = Trainer.iterate
    monkeypatch.setattr(
        Trainer, "iterate", lambda self: os.kill(os.getpid(), signal.SIGTERM) or iterate(self)
    )
    assert train("blind", tmp_path, "--probe-samples", 1) == 143
    [line] = read_metrics(tmp_path / "blind")
    assert "flight/crossed" not in line


def test_a_truncated_checkpoint_falls_back_to_the_previous_one(train, finished_run, tmp_path):
    assert train("blind", tmp_path, "--samples", 800, "--checkpoint-s", 1e-9) == 0
    _, newest = sorted((tmp_path / "blind/checkpoints").iterdir())
    newest.write_bytes(newest.read_bytes()[:5000])
    with (tmp_path / "blind/metrics.jsonl").open("a") as log:
        log.write('{"iteration": 99, "sam')
    assert train("blind", tmp_path, "--samples", 1400, "--resume") == 0
    assert weights_are_equal(tmp_path / "blind", finished_run / "blind")
    assert len(read_metrics(tmp_path / "blind")) == len(read_metrics(finished_run / "blind"))


@pytest.mark.parametrize(
    "spare_bytes",
    [1000, pytest.param(200_000, marks=pytest.mark.slow)],
    ids=["for a log", "for a checkpoint"],
)
def test_a_full_disk_stops_the_run_with_a_message_and_it_resumes_bit_for_bit(
    train, finished_run, tmp_path, capsys, spare_bytes
):
    assert train("blind", tmp_path, "--samples", 400) == 0
    max_file_bytes = (tmp_path / "blind/config.toml").stat().st_size + spare_bytes
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, limits[1]))
    try:
        status = train("blind", tmp_path, "--samples", 4000, "--resume")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    [line] = capsys.readouterr().err.splitlines()
    assert status == 2 and "Check the space" in line and len(read_metrics(tmp_path / "blind")) > 3
    assert train("blind", tmp_path, "--samples", 1400, "--resume") == 0
    assert weights_are_equal(tmp_path / "blind", finished_run / "blind")
    assert len(read_metrics(tmp_path / "blind")) == len(read_metrics(finished_run / "blind"))


def test_a_bound_in_cpu_time_ends_the_stage_at_the_first_iteration_past_it(train, tmp_path):
    assert train("blind", tmp_path, "--core-minutes", 0.01) == 0
    before, last = read_metrics(tmp_path / "blind")[-2:]
    assert before["core_seconds"] < 0.6 <= last["core_seconds"]


def test_a_run_of_the_first_format_resumes_with_the_settings_that_it_saved(tmp_path):
    run_directory = shutil.copytree(DATA_DIRECTORY / "run-1", tmp_path / "run")
    teacher = load_config(str(run_directory / "blind/config.toml"))["teacher"]
    assert "balking" not in teacher.reward and not teacher.ppo.predict_heading
    assert read_policy(str(run_directory / "blind")).training["samples"] == 80
    assert (
        main(["train", "blind", "--out", str(run_directory), "--resume", "--samples", "120"]) == 0
    )
    assert [line["samples"] for line in read_metrics(run_directory / "blind")] == [40, 80, 120]


def test_resume_without_a_checkpoint_starts_a_new_run_and_names_its_parent(train, tmp_path, capsys):
    assert train("teacher", tmp_path, "--minutes", 1e-6, "--resume") == 0
    assert "builds on the shipped blind" in capsys.readouterr().out
    assert len(read_metrics(tmp_path / "teacher")) == 1


def test_init_restores_the_critic_sample_count_and_levels(train, finished_run, tmp_path):
    frozen_critic_flags = "--ppo.critic-learning-rate", 1e-12, "--samples", 1
    assert train("teacher", tmp_path, "--init", finished_run / "teacher", *frozen_critic_flags) == 0
    before, after = (
        read_policy(str(path / "teacher")).training for path in (finished_run, tmp_path)
    )
    np.testing.assert_allclose(
        after["auxiliary_networks"]["critic.0.weight"],
        before["auxiliary_networks"]["critic.0.weight"],
        atol=1e-6,
    )
    assert (after["samples"], after["levels"]) == (before["samples"] + 160, before["levels"])


def test_init_ignores_the_settings_of_networks_that_the_stage_lacks(train, tmp_path):
    assert (
        train("blind", tmp_path, "--init", "blind", "--network.resnet-width", 5, "--samples", 1)
        == 0
    )


def test_the_ablations_train(train, tmp_path):
    ablation_flags = "--network.blind-prior false --dagger.relabelled-copies 0 --samples 1"
    assert train("all", tmp_path / "ablated", *ablation_flags.split()) == 0
    assert not any(
        name.startswith("blind") for name in read_policy(str(tmp_path / "ablated/student")).weights
    )


@pytest.mark.slow
def test_the_paper_preset_trains(tmp_path):
    small_flags = "--workers 0 --samples 1 --ppo.robots 8 --dagger.robots 2"
    small_flags += " --dagger.minibatch-chunks 1 --dagger.updates 1 --dagger.replay-mb 2"
    command = ["train", "all", "--config", "paper", "--out", str(tmp_path)]
    assert main([*command, *small_flags.split()]) == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train blind --out {run}", "holds an earlier run. Add --resume"),
        ("train blind --out {run} --resume --ppo.epochs 9", "trained with ppo.epochs = 1, not 9"),
        ("train blind --out {new} --ppo.epoch 2", "unrecognized arguments: --ppo.epoch"),
        ("train blind --out {new} --samples many", "samples: Input should be a valid integer"),
        ("train blind --out {new} --terrain.mix stair=1", "no terrain 'stair'. Choose from flat"),
        ("train blind --out {new} --terrain.mix stairs", "key=1,other=2"),
        ("train blind --out {new} --config fast", "neither a file nor a preset"),
        ("train blind --out {run}/blind/config.toml", "Cannot write to"),
        (
            "train teacher --out {new} --blind {run}/teacher",
            "is a teacher policy, but a blind is needed",
        ),
        ("train student --out {new} --teacher {run}", "holds no policy.safetensors. Name a stage"),
        (
            "train blind --out {new} --init blind --workers 0 --network.blind-width 8",
            "other network",
        ),
        ("train all --out {new} --init blind", "Name that stage"),
        ("train blind --out s3://runs/a", "is a URI"),
        ("eval blind --json {new}/runtime_resources/working_dir_files/a/b.json", "temporary copy"),
        ("eval blind --terrain stairs", "no terrain 'stairs'. Choose from flat, hills, easy"),
        ("eval blind --terrain gone.toml", "Cannot read gone.toml"),
        ("eval student --blank top", "no camera 'top'. It has front, back, left, right"),
        ("eval teacher --blank front", "It has none"),
        ("sim-robot --keyboard", "passed on by --run"),
        ("sim-robot --listen 25000", "write an address as"),
        ("eval blind --episodes 0", "--episodes: Input should be greater than or equal to 1"),
        ("eval blind --json {run}", "is a directory"),
        ("play blind --video clip.avi", "must end in .mp4 or .gif"),
        ("walk", "invalid choice: 'walk'"),
    ],
)
def test_invalid_input_is_reported_on_one_line_and_changes_no_file(
    finished_run, tmp_path, capsys, arguments, message
):
    def read_run_files():
        return {
            path: path.read_bytes() for path in finished_run.rglob("*.*") if path.name != ".lock"
        }

    before = read_run_files()
    assert main([word.format(run=finished_run, new=tmp_path) for word in arguments.split()]) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert message in line and read_run_files() == before


def test_two_runs_cannot_write_to_one_directory(train, tmp_path, capsys):
    with StageDirectory(tmp_path, "student").acquire_lock():
        assert train("all", tmp_path) == 2
    assert "Another run is writing" in capsys.readouterr().err
    assert not StageDirectory(tmp_path, "blind").contains_run()


@pytest.mark.slow
def test_zero_workers_does_not_import_ray(tmp_path):
    script = """
import sys
from omniloco_ray.cli import main
flags = "--workers 0 --samples 1 --ppo.robots 8".split()
assert main(["train", "blind", "--out", sys.argv[1], *flags]) == 0
assert "ray" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)
