"""PPO's rollouts. Workers also compute the values, advantages and mirror loss targets."""

import math

import numpy as np
import torch
from torch import Tensor

from omniloco_ray.learn.fall_rewinder import FallRewinder
from omniloco_ray.learn.loss_module import MetricTotals
from omniloco_ray.learn.ppo import ActorCritic, compute_log_prob
from omniloco_ray.learn.rollout import CurriculumState, RolloutCollector
from omniloco_ray.learn.stage_spec import StageSpec
from omniloco_ray.policy.inference import InferencePolicy
from omniloco_ray.policy.mirror import mirror_action, mirror_observation


def compute_gae(
    rewards: np.ndarray,
    values: np.ndarray,
    valid: np.ndarray,
    terminated: np.ndarray,
    discount: float,
    gae_lambda: float,
) -> np.ndarray:
    """Return generalised advantage estimates for (steps, num_envs) chunks of one episode each.

    Args:
        values: (steps + 1, num_envs). An ended episode is frozen, so the value after its last step
            is that of its final state, from which a time limit bootstraps.
        valid: True up to and including an episode's last step.
        terminated: True from the step of a fall, which does not bootstrap.
    """
    td_errors = rewards + discount * values[1:] * ~terminated - values[:-1]
    advantages = np.zeros_like(values)
    decay = discount * gae_lambda
    for step in reversed(range(len(rewards))):
        advantages[step] = (td_errors[step] + decay * advantages[step + 1]) * valid[step]
    return advantages[:-1]


class PpoRolloutCollector(RolloutCollector):
    """Collects on-policy chunks with Gaussian exploration noise."""

    def __init__(
        self, stage_spec: StageSpec, model: ActorCritic, num_envs: int, seed: np.random.SeedSequence
    ) -> None:
        super().__init__(stage_spec, num_envs, seed)
        self._model = model
        self._mirrored_env_count = math.ceil(num_envs * self.settings.ppo.mirror_share)
        self.inference_policies = {
            "policy": InferencePolicy(model.policy, num_envs),
            "mirrored": InferencePolicy(model.policy, self._mirrored_env_count),
        }
        if self.settings.ppo.retries:
            self._rewinder = FallRewinder(self.settings.ppo, self.env, self.inference_policies)

    def _run_chunk(
        self, curriculum_state: CurriculumState
    ) -> tuple[dict[str, Tensor], MetricTotals]:
        settings = self.settings.ppo
        env = self.env
        policy = self._model.policy
        actor = self.inference_policies["policy"]
        initial_hidden_state = actor.hidden_state
        noise_shape = settings.chunk_steps, env.num_envs, env.robot.action_size
        noise = env.rng.standard_normal(noise_shape, np.float32)
        noise *= policy.log_std.exp().numpy()
        states, transitions, encoder_inputs, readings = [], [], [], []
        for step in range(settings.chunk_steps + 1):
            observation = env.get_observations()
            encoder_input = actor.update_embedding(env, step)
            states.append((observation, env.read_sensor("privileged")))
            if step % policy.hold_steps == 0:
                readings.append(actor.embedding)
            if step == settings.chunk_steps:
                break
            if encoder_input is not None:
                encoder_inputs.append(encoder_input)
            mean = actor.act(observation)
            reward, is_valid = self._step_env(mean + noise[step])
            prior = actor.prior_actions.numpy()
            transitions.append((mean, prior, reward, is_valid, env.terminated))
        embeddings = torch.stack(readings)
        observations, privileged_observations = (
            torch.from_numpy(np.stack(part)) for part in zip(*states, strict=True)
        )
        means, priors, rewards, valid, terminated = map(np.stack, zip(*transitions, strict=True))

        values = self._model.compute_value(
            observations, privileged_observations, embeddings
        ).numpy()
        rewards *= 1 - settings.discount
        advantages = compute_gae(
            rewards, values, valid, terminated, settings.discount, settings.gae_lambda
        )
        # A diverged step is masked, but a NaN would survive multiplication by the mask.
        means = np.where(valid[..., None], means, 0)
        actions = torch.from_numpy(means + noise)
        minibatches = np.tile(np.arange(env.num_envs) % settings.minibatches, (settings.epochs, 1))
        chunk = {
            "hidden_state": initial_hidden_state[None],
            "observation": observations[:-1],
            "privileged": privileged_observations[:-1],
            "embedding": embeddings[: math.ceil(settings.chunk_steps / policy.hold_steps)],
            "prior": torch.from_numpy(priors),
            "action": actions,
            "log_probability": compute_log_prob(actions, torch.from_numpy(means), policy.log_std),
            "advantage": torch.from_numpy(advantages),
            "return": torch.from_numpy(advantages + values[:-1]),
            "valid": torch.from_numpy(valid),
            "minibatch": torch.from_numpy(env.rng.permuted(minibatches, axis=1)),
        } | self._compute_mirror_targets(observations[:-1], encoder_inputs)
        if not policy.is_exteroceptive:
            return chunk, {}
        if self._model.trains_encoder:
            chunk["encoder_input"] = torch.stack(encoder_inputs)
        metrics = policy.encoder.compute_metrics(embeddings[0])
        return chunk, {name: value * float(valid.sum()) for name, value in metrics.items()}

    def _compute_mirror_targets(
        self, observations: Tensor, encoder_inputs: list[Tensor]
    ) -> dict[str, Tensor]:
        """Run the policy on reflections of the first environments, and reflect its actions.

        The mirror loss sends no gradient through its targets, so one pass serves every epoch.
        With extra observations, or an encoder that cannot be mirrored, all weights are zero.
        """
        policy = self._model.policy
        count = self._mirrored_env_count
        step_count, num_envs, _ = observations.shape
        targets = torch.zeros(step_count, num_envs, policy.robot.action_size)
        weights = torch.zeros(1, num_envs)
        can_mirror_sensor = not policy.is_exteroceptive or policy.encoder.supports_mirroring
        if can_mirror_sensor and not policy.spec.extra_observations:
            embeddings = None
            if policy.is_exteroceptive:
                inputs = policy.encoder.mirror(
                    torch.stack([rows[:count] for rows in encoder_inputs])
                )
                embeddings = policy.encoder(inputs)
            actor = self.inference_policies["mirrored"]
            mirrored = mirror_observation(observations[:, :count], policy.robot)
            means, _, actor.hidden_state = policy(
                mirrored, embeddings, actor.hidden_state, policy.hold_steps
            )
            targets[:, :count] = mirror_action(means, policy.robot)
            weights[:, :count] = num_envs / count
        return {"mirrored_mean": targets, "mirror_weight": weights}
