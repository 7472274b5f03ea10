"""The motor loop against Agility's published and measured values."""

import numpy as np
import pytest

from omniloco_ray.sim.kernels.mujoco_coupling import drive_joints, make_drive_dtype
from tests.support.environments import make_env, set_robot_state

STANDING = np.array([0, 0, 0.5, -1.2, -1.6] * 2)
KP = np.array([80, 80, 110, 110, 50] * 2)


def compute_torques(angles=STANDING, speeds=0.0, error=0.0, steps=2, **robot_fields):
    """Return the (steps, 10) torques on joints that are held at `angles` and `speeds`."""
    batch = make_env().batch
    robots, drives = batch.envs["robot"], np.zeros(1, make_drive_dtype(10))
    robots["torque_delay_s"] = 0
    robots["efficiency"], robots["target"], robots["previous_target"] = 1, angles + error, angles
    for name, value in robot_fields.items():
        robots[name] = value
    qpos, qvel, applied = np.zeros((3, 1, 20))
    motors, addresses = batch.model.motor_joints + 6, np.array([np.arange(6, 20)] * 2)
    qpos[0, motors], qvel[0, motors], drives["angle"] = angles, speeds, angles
    history = []
    for step in range(steps):
        state = qpos, qvel, applied
        batch.launch(drive_joints, drives, step, addresses, state)
        history.append(applied[0, motors])
    return np.array(history)


def test_the_pd_law_uses_the_previous_steps_readings():
    first, second = compute_torques(speeds=0.5, error=0.1)
    np.testing.assert_allclose(first, 0.1 * KP)
    np.testing.assert_allclose(second, 0.1 * KP - 0.5 * np.array([8, 8, 10, 10, 5] * 2))


@pytest.mark.parametrize("sign", [1, -1], ids=["driving", "braking"])
@pytest.mark.parametrize(("speed", "fraction"), [(0, 1), (0.5, 1), (0.75, 0.5), (1, 0), (1.3, 0)])
def test_torque_is_full_to_half_the_no_load_speed_and_then_falls_to_zero(speed, fraction, sign):
    no_load = np.array([2900 / 25, 2900 / 25, 1300 / 16, 1300 / 16, 5500 / 50] * 2) * np.pi / 30
    peak = np.array([4.5 * 25, 4.5 * 25, 12.2 * 16, 12.2 * 16, 0.9 * 50] * 2)
    torques = compute_torques(speeds=speed * no_load, error=sign * 20)[-1]
    np.testing.assert_allclose(torques, sign * fraction * peak, atol=0.03)


@pytest.mark.parametrize(
    ("delay_s", "latency_s", "steps"), [(0.003, 0, 6), (0.0005, 0, 1), (0.003, 0.01, 26)]
)
def test_torque_is_delayed_by_the_torque_delay_and_the_latency(delay_s, latency_s, steps):
    history = compute_torques(
        error=0.1, steps=30, torque_delay_s=delay_s, latency_s=latency_s, efficiency=0.9
    )
    np.testing.assert_allclose(history[:steps], 0, atol=1e-9)
    np.testing.assert_allclose(history[steps:], np.tile(0.9 * 0.1 * KP, (30 - steps, 1)))


@pytest.mark.parametrize(
    ("motor", "limit_deg", "outward", "spring", "damper"),
    [
        (0, -6.4056, -1, 1000, 12),
        (0, 11.4056, 1, 1000, 12),
        (5, -11.4056, -1, 1000, 12),
        (5, 6.4056, 1, 1000, 12),
        (1, 13.4056, 1, 800, 12),
        (6, -13.4056, -1, 800, 12),
        (2, 71.4056, 1, 1200, 36),
        (7, -41.4056, -1, 1200, 36),
        (3, -147.4056, -1, 1200, 36),
        (8, -50.5944, 1, 1200, 36),
        (4, -131.4056, -1, 100, 7),
        (9, -43.5944, 1, 100, 7),
    ],
)
def test_the_safety_layer_adds_a_restoring_torque_and_reduces_authority(
    motor, limit_deg, outward, spring, damper
):
    angles, speeds = STANDING.copy(), np.zeros(10)
    angles[motor], speeds[motor] = np.radians(limit_deg) + outward * 0.03, 0.5
    # 0.03 rad is a fifth of the way to no authority.
    expected = 0.8 * (0.1 * KP - np.array([8, 8, 10, 10, 5] * 2) * speeds)
    expected[motor] += -outward * spring * 0.03 * 1.2 - damper * 0.2 * 0.5
    np.testing.assert_allclose(compute_torques(angles, speeds, 0.1)[-1], expected, atol=0.01)


def test_the_coupled_limit_acts_on_hip_and_knee_and_authorities_multiply():
    angles = STANDING.copy()
    angles[2:4], angles[9] = (-0.5, np.radians(-135) + 0.5 - 0.03), -0.760865 + 0.075
    expected = 0.8 * 0.5 * 0.1 * KP
    expected[2:4] += 1200 * 0.03 * 1.2
    expected[9] -= 100 * 0.075 * 1.5
    np.testing.assert_allclose(compute_torques(angles, error=0.1)[-1], expected, atol=0.01)


def test_one_joint_far_out_of_range_zeroes_the_pd_torque_of_all_motors():
    angles = STANDING.copy()
    angles[4] = -0.760865 + 0.16
    assert not np.delete(compute_torques(angles, error=0.3)[-1], 4).any()


@pytest.mark.parametrize("simulator", ["fast", "reference"])
def test_a_joint_commanded_past_its_range_settles_where_the_torques_balance(simulator):
    env = make_env(simulator=simulator, grace_steps=99)
    set_robot_state(env, position=(0, 0, 50))
    for _ in range(50):
        env.step(np.array([[0, 0.5, 0, 0, 0, 0, -0.5, 0, 0, 0]]))
    depth = np.linspace(0, 0.15, 1501)
    net = (1 - depth / 0.15) ** 2 * 80 * (0.5 - 0.233972 - depth) - 800 * depth * (1 + depth / 0.15)
    assert env.robot_states["angles"][0, 1] == pytest.approx(
        0.233972 + depth[np.argmin(abs(net))], abs=0.002
    )
    assert env.robot_states["safety_cut"][0] > 0
