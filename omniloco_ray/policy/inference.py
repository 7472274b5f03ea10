"""Run a policy on a batch of environments, one step at a time."""

import numpy as np
import torch
from torch import Tensor

from omniloco_ray.policy.cores import make_core_step
from omniloco_ray.policy.linear import make_linear_step, to_array
from omniloco_ray.policy.lstm import CoreStep
from omniloco_ray.policy.networks import PRIOR_SCALE, Policy, RecurrentActor
from omniloco_ray.sim.protocol import VecEnv


class _PolicyStep:
    """One step of `Policy.forward` in numpy. torch's overhead would exceed a small batch's work."""

    def __init__(self, policy: Policy) -> None:
        self._centre, self._scale = map(to_array, policy.normaliser.buffers())
        self._action_size = policy.robot.action_size
        self._prior = self._make_actor_step(policy.blind, 0) if policy.has_prior else None
        self._actor = self._make_actor_step(policy.trainable_actor, policy.prior_state_size)
        self._observation_layer = None
        if policy.is_exteroceptive:
            self._observation_layer = make_linear_step(policy.differential.observation_layer)

    @staticmethod
    def _make_actor_step(actor: RecurrentActor, first_column: int) -> CoreStep:
        core, head = make_core_step(actor.core, first_column), make_linear_step(actor.head)
        size = actor.input_size
        return lambda inputs, state, next_state: head(core(inputs[:, :size], state, next_state))

    def __call__(
        self, observations: np.ndarray, embedding: Tensor, state: np.ndarray, next_state: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        observations = observations[:, : len(self._centre)].astype(np.float32, copy=False)
        inputs = (observations - self._centre) * self._scale
        if self._prior:
            prior_actions = self._prior(inputs, state, next_state)
        else:
            prior_actions = np.zeros((len(inputs), self._action_size), np.float32)
        if not self._observation_layer:
            return self._actor(inputs, state, next_state), prior_actions
        parts = self._observation_layer(inputs), embedding.numpy(), PRIOR_SCALE * prior_actions
        correction = self._actor(np.concatenate(parts, 1), state, next_state)
        return prior_actions + correction, prior_actions


class InferencePolicy:
    """Holds a policy's hidden state and the embedding of its latest sensor reading."""

    def __init__(self, policy: Policy, num_envs: int) -> None:
        self.policy = policy
        self.hidden_state = policy.make_hidden_state(num_envs)
        self.embedding = torch.zeros(num_envs, policy.embedding_size)
        self.prior_actions = torch.zeros(0)
        """The blind prior's part of the latest actions."""
        self._step = _PolicyStep(policy)

    def reset_hidden_state(self, mask: np.ndarray) -> None:
        """Zero the rows where `mask` is true. Entries beyond `num_envs` are ignored."""
        rows = torch.from_numpy(mask[: len(self.hidden_state), None])
        self.hidden_state = self.hidden_state.masked_fill(rows, 0)

    @torch.no_grad()
    def encode_input(self, readings: np.ndarray) -> Tensor:
        """Update the embedding from (num_envs, ...) sensor readings; return them preprocessed."""
        encoder = self.policy.encoder
        inputs = encoder.preprocess(torch.from_numpy(readings))
        if batch_size := encoder.inference_batch_size:
            embedding = torch.cat([encoder(part) for part in inputs.split(batch_size)])
        else:
            embedding = encoder(inputs)
        self.embedding = embedding.float()
        return inputs

    def update_embedding(self, env: VecEnv, step: int) -> Tensor | None:
        """Encode the policy's sensor if a reading is due at `step`; return the encoder's input."""
        if not self.policy.is_exteroceptive or step % self.policy.encoder.period_steps:
            return None
        return self.encode_input(env.read_sensor(self.policy.encoder.sensor))

    def act(self, observations: np.ndarray) -> np.ndarray:
        """Map (num_envs, observation_size) observations to (num_envs, action_size) mean actions."""
        state = self.hidden_state.numpy()
        # The kernels do not check bounds.
        if len(observations) != len(state):
            raise ValueError(f"expected {len(state)} observations, got {len(observations)}")
        # A new array, since callers keep earlier states.
        next_state = np.empty_like(state)
        actions, prior_actions = self._step(observations, self.embedding, state, next_state)
        self.hidden_state = torch.from_numpy(next_state)
        self.prior_actions = torch.from_numpy(prior_actions)
        return actions
