"""The example biped, variants of it, and MuJoCo's own model of a robot file."""

import tomllib

import mujoco
import numpy as np

from omniloco_ray.robots.robot_file import read_robot_file
from tests.support.environments import make_env, set_robot_state
from tests.support.paths import ROOT

EXAMPLE_PATH = ROOT / "examples" / "small_biped.toml"
EXAMPLE = read_robot_file(EXAMPLE_PATH)


def write_variant(directory, toml=None, xml=None):
    """Copy the example with `{old: new}` replacements in each file; return the robot file."""
    for suffix, replacements in ((".toml", toml), (".xml", xml)):
        source = EXAMPLE_PATH.with_suffix(suffix)
        text = source.read_text()
        for old, new in (replacements or {}).items():
            assert old in text
            text = text.replace(old, new)
        (directory / source.name).write_text(text)
    return directory / EXAMPLE_PATH.name


def compile_source_model(path):
    """Return MuJoCo's model and data for a robot file, standing, and the file's joint table."""
    file = tomllib.loads(path.read_text())
    spec = mujoco.MjSpec.from_file(str(path.parent / file["mjcf"]))
    hinges = [joint for joint in spec.joints if joint.type == mujoco.mjtJoint.mjJNT_HINGE]
    welded = [joint for joint in hinges if joint.name not in file["joints"]]
    for element in (*spec.keys, *spec.actuators, *spec.sensors, *welded):
        spec.delete(element)
    model = spec.compile()
    model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_CONTACT
    data = mujoco.MjData(model)
    for name, joint in file["joints"].items():
        data.joint(name).qpos = joint["default_rad"]
    return model, data, file["joints"]


def measure_free_motion_errors(path, simulator, substeps):
    """Tumble for 0.5 s with moving legs; return the largest differences from MuJoCo's model."""
    model, data, joints = compile_source_model(path)
    model.opt.timestep = 0.0005
    env = make_env(simulator=simulator, robot=read_robot_file(path), substeps=substeps)
    position, velocity, gyro = (0, 0, 5), (1, 0.5, 2), (1, -2, 1.5)
    set_robot_state(env, position=position, velocity=velocity, gyro=gyro, torque_delay_s=0)
    data.qpos[:3], data.qvel[:6] = position, (*velocity, *gyro)
    kp, kd, standing_rad = np.transpose(
        [[j["kp"], j["kd"], j["default_rad"]] for j in joints.values()]
    )
    dofs = np.array([model.joint(name).dofadr[0] for name in joints])
    for step in range(25):
        action = 0.15 * np.sin(0.3 * step + np.arange(len(joints))) * min(step / 5, 1)
        env.step(action[None])
        for _ in range(40):
            error_rad = standing_rad + action - data.qpos[dofs + 1]
            data.qfrc_applied[dofs] = kp * error_rad - kd * data.qvel[dofs]
            mujoco.mj_step(model, data)
    assert env.running.all() and np.abs(data.qpos[dofs + 1] - standing_rad).max() > 0.1
    state = env.robot_states[0]
    return {
        "position_m": np.abs(state["position"] - data.qpos[:3]).max(),
        "orientation": np.abs(state["orientation"] - data.qpos[3:7]).max(),
        "angles_rad": np.abs(state["angles"] - data.qpos[7:]).max(),
    }
