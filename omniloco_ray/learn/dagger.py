"""DAgger: the student controls the robots, and learns the teacher's actions and embeddings."""

import numpy as np
import torch
from torch import Tensor

from omniloco_ray.learn.learner import Learner, compute_step_means
from omniloco_ray.learn.loss_module import (
    Batch,
    LossInputs,
    LossModule,
    MetricTotals,
    Tensors,
    sum_totals,
)
from omniloco_ray.learn.replay import ReplayBuffer, check_fits_in_memory
from omniloco_ray.learn.rollout import CurriculumState, RolloutCollector
from omniloco_ray.learn.stage_spec import StageSpec, evaluate_schedule
from omniloco_ray.policy.encoders.depth_grid import DepthGridEncoder
from omniloco_ray.policy.files import get_weights
from omniloco_ray.policy.inference import InferencePolicy
from omniloco_ray.policy.networks import Policy
from omniloco_ray.sim.commands import sample_commands
from omniloco_ray.storage.files import StateDict

# Relabelling changes a command's three velocities, and not its height.
_VELOCITY_COUNT = 3


def _has_same_prior(first: Policy, second: Policy) -> bool:
    """Return whether the blind priors give the same actions for the same observations."""
    first_weights, second_weights = (
        {
            name: weight.tobytes()
            for name, weight in get_weights(policy).items()
            if name.startswith(("blind.", "normaliser."))
        }
        for policy in (first, second)
    )
    return first.has_prior and second.has_prior and first_weights == second_weights


class Distillation(LossModule):
    """A student policy and its frozen teacher."""

    def __init__(self, stage_spec: StageSpec) -> None:
        super().__init__(stage_spec.settings.learner)
        assert stage_spec.teacher, "DAgger needs a parent policy"
        self.settings = stage_spec.settings.dagger
        self.teacher = stage_spec.teacher.build().requires_grad_(False)
        self.policy = stage_spec.build_policy()
        self.policy.log_std.requires_grad_(False)
        self.shares_prior = _has_same_prior(self.policy, self.teacher)
        """If so, the loss runs the prior once for both. A student from --init may have another."""

    def get_parameter_group(self, name: str) -> str:
        """Return "encoder" or "recurrent"."""
        return "encoder" if name.startswith("policy.encoder") else "recurrent"

    def _append_relabelled_copies(self, observations: Tensor, commands: Tensor) -> Tensor:
        """Append on axis 1 a copy of the chunks for each of the (copies, chunks, 3) `commands`."""
        start = self.policy.robot.command_slice.start
        copies = observations.repeat(1, 1 + len(commands), 1)
        copies[:, observations.shape[1] :, start : start + _VELOCITY_COUNT] = commands.flatten(0, 1)
        return copies

    def compute_loss(self, batch: Tensors, samples: int) -> tuple[Tensor, Tensors]:
        """Return the weighted action, embedding and relabelling loss, and each term's total."""
        valid = batch["valid"]
        period = self.policy.encoder.period_steps
        teacher_period = self.teacher.hold_steps
        version_count = 1 + len(batch["command"])
        # Each reading is encoded once, whatever the number of steps and copies that use it.
        embedding = self.policy.encoder(batch["encoder_input"].float())
        observations = self._append_relabelled_copies(batch["observation"], batch["command"])
        # A copy's command changes at the start of its chunk, and both hidden states follow it.
        with torch.no_grad():
            target_actions, prior_actions, _ = self.teacher(
                observations,
                batch["teacher_embedding"][::teacher_period].repeat(1, version_count, 1),
                batch["teacher_hidden_state"][0].repeat(version_count, 1),
                teacher_period,
            )
        embeddings = embedding.repeat(1, version_count, 1)
        hidden_state = batch["hidden_state"][0].repeat(version_count, 1)
        if self.shares_prior:
            actions, _, _ = self.policy.forward_trainable(
                observations, embeddings, prior_actions, hidden_state, period
            )
        else:
            actions, _, _ = self.policy(observations, embeddings, hidden_state, period)
        squared_errors = ((actions - target_actions) ** 2).unflatten(1, (version_count, -1))
        squared_errors = squared_errors * valid[:, None, :, None]
        divergence = squared_errors[:, 1:] / (2 * (2 * self.teacher.log_std).exp())
        embedding_errors = ((embedding - batch["teacher_embedding"][::period]) ** 2).mean(-1)
        totals = {
            "loss/action": squared_errors[:, 0].mean(-1).sum(),
            "loss/embedding": period * (embedding_errors * valid[::period]).sum(),
            "loss/relabelled": divergence.mean(-1).sum() / max(version_count - 1, 1),
        }
        loss = (
            self.settings.action_weight * totals["loss/action"]
            + self.settings.embedding_weight * totals["loss/embedding"]
            + self.settings.relabel_weight * totals["loss/relabelled"]
        )
        inputs = LossInputs(self.policy, batch, actions[:, : valid.shape[1]], embedding)
        return self._add_extra_losses(loss, totals, inputs)


class DaggerRolloutCollector(RolloutCollector):
    """Collects chunks under the student's actions, or in a scheduled fraction the teacher's."""

    def __init__(
        self,
        stage_spec: StageSpec,
        model: Distillation,
        num_envs: int,
        seed: np.random.SeedSequence,
    ) -> None:
        super().__init__(stage_spec, num_envs, seed)
        self.inference_policies = {
            "policy": InferencePolicy(model.policy, num_envs),
            "teacher": InferencePolicy(model.teacher, num_envs),
            # A new student equals its teacher with a zero embedding, which is thus the baseline.
            "zero_embedding": InferencePolicy(model.teacher, num_envs),
        }

    def _run_chunk(
        self, curriculum_state: CurriculumState
    ) -> tuple[dict[str, Tensor], MetricTotals]:
        settings = self.settings.dagger
        env = self.env
        student, teacher, baseline = self.inference_policies.values()
        chunk = {
            "hidden_state": student.hidden_state[None],
            "teacher_hidden_state": teacher.hidden_state[None],
        }
        teacher_fraction = evaluate_schedule(settings.teacher_share, curriculum_state.samples)
        uses_teacher = np.arange(env.num_envs)[:, None] < teacher_fraction * env.num_envs
        steps, encoder_inputs = [], []
        errors = {"action_squared_error": 0.0, "sightless_squared_error": 0.0}
        for step in range(settings.chunk_steps):
            observations = env.get_observations()
            teacher.update_embedding(env, step)
            if (encoder_input := student.update_embedding(env, step)) is not None:
                encoder_inputs.append(encoder_input.half().numpy())
            actions = student.act(observations)
            target_actions = teacher.act(observations)
            _, valid = self._step_env(np.where(uses_teacher, target_actions, actions))
            for name, actual in zip(errors, (actions, baseline.act(observations)), strict=True):
                errors[name] += float(((actual - target_actions)[valid] ** 2).mean(axis=1).sum())
            steps.append((observations, teacher.embedding.numpy(), valid))
        names = "observation", "teacher_embedding", "valid"
        for name, parts in zip(names, zip(*steps, strict=True), strict=True):
            chunk[name] = torch.from_numpy(np.stack(parts))
        return chunk | {"encoder_input": torch.from_numpy(np.stack(encoder_inputs))}, errors


class DaggerLearner(Learner):
    """Learns from a replay buffer, with newly sampled commands for the relabelled copies."""

    has_replay = True

    def __init__(self, stage_spec: StageSpec, loss_module: Distillation) -> None:
        super().__init__(stage_spec, loss_module)
        network = loss_module.policy.spec.network
        if network.depth_encoder != self.settings.network.depth_encoder:
            # The check at launch precedes reading --init, which has selected the other encoder.
            check_fits_in_memory(self.settings.model_copy(update={"network": network}))
        self.replay = ReplayBuffer(self.settings.dagger.replay_mb)
        self._rng = np.random.default_rng(stage_spec.derive_seed(0))
        leftward = {"leftward_m_s": self.settings.dagger.relabel_leftward_m_s}
        self._relabel_ranges = self.settings.commands.model_copy(update=leftward)

    def build_shards(self, parts: list[Batch]) -> list[Batch]:
        settings = self.settings.dagger
        worker_count = len(parts)
        for part in parts:
            self.replay.add(part)
        # Minibatches grow with the environment count, so that each sample is replayed as often.
        growth = max(sum(part["valid"].shape[1] for part in parts) / settings.robots, 1)
        minibatch_size = max(round(settings.minibatch_chunks * growth), worker_count)
        chunk_count = minibatch_size * settings.updates
        shape = settings.relabelled_copies, chunk_count, _VELOCITY_COUNT
        commands = sample_commands(self._relabel_ranges, self._rng, shape[0] * chunk_count)
        batch = self.replay.sample(self._rng, chunk_count) | {
            "command": commands[:, :_VELOCITY_COUNT].reshape(shape).astype(np.float32),
            "minibatch": np.arange(chunk_count)[None] // minibatch_size,
        }
        return [
            {name: array[:, rank::worker_count] for name, array in batch.items()}
            for rank in range(worker_count)
        ]

    def _get_learning_rates(self, samples: int) -> dict[str, float]:
        settings = self.settings.dagger
        rate = evaluate_schedule(settings.learning_rate, samples)
        is_grid = isinstance(self.loss_module.policy.encoder, DepthGridEncoder)
        encoder_rate = rate * settings.grid_learning_scale if is_grid else rate
        return {"encoder": encoder_rate, "recurrent": rate * settings.recurrent_learning_share}

    def _finish_update(self, history: list[MetricTotals], samples: int) -> dict[str, float]:
        return compute_step_means(sum_totals(history)) | {
            "learning_rate": self._get_learning_rates(samples)["encoder"],
            "replay_chunks": len(self.replay),
        }

    def state_dict(self) -> StateDict:
        """Return the base state, the replay buffer and the random generator's state."""
        state = {"replay": self.replay.state_dict(), "rng": self._rng.bit_generator.state}
        return super().state_dict() | state

    def load_state_dict(self, state: StateDict) -> None:
        """Restore what `state_dict` returned."""
        super().load_state_dict(state)
        self.replay.load_state_dict(state["replay"])
        self._rng.bit_generator.state = state["rng"]
