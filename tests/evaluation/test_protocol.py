import numpy as np
import pytest

from omniloco_ray.evaluation import protocol
from omniloco_ray.sim.vec_env import LocomotionVecEnv
from omniloco_robot.common.camera_model import CameraSettings


def start_easy_episodes(simulator, seed):
    """Return a reset environment of nine robots, and its (9, 2, 4) scheduled commands."""
    scenarios = protocol.make_scenarios("easy")
    commands = []

    def record_scenario(rng):
        scenario = scenarios(rng)
        commands.append(scenario.schedule.commands)
        return scenario

    settings = protocol.build_env_settings(CameraSettings())
    seed_sequence = protocol.derive_seed(seed, "easy")
    env = LocomotionVecEnv(settings, 9, seed_sequence, simulator, record_scenario)
    env.reset()
    return env, np.array(commands)


def test_seed_determines_terrains_commands_and_dynamics_in_both_simulators():
    env, commands = start_easy_episodes("fast", 0)
    reference_env, reference_commands = start_easy_episodes("reference", 0)
    _, other_commands = start_easy_episodes("fast", 1)

    np.testing.assert_array_equal(commands, reference_commands)
    assert not np.array_equal(commands, other_commands)
    for index in range(env.num_envs):
        expected_boxes = reference_env.get_terrain(index).boxes
        np.testing.assert_array_equal(env.get_terrain(index).boxes, expected_boxes)
    np.testing.assert_array_equal(env.robot_states["mass"], reference_env.robot_states["mass"])
    # The box count identifies ridges, stairs and blocks.
    assert np.digitize(env.box_counts, [16, 150]).tolist() == [0, 1, 2] * 3
    assert commands[..., 3].min() >= 0.8
    assert (env.robot_states["position"][:, 2] == 1.01).all()


@pytest.mark.parametrize(
    ("name", "min_m", "max_m"),
    [("ridge-hard", 0.5, 0.6), ("stair-hard", 0.2, 0.3), ("block-hard", 0.3, 0.5)],
)
def test_hard_terrains_have_the_heights_of_table_1(name, min_m, max_m):
    scenarios = protocol.make_scenarios(name)
    rng = np.random.default_rng(0)
    lowest_tops_m = [scenarios(rng).terrain.boxes[:, 4].min() for _ in range(20)]
    assert min_m <= min(lowest_tops_m) <= max(lowest_tops_m) <= max_m
