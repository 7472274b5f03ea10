"""Repeating the episodes of an evaluation."""

import csv
import subprocess
import sys

import numpy as np
import pytest

from omniloco_ray.evaluation.jobs import plan_jobs, run_job
from omniloco_ray.policy.files import read_policy
from omniloco_ray.policy.networks import Policy
from omniloco_ray.rendering.playback import Playback, PlaybackOptions
from omniloco_ray.rendering.recording import RecordingPlayer, record_episode
from omniloco_ray.rendering.report_episodes import record_report_episode
from omniloco_robot.common.schema import UserError


def run_cell(policy_name, task_name, episode_count, simulator="fast", step_count=100):
    overrides = {"episode.steps": step_count}
    jobs = plan_jobs(
        read_policy(policy_name), task_name, episode_count, 3, simulator, overrides=overrides
    )
    return jobs, [record for job in jobs for record in run_job(job)]


@pytest.mark.parametrize(
    ("cell", "episode_indices"),
    [
        pytest.param(("blind", "stair-hard", 53), (17, 51), id="two shards"),
        pytest.param(("blind", "push", 4, "fast", 250), (3,), id="route and push"),
        pytest.param(("student", "easy", 3, "fast", 30), (1,), id="depth"),
        pytest.param(("teacher", "block-hard", 3, "reference", 30), (2,), id="MuJoCo"),
        pytest.param(
            ("blind", "step", 1, "fast", 250), (45, -1), id="step", marks=pytest.mark.slow
        ),
    ],
)
def test_a_repeated_episode_has_the_same_record(cell, episode_indices):
    jobs, records = run_cell(*cell)
    for episode_index in np.mod(episode_indices, len(records)).tolist():
        recording = record_episode(jobs, records, episode_index)
        expected = records[episode_index]
        assert recording.record == {key: expected[key] for key in recording.record}
        last = recording.snapshots[-1]
        assert last.position_m[:2].round(3).tolist() == expected["path_m"][-1]
        assert last.termination_reason.name.lower() == expected["ending"]
        step_counts = [snapshot.step_count for snapshot in recording.snapshots]
        assert step_counts == list(range(round(50 * expected["seconds"]) + 1))


@pytest.mark.slow
def test_a_later_batch_of_the_step_search_is_repeated():
    [job, *_] = plan_jobs(read_policy("teacher"), "step", 1, 0, "fast", (), {"episode.steps": 200})
    records = run_job(job)
    assert records[43]["step_m"] == 0.25
    assert record_episode([job], records, 43).terrain.boxes[:, 4].tolist() == [0.25]


@pytest.mark.parametrize("stage", ["student", "teacher"])
def test_snapshots_hold_the_sensors_reading_whatever_the_encoder(stage):
    stored = read_policy(stage)
    network = stored.spec.network.model_copy(update={"depth_encoder": "grid"})
    policy = Policy(stored.spec.model_copy(update={"network": network}))
    playback = Playback(policy, PlaybackOptions("easy", None, 1, 0, "fast"))
    expected = playback.env.read_sensor(policy.spec.sensor)[0]
    playback.step()
    np.testing.assert_array_equal(playback.snapshot.sensor_input, expected)


def test_another_policy_or_a_missing_episode_is_rejected():
    jobs, records = run_cell("blind", "easy", 2)
    other_jobs, _ = run_cell("blind-terrain", "easy", 2)
    with pytest.raises(UserError, match="Episode 1 did not repeat"):
        record_episode(other_jobs, records, 1)
    with pytest.raises(UserError, match="no episode 2 on easy; expected 0 to 1"):
        record_episode(jobs, records, 2)


def test_the_player_shows_the_last_seconds_and_seeks():
    recording = record_episode(*run_cell("blind", "flat", 1), 0)
    player = RecordingPlayer(recording.terrain, recording.select_last(0.5))
    assert player.snapshot.time_s == 1.5
    player.seek_time(1.98)
    times_s = []
    for _ in range(110):
        player.step()
        times_s.append(player.snapshot.time_s)
    assert times_s[:101] == [2.0] * 101 and times_s[101:103] == [1.5, 1.52]


HEADER = "policy,terrain,episode,ending,seconds,covered_m,simulator,seed,blank_cameras\n"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "Cannot read"),
        (b"\xff\xfe", "Cannot read"),
        (b"", "no episodes of blind on flat"),
        (f"{HEADER}teacher,easy,0,tilt,1,1,fast,0,".encode(), "policies are teacher.*are easy"),
        (f"{HEADER}blind,flat,1,tilt,1,1,fast,0,".encode(), "missing or repeated episodes"),
        (f"{HEADER}blind,flat,0,tilt,1,1,slow,0,".encode(), "line 2.*simulator"),
        (f"{HEADER}blind,flat,0".encode(), "line 2"),
    ],
)
def test_an_unusable_episodes_file_is_rejected(tmp_path, content, message):
    if content is not None:
        (tmp_path / "episodes.csv").write_bytes(content)
    with pytest.raises(UserError, match=message):
        record_report_episode(tmp_path, "blind", "flat", 0)


@pytest.mark.slow
def test_a_row_of_a_report_is_repeated_under_its_conditions(tmp_path):
    flags = "--terrain flat block-hard --episodes 3 --seed 5 --sim fast --blank left back "
    flags += "--randomisation.friction 0.7 --episode.steps 60 --workers 0"
    command = [sys.executable, "-m", "omniloco_ray", "eval", "student", *flags.split()]
    subprocess.run([*command, "--out", tmp_path], check=True)
    with (tmp_path / "episodes.csv").open() as file:
        row = list(csv.DictReader(file))[4]

    recording = record_report_episode(tmp_path, "student", "block-hard", 1)

    scalars = {key: value for key, value in recording.record.items() if key in row}
    assert len(scalars) > 20
    assert {key: "" if value is None else str(value) for key, value in scalars.items()} == {
        key: row[key] for key in scalars
    }
    last = recording.snapshots[-1]
    visible = np.compress(last.sensor_input.any(axis=(1, 2)), list(last.cameras.mounts))
    assert set(visible) == {"front", "right"}
