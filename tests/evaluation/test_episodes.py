"""Each metric on a robot whose score is known in advance."""

import numpy as np
import pytest

from omniloco_ray.evaluation import protocol
from omniloco_ray.evaluation.episodes import make_controller, run_episodes
from omniloco_ray.evaluation.terrain_summary import summarise_terrain
from omniloco_ray.policy.files import load_policy
from omniloco_ray.sim.reduced_model import get_reduced_model
from omniloco_ray.sim.vec_env import LocomotionVecEnv
from omniloco_robot.common.camera_model import CameraSettings
from tests.evaluation.controllers import make_kinematic_controller
from tests.support.environments import SIMULATORS, make_box_terrain, make_env, set_robot_state

FORWARD_COMMAND = (0.5, 0, 0, 0.9)


def make_flat_env(num_envs, simulator="fast"):
    settings = protocol.build_env_settings(CameraSettings())
    seed = protocol.derive_seed(0, "flat")
    return LocomotionVecEnv(settings, num_envs, seed, simulator, protocol.make_scenarios("flat"))


def test_stationary_robot_succeeds_with_no_progress():
    result = summarise_terrain(run_episodes(make_flat_env(8), make_kinematic_controller(0)))
    assert result["success"] == 1
    assert result["collision_episodes"] == 0
    assert result["progress"] == pytest.approx(0, abs=0.005)


@pytest.mark.parametrize("simulator", SIMULATORS)
def test_unpowered_robot_has_no_success_and_uses_no_energy(simulator):
    def disable_motors(env, step):
        env.batch.envs["robot"]["efficiency"] = 0
        return np.zeros(env.actions.shape)

    result = summarise_terrain(run_episodes(make_flat_env(4, simulator), disable_motors))
    assert (result["success"], result["energy_kj"]) == (0, 0)
    assert sum(result["falls_by_cause"].values()) == 4
    assert result["falls_by_obstacle_height"]["no edge"] == 4
    # Not every collapse has a hit, but each hit precedes a fall.
    assert result["collision_terminations"] == result["collision_episodes"]
    assert result["progress"] < 0.05


def test_progress_counts_only_the_commanded_direction_and_includes_time_after_a_fall():
    env = make_env(commands=[FORWARD_COMMAND, (0, 0.5, 0, 0.9), FORWARD_COMMAND], steps=500)
    move_robots = make_kinematic_controller(0.25)

    def tilt_last_robot_at_half_time(env, step):
        actions = move_robots(env, step)
        if step == 249:
            upright = (1, 0, 0, 0)
            set_robot_state(env, orientation=[upright, upright, (np.cos(0.3), np.sin(0.3), 0, 0)])
        return actions

    records = run_episodes(env, tilt_last_robot_at_half_time)
    covered_m = [record["covered_m"] for record in records]
    np.testing.assert_allclose(covered_m, [2.5, 0, 1.25], atol=0.01)
    result = summarise_terrain(records)
    assert result["progress"] == pytest.approx(3.75 / 15, abs=0.002)
    zeros = {"forward": 0, "sideways": 0, "backward": 0, "in place": 0}
    assert result["falls_by_travel"] == zeros | {"forward": 1}
    assert result["seconds_by_travel"] == zeros | {"forward": 15, "sideways": 10}
    assert result["falls_by_cause"]["tilt"] == 1
    assert result["collision_terminations"] == 0
    assert records[0]["speed_error_m_s"] == pytest.approx(0.25, abs=0.01)
    assert records[0]["height_error_m"] == pytest.approx(1.1, abs=0.01)
    assert records[0]["yaw_rate_error_rad_s"] == pytest.approx(0, abs=0.01)


@pytest.mark.parametrize("simulator", SIMULATORS)
@pytest.mark.parametrize(
    ("yaw_rad", "edge_m", "toe_hits", "conrod_hits"), [(0, 0.2, 1, 0), (np.pi, 0.42, 0, 1)]
)
def test_scripted_collision_counts_once(simulator, yaw_rad, edge_m, toe_hits, conrod_hits):
    # Moving forward, a toe hits a low wall. Moving backward, the heel spring hits a high one.
    wall = make_box_terrain((edge_m, 1, 0.05, 1, 0.6 if yaw_rad else 0.2))
    env = make_env(wall, [FORWARD_COMMAND], simulator, yaw_rad, steps=30)

    def move_into_wall(env, step):
        x_m, speed_m_s = (0.01 * step, 0.5) if step < 14 else (-1, 0)
        set_robot_state(
            env,
            position=(x_m, 0, 1.06),
            velocity=(speed_m_s, 0, 0),
            gyro=0,
            orientation=(np.cos(yaw_rad / 2), 0, 0, np.sin(yaw_rad / 2)),
        )
        return np.zeros(env.actions.shape)

    [record] = run_episodes(env, move_into_wall)
    assert (record["toe_hits"], record["conrod_hits"]) == (toe_hits, conrod_hits)
    assert record["collided"]
    assert not record["fell_after_collision"]


@pytest.mark.parametrize(("hit_step", "is_attributed"), [(49, False), (50, True)])
def test_fall_is_attributed_to_a_collision_only_within_100_steps(hit_step, is_attributed):
    env = make_env(make_box_terrain((0.4, 1, -1, 1, 0.35)), steps=500)
    step_physics = env.physics.step

    def step_and_inject_hits():
        step_physics()
        env.batch.envs["robot"]["toe_hit"] = env.episode_steps[0] == hit_step
        env.batch.envs["robot"]["body_hit"] = env.episode_steps[0] == 149

    env.physics.step = step_and_inject_hits
    result = summarise_terrain(run_episodes(env, make_kinematic_controller(0)))
    assert result["collision_terminations"] == is_attributed
    assert result["falls_by_obstacle_height"]["0.3-0.4 m"] == 1
    assert result["falls_by_cause"]["body_hit"] == 1


def test_energy_and_peak_torque_match_mujoco_forces():
    env = make_env(commands=[FORWARD_COMMAND], simulator="reference", steps=60)
    _, velocities, forces = env.physics.state
    knee_dofs = [env.physics.model.joint(f"{side}-knee").dofadr[0] for side in ("left", "right")]
    step_simulations = env.physics.simulations.step
    powers_w = []
    knee_torques_nm = []

    def measure_and_step(env_ids):
        powers_w.append(np.abs(forces * velocities).sum())
        knee_torques_nm.append(np.abs(forces[0, knee_dofs]).max())
        step_simulations(env_ids)

    env.physics.simulations.step = measure_and_step
    [record] = run_episodes(env, make_controller(load_policy("blind"), 1))
    assert record["energy_kj"] == pytest.approx(sum(powers_w) / 2000 / 1000)
    assert record["energy_kj"] > 0.05
    assert record["peak_knee_nm"] == pytest.approx(max(knee_torques_nm))


def test_safety_share_is_the_fraction_of_steps_outside_the_joint_limits():
    env = make_env(steps=100)
    model = get_reduced_model(env.robot)
    offsets_rad = 0.3 * (np.array(model.joint_names) == "left-hip-yaw")
    hold_robot = make_kinematic_controller(0)

    def exceed_limit_at_first(env, step):
        set_robot_state(env, angles=model.standing_rad + (step < 25) * offsets_rad, speeds=0)
        return hold_robot(env, step)

    assert run_episodes(env, exceed_limit_at_first)[0]["safety_share"] == 0.25
