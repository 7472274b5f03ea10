from types import SimpleNamespace

import numpy as np

from omniloco_ray.evaluation.vision_loss import VisionLossController
from omniloco_ray.policy.files import load_policy
from omniloco_ray.policy.inference import InferencePolicy
from omniloco_ray.sim.commands import CommandSchedule
from omniloco_ray.sim.scenario import Scenario
from omniloco_ray.sim.settings import EnvSettings
from omniloco_ray.sim.terrain import Terrain
from omniloco_ray.sim.vec_env import LocomotionVecEnv
from omniloco_robot.common import joints
from omniloco_robot.common.commands import Command, CommandRanges
from omniloco_robot.control.controller import PolicyController

COMMAND = Command(0.5, -0.2, 0.1, 0.9)
LOSS_STEP = 20


def make_walking_runtime(receiver):
    """Return the runtime's controller at `COMMAND`, and a function that steps it."""
    network = SimpleNamespace(
        reset_hidden_state=lambda: None, step=lambda *_: (np.zeros(10), np.zeros(10))
    )
    source = SimpleNamespace(read_command=lambda _: COMMAND, is_neutral=lambda _: False)
    runtime = PolicyController(network, CommandRanges(), source, receiver)
    sensors = [np.array([1.0, 0, 0, 0]), *map(np.zeros, (3, 10, 10, 4, 4))]
    state = SimpleNamespace(sensors=sensors)
    for _ in range(2 * joints.POLICY_HZ):
        runtime.step(state)
    return runtime, lambda: runtime.step(state)


def test_response_to_the_loss_equals_the_runtime():
    policy = load_policy("student")
    loss_s = LOSS_STEP * joints.POLICY_STEP_S
    settings = EnvSettings(depth_faults={"vision_loss_share": 1, "vision_loss_s": (loss_s, loss_s)})
    scenario = Scenario(Terrain(), 0, CommandSchedule.from_command(COMMAND))
    env = LocomotionVecEnv(settings, 1, 0, "fast", lambda rng: scenario)
    env.reset()
    controller = VisionLossController(policy, 1)
    reference = InferencePolicy(policy, 1)
    receiver = SimpleNamespace(age_s=0, latest=SimpleNamespace(missing_count=0, embedding=None))
    runtime, step_runtime = make_walking_runtime(receiver)

    for step in range(60):
        if step < LOSS_STEP and reference.update_embedding(env, step) is not None:
            frame_step = step
        receiver.age_s = (step - frame_step) * joints.POLICY_STEP_S
        step_runtime()
        env.set_command(COMMAND)
        actions = controller(env, step)
        np.testing.assert_allclose(env.gaits["command"][0], runtime.command, atol=1e-9)
        full_actions = reference.act(env.get_observations())
        weight = runtime.vision_weight
        expected = weight * full_actions + (1 - weight) * reference.prior_actions.numpy()
        np.testing.assert_allclose(actions, expected, atol=1e-5)
        env.step(actions)
    assert (runtime.vision_weight, runtime.command.forward_m_s) == (0, 0)
