from dataclasses import replace

import numpy as np
import pytest

from omniloco_ray.evaluation import courses, jobs, protocol
from omniloco_ray.evaluation.episodes import make_controller
from omniloco_ray.evaluation.statistics import summarise_episodes
from omniloco_ray.policy.files import read_policy
from tests.evaluation.controllers import make_kinematic_controller


def test_robot_that_stops_before_the_edge_passes_no_course(monkeypatch):
    def make_stopping_controller(policy, num_envs):
        controller = make_controller(policy, num_envs)

        def compute_actions(env, step):
            stop_commands = env.gaits["command"] * [0, 0, 1, 1]
            env.set_command(stop_commands, env.robot_states["position"][:, 0] > 0.1)
            return controller(env, step)

        return compute_actions

    monkeypatch.setattr(jobs, "make_controller", make_stopping_controller)
    monkeypatch.setattr(courses, "STEP_HEIGHTS_M", (0.05, 0.1))
    monkeypatch.setitem(protocol.TASKS, "flight", replace(courses.FLIGHT_TASK, duration_s=10))
    step_records = jobs.run_cell(read_policy("blind"), "step", 10, 0, "fast")
    flight_records = jobs.run_cell(read_policy("blind"), "flight", 10, 0, "fast")

    result = summarise_episodes("step", step_records)
    assert (result["forward_m"], result["sideways_m"], result["backward_m"]) == (0, 0, 0)
    assert summarise_episodes("flight", flight_records)["crossed"] == 0
    records = step_records + flight_records
    assert np.mean([record["success"] for record in records]) > 0.9
    assert np.mean([record["obstacles_crossed"] for record in records]) < 0.05


def test_robot_moved_over_the_courses_passes_them(monkeypatch):
    controller = make_kinematic_controller(0.5, height_m=3)
    monkeypatch.setattr(jobs, "make_controller", lambda policy, num_envs: controller)
    monkeypatch.setattr(courses, "STEP_HEIGHTS_M", (0.05, 0.1))
    monkeypatch.setattr(jobs, "FIELD_TASKS", ["flight", "wall"])
    monkeypatch.setattr(jobs, "COURSE_METRICS", ["crossed", "success"])
    assert jobs.probe_courses(read_policy("blind")) == {
        "step/forward_m": 0.1,
        "step/sideways_m": 0.1,
        "step/backward_m": 0.1,
        "flight/crossed": 1,
        "field/flight/crossed": 1,
        "field/flight/success": 1,
        "field/wall/success": 1,
    }
    monkeypatch.setattr(protocol, "COURSE_REPORTS", {})
    assert jobs.probe_courses(read_policy("blind"), probe_index=1) == {}


def test_blank_camera_returns_no_depth_and_the_others_are_unaffected(monkeypatch):
    has_depth = []

    def read_cameras_and_truncate(env, step):
        has_depth.extend(env.get_depth_images().any(axis=(0, 2, 3)).tolist())
        env.step(np.zeros(env.actions.shape))
        env.truncate(env.running)
        return np.zeros(env.actions.shape)

    monkeypatch.setattr(jobs, "make_controller", lambda *_: read_cameras_and_truncate)
    [job] = jobs.plan_jobs(read_policy("blind"), "flat", 2, 0, "fast", ("left",))
    jobs.run_job(job)
    assert has_depth == [True, True, False, True]


def test_jobs_cover_every_episode_once():
    planned_jobs = jobs.plan_jobs(read_policy("blind"), "easy", 120, 0, "fast")
    assert [job.shard for job in planned_jobs] == [(0, 50), (50, 50), (100, 20)]


@pytest.mark.parametrize("task_name", ["easy", "vision-loss"])
def test_an_episode_has_the_same_terrain_commands_and_dynamics_for_every_policy(
    monkeypatch, task_name
):
    batches = []

    def read_initial_state(task, env, *_):
        env.reset()
        state = env.state_dict()
        sensor_errors = state["envs"].pop("sensors")
        state["sensors"] = [v for name, v in sensor_errors.items() if not name.startswith("camera")]
        batches.append(state)
        return []

    monkeypatch.setattr(type(protocol.get_task(task_name)), "run_episodes", read_initial_state)
    blind = read_policy("blind")
    cameras = blind.spec.cameras
    one_camera = cameras.model_copy(update={"mounts": {"front": cameras.mounts["front"]}})
    other_blind = replace(blind, spec=blind.spec.model_copy(update={"cameras": one_camera}))
    for policy in (blind, other_blind, read_policy("teacher"), read_policy("student")):
        jobs.run_cell(policy, task_name, 3, 0, "fast")
    jobs.run_cell(blind, task_name, 3, 1, "fast")

    expected, *others, other_seed = batches
    np.testing.assert_equal(others, [expected] * 3)
    masses_kg = [state["envs"]["links"]["mass_kg"] for state in (expected, other_seed)]
    assert not np.array_equal(*masses_kg)
