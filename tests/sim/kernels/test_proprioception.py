"""The observation kernel against the runtime's `build_observation`."""

import numpy as np
from scipy.spatial.transform import Rotation

from omniloco_robot.common import joints
from omniloco_robot.common.observation import build_observation
from tests.support.environments import make_flat_env, set_robot_state

NOISE_KEYS = ("tilt_noise_rad", "gyro_noise_rad_s", "angle_noise_rad", "speed_noise_rad_s")


def test_observations_equal_the_runtimes_for_random_states():
    env = make_flat_env(200, randomisation=dict.fromkeys(NOISE_KEYS, 0))
    rng = np.random.default_rng(0)
    orientation = Rotation.random(200, rng).as_quat() * rng.choice([-1, 1], (200, 1))
    gyro, commands = rng.normal(size=(200, 3)), rng.normal(size=(200, 4))
    angles, speeds = rng.normal(size=(2, 200, 14))
    set_robot_state(env, orientation=orientation, gyro=gyro, angles=angles, speeds=speeds)
    env.set_command(commands)
    readings = angles + env.batch.envs["sensors"]["encoder_offset_rad"]
    motors, passive = (
        [env.batch.model.joint_names.index(name) for name in names]
        for names in (joints.MOTORS, joints.PASSIVE_JOINTS)
    )
    parts = [values[:, columns] for columns in (motors, passive) for values in (readings, speeds)]
    expected = build_observation(orientation, gyro, *parts, commands)
    np.testing.assert_allclose(env.get_observations(), expected, atol=1e-6, strict=True)


def test_the_noise_of_different_columns_is_uncorrelated():
    env = make_flat_env(2000, randomisation={"encoder_offset_rad": 0})
    # The tilt's w and z follow from its x and y, and the command has no noise.
    noisy_columns = env.get_observations()[:, [1, 2, *range(4, 35)]]
    correlations = np.corrcoef(noisy_columns.T)[np.triu_indices(33, 1)]
    assert np.abs(correlations).max() < 4.5 / np.sqrt(2000)


def test_a_tilted_imu_reads_the_orientation_and_gyro_of_its_own_frame():
    env = make_flat_env(200, randomisation=dict.fromkeys(NOISE_KEYS, 0) | {"imu_tilt_deg": (1, 3)})
    rng = np.random.default_rng(0)
    pelvis, gyro = Rotation.random(200, rng), rng.normal(size=(200, 3))
    set_robot_state(env, orientation=pelvis.as_quat(scalar_first=True), gyro=gyro)
    errors_rad = env.batch.envs["sensors"]["imu_rotation_rad"]
    mounting = Rotation.from_rotvec(np.pad(errors_rad, ((0, 0), (0, 1))))
    observations = env.get_observations()
    tilt = Rotation.from_quat(observations[:, :4], scalar_first=True)
    expected_up = (pelvis * mounting).inv().apply((0, 0, 1))
    np.testing.assert_allclose(tilt.inv().apply((0, 0, 1)), expected_up, atol=1e-5)
    np.testing.assert_allclose(observations[:, 4:7], mounting.inv().apply(gyro), atol=1e-6)
    angles_deg = np.degrees(mounting.magnitude())
    np.testing.assert_allclose([angles_deg.min(), angles_deg.max()], [1, 3], atol=0.05)
    assert len(np.unique(np.sign(errors_rad), axis=0)) == 4
