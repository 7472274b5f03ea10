"""Files of format version 1 (see data/README.md) open whole, and their runs resume."""

import base64
import json
import shutil
import subprocess
import sys

import gymnasium
import numpy as np
import pandas
import pytest

from omniloco_ray.cli import main
from omniloco_ray.policy.agent import Agent
from omniloco_ray.software_in_loop.subprocesses import find_free_address
from omniloco_ray.storage.files import read_json
from omniloco_robot.common.bundle import Bundle
from tests.support.paths import DATA_DIRECTORY

RUN_DIRECTORY = DATA_DIRECTORY / "run-vision-1"
BUNDLE_DIRECTORY = DATA_DIRECTORY / "bundle-student-1"


def read_metrics(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def run_command(*arguments):
    return main(list(map(str, arguments)))


@pytest.mark.parametrize(("stage", "sensor"), [("teacher", "height_map"), ("student", "depth")])
def test_a_policy_loads_and_acts_in_gymnasium(stage, sensor):
    agent = Agent(str(RUN_DIRECTORY / stage))
    env = gymnasium.make("omniloco/Cassie-v0", sensors=agent.sensors, settings=agent.settings)
    observation, _ = env.reset(seed=0)
    action = agent.act(observation)
    assert sensor in observation
    assert action.shape == (10,) and np.isfinite(action).all() and action.any()


@pytest.mark.parametrize(
    ("stage", "sample_count", "state_metric"),
    [("teacher", 560, "retry_share"), ("student", 240, "replay_chunks")],
)
def test_a_run_resumes_into_its_next_phase(tmp_path, stage, sample_count, state_metric):
    metrics_path = shutil.copytree(RUN_DIRECTORY / stage, tmp_path / stage) / "metrics.jsonl"
    stored_rows = read_metrics(metrics_path)
    assert stored_rows[-1][state_metric] > 0 and stored_rows[-1]["phase"] == 1

    assert (
        run_command("train", stage, "--out", tmp_path, "--resume", "--samples", sample_count) == 0
    )

    rows = read_metrics(metrics_path)
    assert rows[: len(stored_rows)] == stored_rows
    assert rows[len(stored_rows)]["core_seconds"] > stored_rows[-1]["core_seconds"]
    assert rows[-1]["phase"] == 2 and rows[-1]["samples"] >= sample_count
    # The random numbers differ from those of version 1, so only the metrics' names can agree.
    expected_rows = read_metrics(RUN_DIRECTORY / f"{stage}-resumed.jsonl")
    assert rows[len(stored_rows)].keys() == expected_rows[len(stored_rows)].keys()
    assert all(np.isfinite(list(row.values())).all() for row in rows)
    assert [row["iteration"] for row in rows] == list(range(1, len(rows) + 1))


@pytest.mark.slow
def test_an_interrupted_sweep_resumes_and_ranks_all_trials(tmp_path):
    stored_directory = DATA_DIRECTORY / "sweep-1"
    output_directory = shutil.copytree(stored_directory, tmp_path / "sweep")
    arguments = ["sweep", DATA_DIRECTORY / "sweep-1.toml", "--out", output_directory, "--resume"]
    # Ray must be imported after the command has confined it to loopback.
    subprocess.run([sys.executable, "-m", "omniloco_ray", *arguments], check=True, timeout=600)

    ranking = {row["trial"]: row for row in read_json(output_directory / "ranking.json")}
    for trial, discount, stored_round_count in (("001", 0.9, 4), ("002", 0.98, 2)):
        stored, resumed = (root / "trials" / trial for root in (stored_directory, output_directory))
        rounds = ranking[trial]["rounds"]
        assert ranking[trial]["settings"] == {"ppo.discount": discount}
        assert rounds[:stored_round_count] == read_json(stored / "scores.json")["rounds"]
        assert len(rounds) == 4 and rounds[-1]["samples"] >= 1600
        stored_rows, rows = (read_metrics(p / "blind/metrics.jsonl") for p in (stored, resumed))
        assert rows[: len(stored_rows)] == stored_rows
        assert [row["iteration"] for row in rows] == list(range(1, len(rows) + 1))
    assert (output_directory / "best.toml").exists()


@pytest.mark.parametrize("source", ["stored bundle", "new export of the stored policy"])
def test_a_student_reproduces_the_stored_test_vectors(tmp_path, source):
    directory = BUNDLE_DIRECTORY
    if source != "stored bundle":
        directory = tmp_path / "bundle"
        assert run_command("export", RUN_DIRECTORY / "student", "--out", directory) == 0
    bundle = Bundle(directory)
    encoder, policy = bundle.load_encoder_network(), bundle.load_policy_network()
    assert list(bundle.manifest.cameras.mounts) == ["front", "back"]
    vectors = read_json(BUNDLE_DIRECTORY / "manifest.json")["test_vectors"]
    assert len(vectors) == 3
    for vector in vectors:
        pixels = np.frombuffer(base64.b64decode(vector["frames"]), np.uint8)
        embedding = encoder.encode(pixels.reshape(2, 12, 16) / np.float32(255))
        action, _ = policy.step(np.array(vector["observation"], np.float32), embedding)
        np.testing.assert_allclose(embedding, vector["embedding"], atol=1e-5)
        np.testing.assert_allclose(action, vector["action"], atol=1e-5)


@pytest.mark.slow
def test_a_robot_log_reads_as_documented_and_a_new_log_has_all_its_columns(tmp_path):
    log = pandas.read_csv(DATA_DIRECTORY / "robot-log-1.csv", index_col="time_s")
    assert set(log["format_version"]) == {1} and log.index.is_monotonic_increasing
    assert set(log["bundle"]) == {Bundle(BUNDLE_DIRECTORY).label}
    walking_rows = log[log["mode"] == "walking"].drop(columns=["mode", "reason", "bundle"])
    assert len(walking_rows) > 10 and np.isfinite(walking_rows.to_numpy(float)).all()

    arguments = ["sim-robot", "--run", BUNDLE_DIRECTORY, "--log-folder", tmp_path]
    arguments += ["--seconds", "1", "--clock-rate", "0.25", "--listen", str(find_free_address())]
    subprocess.run([sys.executable, "-m", "omniloco_ray", *arguments], check=True, timeout=600)
    [new_log_path] = tmp_path.glob("*.csv")
    assert set(pandas.read_csv(new_log_path, index_col="time_s")) >= set(log)
