"""Both simulators against published behaviour and simple mechanics."""

import numpy as np
import pytest
import torch

from omniloco_ray.robots import CASSIE
from omniloco_ray.sim.terminations import TerminationReason
from omniloco_robot.common.schema import UserError
from tests.support.environments import (
    FOOT_CAPSULES,
    SIMULATORS,
    STILL,
    make_box_terrain,
    make_env,
    make_flat_env,
    set_robot_state,
)

each_simulator = pytest.mark.parametrize("simulator", SIMULATORS)
ZERO_ACTION = np.zeros((1, 10))


@each_simulator
def test_the_laboratorys_policy_walks_at_its_published_speeds(lab_files, simulator):
    arrays = np.load(lab_files / "lab-policy.npz")
    network = torch.nn.ModuleDict(
        {"lstm": torch.nn.LSTM(38, 64, 2), "means": torch.nn.Linear(64, 10)}
    )
    network.load_state_dict({name: torch.tensor(arrays[name]) for name in arrays})
    commands = [(0.5, 0, 0, 0.85), (1, 0, 0, 0.85), (-0.5, 0, 0, 0.85), (0, 0.3, 0, 0.85)]
    env, hidden_state = make_env(commands=commands, simulator=simulator, steps=600), None
    for step in range(500):
        if step == 100:
            start = env.robot_states["position"].copy()
        observation = env.get_observations()[:, :38]
        # This policy steers by its heading, which the observation omits.
        observation[:, :4] = env.robot_states["orientation"]
        with torch.no_grad():
            features, hidden_state = network["lstm"](
                torch.from_numpy(observation)[None], hidden_state
            )
            env.step(network["means"](features)[0].numpy())
    speeds = (env.robot_states["position"] - start)[range(4), [0, 0, 0, 1]] / 8
    assert env.running.all()
    np.testing.assert_allclose(speeds, [0.5, 0.986, -0.424, 0.233], atol=0.05)


def record_riser_impact(simulator, thickness_m, top_m, yaw_rad):
    """Return the (steps, capsules, 2, 3) ends of a robot that flies at a riser at x = 0.45 m."""
    wall = make_box_terrain((0.45, 0.45 + thickness_m, -2, 2, top_m))
    env = make_env(wall, simulator=simulator, yaw=yaw_rad)
    set_robot_state(env, position=(0, 0, 1.1), velocity=(3, 0, 0.5))
    history = []
    for _ in range(10):
        env.step(ZERO_ACTION)
        history.append(env.robot_states["capsules"][0].copy())
    return np.array(history)


@each_simulator
@pytest.mark.parametrize("thickness_m", [0.01, 0.3])
# Going backward, the heel reaches only a riser whose edge is low on the plantar rod.
@pytest.mark.parametrize(("yaw_rad", "top_m"), [(0, 0.3), (np.pi / 2, 0.3), (np.pi, 0.15)])
def test_a_foot_at_three_metres_a_second_passes_through_no_riser(
    simulator, thickness_m, yaw_rad, top_m
):
    ends = record_riser_impact(simulator, thickness_m, top_m, yaw_rad)[:, FOOT_CAPSULES]
    assert 0.4 < ends[ends[..., 2] < top_m, 0].max() < 0.45


@each_simulator
@pytest.mark.parametrize("thickness_m", [0.01, 0.3])
def test_going_backward_the_plantar_rod_stops_at_a_tall_risers_edge(simulator, thickness_m):
    history = record_riser_impact(simulator, thickness_m, 0.3, np.pi)
    index = [capsule.link for capsule in CASSIE.capsules].index("left-plantar-rod")
    points = np.linspace(history[:, index, 0], history[:, index, 1], 201)
    nearest = points.clip((0.45, -2, 0), (0.45 + thickness_m, 2, 0.3))
    distance_m = np.linalg.norm(points - nearest, axis=-1).min()
    # The rod's surface touches the edge. MuJoCo's soft contact yields, but not up to the axis.
    assert 0.001 < distance_m < CASSIE.capsules[index].radius_m + 0.001
    ends = history[:, FOOT_CAPSULES]
    assert ends[ends[..., 2] < 0.3, 0].max() == pytest.approx(0.305, abs=0.015)


@each_simulator
@pytest.mark.parametrize("top", [0, 0.37])
def test_feet_rest_on_the_surface_that_the_map_shows(simulator, top):
    # The heels overhang the box, so its edge has to carry them.
    env = make_env(make_box_terrain((-0.05, 1, -1, 1, top)), simulator=simulator)
    for _ in range(10):
        env.step(ZERO_ACTION)
    feet = env.robot_states["capsules"][0, FOOT_CAPSULES]
    # The robot rocks back, onto the heel or else onto the edge.
    soles = [np.interp(-0.05 if top else -1, foot[::-1, 0], foot[::-1, 2]) - 0.02 for foot in feet]
    map_height = env.get_height_maps()[0, 32, 20] + env.robot_states["position"][0, 2]
    assert env.robot_states["foot_contact"].all()
    assert not env.robot_states["conrod_hit"].any()
    np.testing.assert_allclose([*soles, map_height], top, atol=0.003)


@each_simulator
def test_a_push_changes_momentum_by_its_impulse(simulator):
    env = make_env(commands=[STILL] * 2, simulator=simulator)
    set_robot_state(env, position=(0, 0, 5), push=[(0, 0, 0), (0, 0, 33.312 * 9.81)])
    for _ in range(25):
        env.step(np.zeros((2, 10)))
    np.testing.assert_allclose(env.robot_states["velocity"][:, 2], [-9.81 * 0.5, 0], atol=0.03)


def test_apply_push_acts_on_the_mask_for_its_duration():
    env, forces_n = make_env(commands=[STILL] * 2), []
    env.apply_push((30, -40, 0), 0.06, np.array([False, True]))
    for _ in range(5):
        env.step(np.zeros((2, 10)))
        forces_n.append(env.robot_states["push"].tolist())
    assert forces_n == [[[0, 0, 0], [30, -40, 0]]] * 3 + [[[0, 0, 0]] * 2] * 2


@pytest.mark.parametrize(("force_n", "duration_s"), [(np.nan, 1), (9, 0), (9, np.nan), (9, np.inf)])
def test_an_invalid_push_is_rejected(force_n, duration_s):
    with pytest.raises(UserError, match="force_n must be finite and duration_s positive"):
        make_env().apply_push((force_n, 0, 0), duration_s)


@each_simulator
def test_a_push_that_equals_the_weight_of_robot_and_payload_holds_them_up(simulator):
    randomisation = {"mass_scale": (1, 1), "payload_kg": (8, 8), "encoder_offset_rad": 0}
    env = make_flat_env(1, simulator=simulator, randomisation=randomisation)
    set_robot_state(env, position=(0, 0, 5))
    env.apply_push((0, 0, (33.312 + 8) * 9.81), 0.1)
    speeds_m_s = []
    for _ in range(10):
        env.step(ZERO_ACTION)
        speeds_m_s.append(env.robot_states["velocity"][0, 2])
    np.testing.assert_allclose([speeds_m_s[4], speeds_m_s[9]], [0, -0.981], atol=0.04)


def test_a_payload_has_the_configured_mass_and_offset_on_top_of_the_pelvis():
    exact = {"mass_scale": (1, 1), "centre_shift_m": 0}
    env = make_flat_env(300, randomisation=exact | {"payload_kg": (2, 6), "payload_shift_m": 0.1})
    pelvis, masses_kg = CASSIE.links[0], env.robot_states["mass"][:, :1]
    payloads_kg = masses_kg - pelvis.mass_kg
    moments = masses_kg * env.robot_states["centre"][:, 0] - np.dot(pelvis.mass_kg, pelvis.centre_m)
    offsets_m = moments / payloads_kg
    np.testing.assert_allclose([payloads_kg.min(), payloads_kg.max()], [2, 6], atol=0.1)
    np.testing.assert_allclose(offsets_m.min(axis=0), [-0.1, -0.1, 0.2], atol=0.005)
    np.testing.assert_allclose(offsets_m.max(axis=0), [0.1, 0.1, 0.2], atol=0.005)


@each_simulator
def test_legs_do_not_pass_through_each_other(simulator):
    env = make_env(simulator=simulator)
    set_robot_state(env, position=(0, 0, 9))
    for _ in range(30):
        env.step(np.array([[-0.6, 0.3, 0, 0, 0, 0.6, -0.3, 0, 0, 0]]))
    left, right = env.robot_states["capsules"][0, FOOT_CAPSULES, :, 1]
    assert 0.035 < (left - right).min() < 0.09


def test_feet_slide_as_far_in_the_fast_simulator_as_in_mujoco():
    frictions, distances_m = np.array([0.02, 0.3, 1]), []
    for simulator in SIMULATORS:
        env = make_env(commands=[STILL] * 3, simulator=simulator)
        if simulator == "reference":
            env.physics.simulations.expand("pair_friction")[..., :2] = frictions[:, None, None]
        set_robot_state(env, friction=frictions, velocity=(1.5, 0, -1))
        for _ in range(6):
            env.step(np.zeros((3, 10)))
        distances_m.append(env.robot_states["capsules"][:, FOOT_CAPSULES][..., 0].mean(axis=(1, 2)))
    np.testing.assert_allclose(*distances_m, atol=0.02)
    assert distances_m[0][0] > distances_m[0][2] + 0.1


def test_a_robots_motion_is_independent_of_the_other_simd_lanes():
    rng = np.random.default_rng(0)
    terrain = make_box_terrain((0.1, 1, -1, 1, 0.1))
    single, batched = make_env(terrain), make_env(terrain, commands=[STILL] * 21)
    for actions in rng.normal(0, 0.4, (28, 21, 10)):
        single.step(actions[18:19])
        batched.step(actions)
    assert single.robot_states[0].tobytes() == batched.robot_states[18].tobytes()


@each_simulator
@pytest.mark.parametrize("fault", ["state", "action"])
def test_divergence_ends_only_that_episode_and_leaves_no_nan(
    simulator, fault, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    env, actions = make_env(commands=[STILL] * 3, simulator=simulator), np.zeros((3, 10))
    if fault == "state":
        set_robot_state(env, velocity=[(0, 0, 0), (np.nan, 0, 0), (0, 0, 0)])
    else:
        actions[1, 4] = np.nan
    reward = env.step(actions)
    assert env.termination_reasons.tolist() == [
        TerminationReason.RUNNING,
        TerminationReason.DIVERGED,
        TerminationReason.RUNNING,
    ]
    for values in (
        reward,
        env.get_observations(),
        env.get_privileged_observations(),
        env.get_height_maps(),
        env.get_depth_images(),
    ):
        assert np.isfinite(values).all()
    env.reset(~env.running)
    env.step(np.zeros((3, 10)))
    assert env.running.all()
    assert not list(tmp_path.iterdir())
