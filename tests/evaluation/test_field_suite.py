from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from omniloco_ray.evaluation import courses, jobs, protocol
from omniloco_ray.evaluation.course_summary import summarise_flight, summarise_standing
from omniloco_ray.evaluation.field_suite import FIELD_TASKS
from omniloco_ray.evaluation.statistics import summarise_episodes
from omniloco_ray.policy.files import read_policy
from omniloco_ray.sim.terrain_batch import compute_terrain_heights
from omniloco_ray.sim.vec_env import LocomotionVecEnv

DURATIONS_S = {
    "flight": 30,
    "flight-sideways": 40,
    "flight-backward": 40,
    "stairwell": 30,
    "ramp": 30,
    "gap": 10,
    "low-friction": 30,
    "depth-dropout": 30,
    "drop": 10,
    "wall": 10,
    "stand": 20,
    "stand-on-stairs": 20,
    "push": 10,
    "vision-loss": 30,
}
RAMP_RISE_M = 3 * np.tan(np.radians(20))


def start_episodes(monkeypatch, name, episode_count=4):
    """Return the reset environment that a job of the task would run."""
    envs = []

    def record_env(self, env, *arguments):
        env.reset()
        envs.append(env)
        return []

    monkeypatch.setattr(type(FIELD_TASKS[name]), "run_episodes", record_env)
    jobs.run_cell(read_policy("blind"), name, episode_count, 0, "fast")
    return envs[0]


def test_suite_has_its_courses_and_leaves_the_default_terrains_unchanged():
    assert protocol.expand_task_names(["flat", "field", "gap"]) == ["flat", *DURATIONS_S]
    assert {name: task.duration_s for name, task in FIELD_TASKS.items()} == DURATIONS_S
    assert " ".join(protocol.DEFAULT_TASK_NAMES) == (
        "flat hills easy ridge-hard stair-hard block-hard heights step flight"
    )


@pytest.mark.parametrize(
    ("name", "heights_m"),
    [
        ("stairwell", {(1.1, 0.74): 0.17, (1.1, 0.76): 4.5, (8.5, -0.76): 4.5, (4, -0.74): 1.7}),
        ("ramp", {(0.99, 0): 0, (2.5, 3): RAMP_RISE_M / 2, (5, 0): RAMP_RISE_M, (8.5, 0): 0}),
        ("gap", {(0.99, 0): 1, (1.01, 0): 0, (1.29, 9): 0, (1.31, 0): 1}),
        ("drop", {(-3, 0): 1.5, (0.99, 9): 1.5, (1.01, 0): 0}),
        ("wall", {(0.99, 0): 0, (1.01, 9): 2}),
        ("stand-on-stairs", {(0, 0.99): 0.85, (0, 1.01): 0, (-0.15, 0): 0.68, (0.25, 0): 1.02}),
    ],
)
def test_geometry_matches_the_protocol(name, heights_m):
    actual_m = compute_terrain_heights(FIELD_TASKS[name].terrain, *np.transpose(list(heights_m)))
    np.testing.assert_allclose(actual_m, list(heights_m.values()), atol=1e-5)


@pytest.mark.parametrize(
    ("name", "velocities_m_s"),
    [
        ("drop", [0.5, 0.35j, -0.4, -0.35j]),
        ("wall", [0.5, 0.35j, -0.4, -0.35j]),
        ("flight-sideways", [0.35j, -0.35j] * 2),
        ("flight-backward", [-0.4] * 4),
        ("push", [0, 0.5] * 2),
    ],
)
def test_episodes_cycle_through_the_directions_along_x(name, velocities_m_s):
    scenarios = protocol.make_scenarios(name, first_episode=1)
    for expected_m_s in np.roll(velocities_m_s, -1):
        scenario = scenarios(np.random.default_rng(0))
        velocity_m_s = complex(*scenario.schedule.commands[0][:2])
        assert velocity_m_s == pytest.approx(expected_m_s)
        assert velocity_m_s * np.exp(1j * scenario.yaw_rad) == pytest.approx(abs(expected_m_s))


def test_flight_keeps_the_terminations_of_the_paper(monkeypatch):
    flight = start_episodes(monkeypatch, "flight").settings.episode
    stairwell = start_episodes(monkeypatch, "stairwell").settings.episode
    assert (flight.max_tilt_deg, flight.overspeed_m_s) == (15, 1)
    assert (stairwell.max_tilt_deg, stairwell.min_headroom_m) == (30, 0.4)
    assert stairwell.overspeed_m_s > 100


def test_faults_reach_the_simulator(monkeypatch):
    assert start_episodes(monkeypatch, "low-friction").robot_states["friction"] == pytest.approx(
        0.4
    )
    has_depth = start_episodes(monkeypatch, "depth-dropout").get_depth_images().any(axis=(0, 1, 3))
    # Cleaning fills the edge of a hole, here row 17, from its neighbours.
    assert has_depth.tolist() == [False] * 17 + [True] * 19


def test_each_robot_is_pushed_once_with_200_n_for_ten_steps(monkeypatch):
    forces_n = []
    step = LocomotionVecEnv.step

    def record_forces(env, actions):
        rewards = step(env, actions)
        forces_n.append(env.robot_states["push"] * env.running[:, None])
        return rewards

    monkeypatch.setattr(LocomotionVecEnv, "step", record_forces)
    monkeypatch.setitem(protocol.TASKS, "push", replace(FIELD_TASKS["push"], duration_s=5.3))
    jobs.run_cell(read_policy("blind"), "push", 8, 0, "fast")
    impulses_ns = np.sum(forces_n, axis=0) / 50
    np.testing.assert_allclose(np.linalg.norm(impulses_ns, axis=1), 40)
    assert len(np.unique(np.sign(impulses_ns), axis=0)) >= 3


def test_hits_are_attributed_to_the_half_of_the_flight_and_the_stairs_reached():
    x_m = np.linspace(0, 5.6, 561)
    toe_hits, conrod_hits = np.zeros((2, len(x_m), 2), bool)
    toe_hits[[100, 101, 200, 300], 0] = True
    conrod_hits[550, :] = True
    record = courses.measure_stair_hits(
        {"position": np.column_stack([x_m, x_m]), "toe_hit": toe_hits, "conrod_hit": conrod_hits}
    )
    # The risers down are at 5.2, 5.5 and 5.8 m, and a foot reaches 0.3 m ahead.
    assert record == {"stairs_up": 10, "stairs_down": 3, "hits_up": 3, "hits_down": 2}
    record |= {"passed": False, "success": True, "toe_hits": 3, "conrod_hits": 2}
    result = summarise_flight([record])
    assert (result["hits_per_stair_up"], result["hits_per_stair_down"]) == (0.3, 2 / 3)
    assert summarise_flight([record | {"stairs_down": 0}])["hits_per_stair_down"] is None


def test_drift_is_the_median_distance_from_the_start():
    record = {"success": True, "toe_hits": 0, "conrod_hits": 0, "footfalls": 30, "seconds": 20}
    result = summarise_standing([record | {"displacement_m": m**2} for m in range(1, 10)])
    # The sign test's 95 % interval for nine values runs from the second to the eighth.
    assert (result["drift_m"], result["drift_m_interval"]) == (25, [4, 64])
    assert result["footfalls_per_s"] == 1.5


def evaluate_course(tmp_path, text, policy):
    path = tmp_path / "course.toml"
    path.write_text(text)
    records = jobs.run_cell(policy, str(path), 4, 0, "fast")
    return summarise_episodes(str(path), records), records


def test_course_is_crossed_along_its_route_and_ends_at_the_last_waypoint(tmp_path):
    text = "[route]\nwaypoints_m = [[0, -1], [1, -1]]"
    result, records = evaluate_course(tmp_path, text, read_policy("blind"))
    assert (result["crossed"], result["success"], result["progress"]) == (1, 1, 1)
    for record in records:
        np.testing.assert_allclose(record["path_m"][-1], (1, -1), atol=0.2)


def test_wall_is_not_crossed(tmp_path):
    text = "[[box]]\ncentre_m = [1, 0]\nsize_m = [0.1, 9]\nheight_m = 2"
    result, _ = evaluate_course(tmp_path, text, read_policy("blind"))
    assert result["crossed"] == 0
    assert result["progress"] < 0.5


def test_policy_that_cannot_walk_crosses_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(jobs, "make_controller", lambda *_: lambda env, step: np.zeros(10))
    result, _ = evaluate_course(tmp_path, "[route]\nwaypoints_m = [[1, 0]]", read_policy("blind"))
    assert result["crossed"] == 0


@pytest.mark.slow
def test_example_course_is_crossed_by_the_student_and_not_by_the_blind_policy():
    course = str(Path(__file__).parents[2] / "examples" / "lab_course.toml")
    student, blind = (
        summarise_episodes(course, jobs.run_cell(read_policy(name), course, 4, 0, "fast"))
        for name in ("student", "blind")
    )
    assert student["crossed"] >= 0.75
    assert blind["crossed"] == 0
