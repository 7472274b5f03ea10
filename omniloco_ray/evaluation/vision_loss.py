"""The runtime's response to the loss of all cameras, for a batch of environments."""

import numpy as np
import torch

from omniloco_ray.evaluation.episodes import MeanActionController, make_controller
from omniloco_ray.policy.networks import Policy
from omniloco_ray.sim.vec_env import LocomotionVecEnv
from omniloco_robot.common.joints import POLICY_STEP_S
from omniloco_robot.control.commands import MAX_SLEW_RATES
from omniloco_robot.control.controller import FADE_S
from omniloco_robot.vision.embeddings import MAX_EMBEDDING_AGE_S

_MAX_VELOCITY_CHANGES = MAX_SLEW_RATES[:3] * POLICY_STEP_S


class VisionLossController(MeanActionController):
    """A `Controller` that responds as `PolicyController` does where `env.vision_lost` holds.

    The last embedding stays. Once it is stale, the velocity commands ramp to zero, and the
    correction to the blind prior's action fades out.
    """

    def __init__(self, policy: Policy, num_envs: int) -> None:
        super().__init__(policy, num_envs)
        self._embedding_steps = np.zeros(num_envs, int)
        self._commands = np.zeros((num_envs, 4))
        self.vision_weights = np.ones(num_envs)
        """(num_envs,) the fraction of the correction that is added to the blind action."""

    def _update_working_embeddings(self, env: LocomotionVecEnv, step: int) -> None:
        policy = self.inference_policy
        previous = policy.embedding
        if policy.update_embedding(env, step) is not None:
            is_lost = env.vision_lost
            policy.embedding = torch.where(
                torch.tensor(is_lost)[:, None], previous, policy.embedding
            )
            self._embedding_steps[~is_lost] = step

    def __call__(self, env: LocomotionVecEnv, step: int) -> np.ndarray:
        self._update_working_embeddings(env, step)
        ages_s = (step - self._embedding_steps) * POLICY_STEP_S
        is_stale = env.vision_lost & (ages_s > MAX_EMBEDDING_AGE_S)
        self.vision_weights = (self.vision_weights - is_stale * POLICY_STEP_S / FADE_S).clip(min=0)
        velocities = self._commands[:, :3]
        velocities -= velocities.clip(-_MAX_VELOCITY_CHANGES, _MAX_VELOCITY_CHANGES)
        env.set_command(self._commands, is_stale)
        self._commands = env.gaits["command"].copy()
        actions = self.inference_policy.act(env.get_observations())
        blind_actions = self.inference_policy.prior_actions.numpy()
        return blind_actions + self.vision_weights[:, None] * (actions - blind_actions)


def make_vision_loss_controller(policy: Policy, num_envs: int) -> MeanActionController:
    """Return the runtime's controller. A policy without cameras has none to lose."""
    if policy.spec.sensor == "depth":
        return VisionLossController(policy, num_envs)
    return make_controller(policy, num_envs)
