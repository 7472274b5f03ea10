"""Each built-in reward term against a numpy formula, and in simulated situations."""

import numpy as np
import pytest

from omniloco_ray.sim.kernels import kernel
from omniloco_ray.sim.kernels.rewards import REWARD_TERMS, evaluate_reward_term
from omniloco_ray.sim.terminations import TerminationReason
from omniloco_robot.common.joints import FREE_HIGH_RAD, FREE_LOW_RAD, PEAK_TORQUE_NM
from tests.support.environments import (
    STILL,
    make_box_terrain,
    make_env,
    make_flat_env,
    set_robot_state,
)

NUM_ENVS = 1000
ZERO_ACTION = np.zeros((1, 10))
# The joints of each leg are four motors, the shin, the tarsus and the foot's motor.
MOTOR_JOINTS = [0, 1, 2, 3, 6, 7, 8, 9, 10, 13]
# These cover both sides of every threshold in the terms.
FIELD_RANGES = {
    "gait": {
        "command": (-0.7, 0.7),
        "velocity": (-0.7, 0.7),
        "acceleration": (-20, 20),
        "yaw_rate": (-1, 1),
        "heading_error": (-1, 1),
        "tilt": (-0.3, 0.3),
        "height": (-0.7, 0.7),
        "headroom": (0.3, 0.7),
        "foot_clearance": (-0.02, 0.15),
        "foot_blocked": (0, 0.3),
        "foot_angles": (-0.3, 0.3),
        "air_time": (0, 1),
        "landed_after": (0, 0.6),
        "since_single_stance": (0, 0.3),
        "edge_ahead_m": (0, 0.6),
        "foot_position": (-0.3, 0.3),
        "standing": (0, 1.3),
    },
    "robot": {
        "angles": (-3, 2),
        "speeds": (-1, 1),
        "torque": (-200, 200),
        "work_j": (0, 20),
        "foot_contact": (0, 2),
        "toe_hit": (0, 2),
        "conrod_hit": (0, 2),
    },
    "progress": {"action": (-1, 1), "previous_action": (-1, 1)},
    "episode": {"termination_reason": (0, len(TerminationReason))},
}


@kernel
def write_terms(env, terrain, settings, index, values):
    for column in range(values.shape[1]):
        values[index, column] = evaluate_reward_term(column, env)


def evaluate_terms(env):
    """Return each built-in term's (num_envs,) values in the current state."""
    values = np.empty((env.num_envs, len(REWARD_TERMS)))
    env.batch.launch(write_terms, values)
    return dict(zip(REWARD_TERMS, values.T, strict=True))


def compute_expected_terms(records):
    gait, robot, progress = records["gait"], records["robot"], records["progress"]
    command = gait["command"][:, :2]
    error = gait["velocity"][:, :2] - command
    error_m_s, speed_m_s = np.linalg.norm([error, command], axis=2)
    deficit = -(error * command).sum(axis=1) / np.maximum(speed_m_s, 0.3) ** 2
    bearing_deg = np.abs(np.angle(command @ (1, 1j), deg=True))
    is_climbable = gait["edge_ahead_m"] <= np.interp(bearing_deg, (0, 90, 180), (0.52, 0.39, 0.25))
    yaw_error = gait["yaw_rate"] - gait["command"][:, 2]
    height_error = np.abs(gait["height"] - gait["command"][:, 3])
    tilt = np.linalg.norm(gait["tilt"], axis=1)
    swing_s, landed_s = gait["air_time"].max(axis=1), gait["landed_after"]
    in_contact = robot["foot_contact"].any(axis=1)
    action_change = progress["action"] - progress["previous_action"]
    angles = robot["angles"][:, MOTOR_JOINTS]
    non_falls = [TerminationReason.RUNNING, TerminationReason.TIME_LIMIT]
    left_foot, right_foot = gait["foot_position"].transpose(1, 0, 2)
    stance_error_m = np.linalg.norm((left_foot + right_foot * (-1, 1, 0))[:, :2], 1, axis=1)
    standing_terms = {
        "stillness": np.exp(-2 * np.abs(robot["speeds"][:, MOTOR_JOINTS]).mean(axis=1)),
        "stance": np.exp(-5 * stance_error_m),
        **dict.fromkeys(["single_stance", "saw_contact"], 1),
        **dict.fromkeys(["swing", "air_time", "clearance", "saw_air_time"], 0),
    }
    terms = {
        "stillness": 0,
        "stance": 0,
        "velocity": np.exp(-np.outer(error_m_s**2, (4, 20))).mean(axis=1),
        "progress": np.interp(deficit, (0, 1.5), (1, -0.5)),
        "dawdling": np.interp(gait["edge_ahead_m"], (0.15, 0.3), (1, 0)) * deficit.clip(0, 1),
        "balking": is_climbable * np.interp(deficit, (0.4, 1), (0, 1)),
        "yaw_rate": np.exp(-np.outer(yaw_error**2, (2, 20))).mean(axis=1),
        "heading": np.interp(gait["heading_error"], (-0.6, 0, 0.6), (-1, 1, -1)),
        "tilt": np.exp(-50 * tilt**2),
        "height": np.exp(-(height_error**2) / 0.0064) - 2.5 * height_error,
        "single_stance": in_contact & (swing_s < 0.8) & (gait["since_single_stance"] < 0.09),
        "swing": in_contact * np.interp(swing_s, (0, 0.25, 0.41), (0, 1, 1), right=0),
        "air_time": np.sum((landed_s - 0.3).clip(max=0.08), axis=1, where=landed_s > 0),
        "clearance": np.interp(np.ptp(gait["foot_clearance"], axis=1), (0, 0.08), (0, 1)),
        "foot_blocked": gait["foot_blocked"].sum(axis=1),
        "foot_angles": np.exp(-10 * gait["foot_angles"] ** 2).prod(axis=(1, 2)),
        "toe_hit": robot["toe_hit"].any(axis=1),
        "conrod_hit": robot["conrod_hit"].any(axis=1),
        "action_rate": np.linalg.norm(action_change, axis=1) ** 2,
        "power": 50 * robot["work_j"],
        "joint_range": np.clip([FREE_LOW_RAD - angles, angles - FREE_HIGH_RAD], 0, None).sum(
            (0, 2)
        ),
        "danger": np.interp(error_m_s, (0.4, 1), (0, 1))
        + np.interp(np.abs(gait["tilt"]).max(axis=1), (0.1, 0.26), (0, 1))
        + np.interp(gait["headroom"], (0.4, 0.55), (1, 0)),
        "fall": ~np.isin(records["episode"]["termination_reason"], non_falls),
        "saw_velocity": np.exp(-5 * error**2).sum(axis=1),
        "saw_tilt": np.exp(15 * (np.cos(tilt) - 1)),
        "saw_contact": gait["since_single_stance"] < 0.21,
        "saw_height": np.exp(-20 * height_error),
        "saw_air_time": np.sum(landed_s - 0.4, axis=1, where=landed_s > 0),
        "saw_acceleration": np.exp(-np.linalg.norm(gait["acceleration"], 1, axis=1) / 100),
        "saw_action_change": np.exp(-np.linalg.norm(action_change, 1, axis=1) / 50),
        "saw_torque": np.exp(-np.abs(robot["torque"] / PEAK_TORQUE_NM).mean(axis=1) / 50),
    }
    return terms | {
        name: np.where(gait["standing"], values, terms[name])
        for name, values in standing_terms.items()
    }


@pytest.fixture(scope="module")
def random_env():
    env, rng = make_flat_env(NUM_ENVS), np.random.default_rng(0)
    for section, ranges in FIELD_RANGES.items():
        for name, value_range in ranges.items():
            field = env.batch.envs[section][name]
            field[:] = rng.uniform(*value_range, field.shape)
    env.batch.envs["gait"]["landed_after"] *= rng.integers(2, size=(NUM_ENVS, 2))
    env.batch.envs["gait"]["command"][:20, :3] = 0
    return env


def test_every_term_has_a_formula(random_env):
    assert compute_expected_terms(random_env.batch.envs).keys() == REWARD_TERMS.keys()


@pytest.mark.parametrize("name", REWARD_TERMS)
def test_a_term_matches_its_formula_on_random_states(random_env, name):
    expected = compute_expected_terms(random_env.batch.envs)[name].astype(float)
    assert expected.std() > 0.001
    np.testing.assert_allclose(evaluate_terms(random_env)[name], expected, rtol=1e-6, atol=1e-7)


def test_a_step_weights_its_terms_and_the_curriculum_scales_only_penalties():
    weights = {"power": -0.001, "tilt": 0.7, "swing": 0, "action_rate": -0.2, "velocity": 3}
    env = make_flat_env(5, reward=weights)
    env.set_curriculum(randomisation_scale=1, penalty_scale=0.25)
    rewards = env.step(np.random.default_rng(0).normal(0, 0.2, (5, 10)))
    terms = compute_expected_terms(env.batch.envs)
    assert env.reward_names == ["power", "tilt", "action_rate", "velocity"]
    expected = np.transpose([terms[n] for n in env.reward_names]) * (-0.00025, 0.7, -0.05, 3)
    np.testing.assert_allclose(env.term_rewards, expected, rtol=1e-5)
    np.testing.assert_allclose(rewards, expected.sum(axis=1), atol=1e-5)


def test_reward_terms_have_their_known_values_for_a_robot_in_free_fall():
    env = make_flat_env(1, randomisation={"strength": 0}, reward=dict.fromkeys(REWARD_TERMS, 2))
    env.set_command((0.5, 0, 0, 2))
    set_robot_state(env, position=(0, 0, 2), orientation=(1, 0, 0, 0), velocity=(0.25, 0, 0))
    total = env.step(np.full((1, 10), 0.001))
    terms = dict(zip(env.reward_names, env.term_rewards[0] / 2, strict=True))
    # The legs move within the step, so the pelvis does not keep its speed exactly.
    speed_m_s = env.robot_states["velocity"][0, 0]
    assert speed_m_s == pytest.approx(0.25, abs=0.015)
    squared_error = (0.5 - speed_m_s) ** 2
    expected = {
        "velocity": (np.exp(-4 * squared_error) + np.exp(-20 * squared_error)) / 2,
        "progress": speed_m_s / 0.5,
        "saw_velocity": 1 + np.exp(-5 * squared_error),
        **dict.fromkeys(["yaw_rate", "heading", "tilt", "height", "foot_angles", "saw_tilt"], 1),
        **dict.fromkeys(
            ["single_stance", "air_time", "toe_hit", "conrod_hit", "joint_range", "fall"], 0
        ),
    }
    assert {name: terms[name] for name in expected} == pytest.approx(expected, abs=0.01)
    assert terms["action_rate"] == pytest.approx(1e-5)
    assert total[0] == pytest.approx(2 * sum(terms.values()))


def test_a_swinging_foot_is_blocked_only_by_the_edge_in_the_commanded_direction():
    env = make_env(
        make_box_terrain((0.15, 1, -1, 1, 0.3)), [(0.5, 0, 0, 0.9), (-0.5, 0, 0, 0.9), STILL]
    )
    set_robot_state(env, position=(0, 0, 1.11))
    env.step(np.zeros((3, 10)))
    np.testing.assert_allclose(env.gaits["foot_blocked"], [(0.2, 0.2), (0, 0), (0, 0)], atol=0.01)


def evaluate_before_edge(name, command, edge_m, speed_m_s=0):
    """Return a term for a robot that is commanded towards an edge 0.7 m away."""
    yaw = -np.arctan2(command[1], command[0])
    env = make_env(make_box_terrain([0.7, 5, -5, 5, edge_m]), [(*command, 0, 0.9)], yaw=yaw)
    env.batch.envs["gait"]["velocity"][:, 0] = speed_m_s
    return evaluate_terms(env)[name][0]


@pytest.mark.parametrize(
    ("command", "edge_m", "expected"),
    [
        ((0.5, 0), 0.5, 1),
        ((0.5, 0), 0.6, 0),
        ((0, 0.4), 0.35, 1),
        ((0, -0.4), 0.45, 0),
        ((-0.4, 0), 0.2, 1),
        ((-0.4, 0), 0.3, 0),
        ((0, 0), 0.1, 0),
    ],
)
def test_the_balking_term_applies_only_before_a_climbable_edge(command, edge_m, expected):
    assert evaluate_before_edge("balking", command, edge_m) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("edge_m", "speed_m_s", "expected"),
    [(0.1, 0, 1), (0.1, 0.4, 0.2), (0.1, 0.6, 0), (0.1, -0.5, 1), (0.2, 0, 2 / 3), (0.35, 0, 0)],
)
def test_the_dawdling_term_applies_only_on_easy_terrain(edge_m, speed_m_s, expected):
    actual = evaluate_before_edge("dawdling", (0.5, 0), edge_m, speed_m_s)
    assert actual == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(("zero_command", "expected"), [("stand", [1, 0, 0]), ("step", [0, 0, 0])])
def test_only_a_zero_command_that_means_standing_earns_the_standing_terms(zero_command, expected):
    env = make_flat_env(
        3,
        commands={"zero_command": zero_command},
        randomisation={"strength": 0},
        reward={"stillness": 1, "stance": 1},
    )
    env.set_command([STILL, (0, 0.1, 0, 0.9), (0, 0, 0.1, 0.9)])
    set_robot_state(env, position=(0, 0, 2))
    env.step(np.zeros((3, 10)))
    assert env.gaits["standing"].tolist() == expected
    np.testing.assert_allclose(env.term_rewards.T, [expected] * 2, rtol=0.2)
