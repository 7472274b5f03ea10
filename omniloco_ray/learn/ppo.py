"""Recurrent PPO with a mirror loss and a privileged critic."""

import math
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from omniloco_ray.learn.communicator import Communicator
from omniloco_ray.learn.learner import Learner, compute_step_means
from omniloco_ray.learn.loss_module import LossInputs, LossModule, MetricTotals, Tensors, sum_totals
from omniloco_ray.learn.stage_spec import StageSpec, evaluate_schedule
from omniloco_ray.policy.encoders.base import hold_readings
from omniloco_ray.policy.files import get_weights, load_weights
from omniloco_ray.policy.linear import apply_linear
from omniloco_ray.sim.kernels.privileged import get_predicted_columns, get_privileged_size
from omniloco_ray.storage.files import StateDict

_LEARNING_RATE_RANGE = (1e-6, 5e-3)


def compute_log_prob(actions: Tensor, means: Tensor, log_std: Tensor) -> Tensor:
    """Return the log density of a diagonal Gaussian, without its constant term."""
    return -(0.5 * ((actions - means) * (-log_std).exp()) ** 2 + log_std).sum(-1)


class ActorCritic(LossModule):
    """A policy, with a critic and a state predictor that only training uses."""

    def __init__(self, stage_spec: StageSpec) -> None:
        super().__init__(stage_spec.settings.learner)
        self.settings = settings = stage_spec.settings.ppo
        self.policy = policy = stage_spec.build_policy()
        policy.log_std.requires_grad_(settings.learn_deviation)
        self.trains_encoder = policy.is_exteroceptive and settings.encoder_learning_share > 0
        if policy.is_exteroceptive and not self.trains_encoder:
            policy.encoder.requires_grad_(False)
        robot = policy.robot
        input_size = policy.observation_size + get_privileged_size(robot) + policy.embedding_size
        width = stage_spec.critic_width
        parts = get_predicted_columns(robot, settings.predict_heading)
        self._predicted_columns = torch.tensor([column for part in parts for column in part])
        # Each predicted quantity has the same weight, whatever its number of columns.
        self._prediction_weights = [1 / len(part) for part in parts for _ in part]
        self.auxiliary_networks = nn.ModuleDict(
            {
                "critic": nn.Sequential(
                    nn.Linear(input_size, width),
                    nn.SiLU(),
                    nn.Linear(width, width // 2),
                    nn.SiLU(),
                ),
                "value": nn.Linear(width // 2, 1),
                "predictor": nn.Linear(
                    policy.trainable_actor.head.in_features, len(self._predicted_columns)
                ),
            }
        )
        if stage_spec.start and "auxiliary_networks" in stage_spec.start.training:
            load_weights(self.auxiliary_networks, stage_spec.start.training["auxiliary_networks"])

    def get_parameter_group(self, name: str) -> str:
        """Return "actor", "critic" or "encoder"."""
        if name.startswith(("auxiliary_networks", "policy.log_std")):
            return "critic"
        return "encoder" if name.startswith("policy.encoder") else "actor"

    def prepare(self, shard: Tensors, communicator: Communicator) -> Tensors:
        """Normalise the advantages over the valid steps of all ranks."""
        advantages = shard["advantage"][shard["valid"]].double()
        moments = torch.tensor(
            [len(advantages), advantages.sum(), advantages @ advantages], dtype=torch.float32
        )
        count, *totals = communicator.all_reduce(moments).tolist()
        mean, mean_square = (total / max(count, 1) for total in totals)
        std = max(mean_square - mean**2, 0) ** 0.5
        return shard | {"advantage": (shard["advantage"] - mean) / (std + 1e-8)}

    def compute_value(
        self, observations: Tensor, privileged_observations: Tensor, embedding: Tensor
    ) -> Tensor:
        """Estimate the discounted return times (1 - discount), which is a mean reward.

        `embedding` has one entry for each of the encoder's readings.
        """
        inputs = torch.cat([self.policy.normaliser(observations), privileged_observations], -1)
        critic = cast("nn.Sequential", self.auxiliary_networks["critic"])
        head = cast("nn.Linear", self.auxiliary_networks["value"])
        first_layer, *other_layers = critic
        assert isinstance(first_layer, nn.Linear)
        sizes = [inputs.shape[-1], self.policy.embedding_size]
        input_weight, embedding_weight = first_layer.weight.split(sizes, 1)
        features = nn.functional.linear(inputs, input_weight, first_layer.bias)
        if self.policy.is_exteroceptive:
            held = nn.functional.linear(embedding, embedding_weight)
            features = features + hold_readings(held, self.policy.hold_steps, len(inputs))
        for layer in other_layers:
            features = layer(features)
        return apply_linear(features, head.weight, head.bias)[..., 0]

    def compute_loss(self, batch: Tensors, samples: int) -> tuple[Tensor, Tensors]:
        """Return the PPO loss with its mirror and prediction terms, and each term's total."""
        settings = self.settings
        policy = self.policy
        observations = batch["observation"]
        privileged_observations = batch["privileged"]
        embedding = batch["embedding"]
        value = self.compute_value(observations, privileged_observations, embedding)
        if self.trains_encoder:
            embedding = policy.encoder(batch["encoder_input"])
        mean, features, _ = policy.forward_trainable(
            observations, embedding, batch["prior"], batch["hidden_state"][0], policy.hold_steps
        )

        log_ratio = (
            compute_log_prob(batch["action"], mean, policy.log_std) - batch["log_probability"]
        )
        ratio = log_ratio.clamp(max=10).exp()
        advantage = batch["advantage"]
        clipped = ratio.clamp(1 - settings.clip, 1 + settings.clip)
        prediction_errors = (
            self.auxiliary_networks["predictor"](features)
            - privileged_observations[..., self._predicted_columns]
        )
        terms = {
            "loss/policy": -torch.minimum(ratio * advantage, clipped * advantage),
            "loss/value": (value - batch["return"]) ** 2,
            "loss/mirror": ((mean - batch["mirrored_mean"]) ** 2).mean(-1) * batch["mirror_weight"],
            "loss/prediction": (
                prediction_errors**2 * prediction_errors.new_tensor(self._prediction_weights)
            ).sum(-1),
            "kl": (ratio - 1 - log_ratio).detach(),
        }
        totals = {name: (term * batch["valid"]).sum() for name, term in terms.items()}
        entropy = policy.log_std.sum() * batch["valid"].sum()
        loss = (
            totals["loss/policy"]
            + totals["loss/value"]
            + settings.mirror_weight * totals["loss/mirror"]
            + settings.prediction_weight * totals["loss/prediction"]
            - evaluate_schedule(settings.entropy_weight, samples) * entropy
        )
        return self._add_extra_losses(loss, totals, LossInputs(policy, batch, mean, embedding))


class PpoLearner(Learner):
    """Adapts the actor's learning rate to a target KL divergence."""

    loss_module: ActorCritic

    def __init__(self, stage_spec: StageSpec, loss_module: ActorCritic) -> None:
        super().__init__(stage_spec, loss_module)
        explicit = stage_spec.is_explicit("ppo.learning_rate")
        inherited = stage_spec.start.training if stage_spec.start and not explicit else {}
        self.learning_rate = float(inherited.get("learning_rate", self.settings.ppo.learning_rate))

    def _get_learning_rates(self, samples: int) -> dict[str, float]:
        settings = self.settings.ppo
        return {
            "actor": self.learning_rate,
            "encoder": self.learning_rate * settings.encoder_learning_share,
            "critic": settings.critic_learning_rate,
        }

    def _finish_update(self, history: list[MetricTotals], samples: int) -> dict[str, float]:
        metrics = compute_step_means(sum_totals(history)) | {
            "kl": compute_step_means(history[-1])["kl"]
        }
        target = evaluate_schedule(self.settings.ppo.target_kl, samples)
        # With a single minibatch the divergence is measured before any step, and is always zero.
        if target and len(history) > 1:
            factor = np.clip((target / max(metrics["kl"], 1e-9)) ** 0.25, 0.7, 1.2)
            self.learning_rate = float(np.clip(self.learning_rate * factor, *_LEARNING_RATE_RANGE))
        log_std = self.loss_module.policy.log_std.detach()
        if min_std_rad := evaluate_schedule(self.settings.ppo.min_deviation_rad, samples):
            log_std.clamp_(min=math.log(min_std_rad))
        std = float(log_std.exp().mean())
        return metrics | {"learning_rate": self.learning_rate, "deviation_rad": std}

    def get_training_state(self) -> StateDict:
        """Return the auxiliary networks' weights and the adapted learning rate."""
        return {
            "auxiliary_networks": get_weights(self.loss_module.auxiliary_networks),
            "learning_rate": self.learning_rate,
        }

    def state_dict(self) -> StateDict:
        """Return the base state and the adapted learning rate."""
        return super().state_dict() | {"learning_rate": self.learning_rate}

    def load_state_dict(self, state: StateDict) -> None:
        """Restore what `state_dict` returned."""
        super().load_state_dict(state)
        self.learning_rate = state["learning_rate"]
