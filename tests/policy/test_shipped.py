"""The shipped weights reach the results that docs/results.md reports."""

import pytest

from omniloco_ray.config.loading import apply_flags, load_config
from omniloco_ray.evaluation.jobs import plan_jobs, run_job
from omniloco_ray.evaluation.statistics import summarise_episodes
from omniloco_ray.learn.stage_spec import StageSpec
from omniloco_ray.learn.trainer import Trainer
from omniloco_ray.learn.worker_group import LocalWorkerGroup
from omniloco_ray.policy.files import read_policy


def evaluate_policy(name, terrain, episodes, simulator="fast", blank=()):
    jobs = plan_jobs(read_policy(name), terrain, episodes, 0, simulator, blank)
    return summarise_episodes(terrain, [row for job in jobs for row in run_job(job)])


@pytest.mark.slow
def test_the_blind_policy_follows_the_whole_command_range():
    result = evaluate_policy("blind", "heights", 1000)
    # The reported success is 98.2 %, and three standard errors of 1000 episodes are 1.3 points.
    assert result["success"] >= 0.97 and result["progress"] >= 0.9
    # The policy does not crouch fully: it is about 0.1 m too high under the lowest commands.
    assert result["height_error_m"] < 0.06


@pytest.mark.slow
def test_the_teacher_climbs_what_the_blind_policy_cannot():
    blind, teacher = (evaluate_policy(name, "step", 10) for name in ("blind", "teacher"))
    assert teacher["forward_m"] >= 0.45 and blind["forward_m"] < 0.3
    assert teacher["sideways_m"] >= 0.3 and teacher["backward_m"] >= 0.15


@pytest.mark.parametrize("terrain", ["ridge-hard", "stair-hard", "block-hard"])
@pytest.mark.slow
def test_the_teacher_survives_and_progresses_on_the_hard_terrains(terrain):
    result = evaluate_policy("teacher", terrain, 100)
    assert result["success_interval"][1] >= 0.9 and result["progress"] > 0.65


@pytest.mark.parametrize("stage", ["blind", "teacher", "student"])
def test_the_default_preset_trains_for_as_long_as_the_shipped_policy_had(stage):
    trained_samples = read_policy(stage).training["samples"]
    settings = load_config("default")[stage]
    assert settings.samples == pytest.approx(trained_samples, rel=0.01)
    assert all(phase.from_samples < trained_samples for phase in settings.phases)


@pytest.mark.slow
def test_the_teacher_alternates_feet_and_walks_farther_on_less_energy_than_the_blind_baselines():
    blind, baseline, teacher = (
        evaluate_policy(n, "easy", 100) for n in ("blind", "blind-terrain", "teacher")
    )
    for score in ("success", "progress"):
        assert blind[score] + 0.1 < baseline[score] < teacher[score] > 0.85
    assert teacher["energy_kj_per_m"] < baseline["energy_kj_per_m"]
    assert 2 < teacher["footfalls_per_s"] < 3.2
    assert teacher["repeated_footfalls"] < 0.03 and teacher["airborne_share"] < 0.04


@pytest.mark.slow
def test_the_student_crosses_the_flight_with_its_cameras_and_walks_with_a_camera_missing():
    all_cameras = ("front", "back", "left", "right")
    with_cameras, blanked = (
        evaluate_policy("student", "flight", 50, blank=blank) for blank in ((), all_cameras)
    )
    assert with_cameras["crossed"] >= 0.8 and blanked["crossed"] <= 0.3
    assert evaluate_policy("student", "flat", 20, blank=("front",))["success"] >= 0.95


def test_init_from_the_shipped_teacher_keeps_its_critic_and_levels():
    start = read_policy("teacher")
    settings = apply_flags(load_config("default")["teacher"], {"ppo": {"robots": 64}})
    trainer = Trainer(StageSpec("teacher", settings, start=start), LocalWorkerGroup, 1)
    metrics = [trainer.iterate() for _ in range(3)][-1]
    # A new critic's error is the square of the mean reward, about 15.
    assert metrics["loss/value"] < 0.5 and metrics["level/stairs"] > 0.95


@pytest.mark.slow
def test_the_simulators_agree_on_the_blind_policys_gait():
    fast, reference = (
        evaluate_policy("blind", "hills", 8, simulator) for simulator in ("fast", "reference")
    )
    assert reference["progress"] == pytest.approx(fast["progress"], abs=0.03)
    # The blind policy uses about 15 % more energy in the reference simulator.
    assert reference["energy_kj"] / fast["energy_kj"] == pytest.approx(1.15, abs=0.07)
