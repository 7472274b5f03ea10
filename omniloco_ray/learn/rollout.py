"""Collect chunks of experience. Episodes start only between chunks, so LSTMs run unpadded."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from omniloco_ray.learn.curriculum import classify_episodes
from omniloco_ray.learn.fall_rewinder import FallRewinder
from omniloco_ray.learn.loss_module import Batch, MetricTotals, should_use_bf16
from omniloco_ray.learn.stage_spec import StageSpec
from omniloco_ray.policy.inference import InferencePolicy
from omniloco_ray.sim.scenario import RandomScenarios
from omniloco_ray.sim.terminations import TerminationReason
from omniloco_ray.sim.vec_env import LocomotionVecEnv
from omniloco_ray.storage.files import StateDict

# numpy is slow to compare with an enumeration's member.
_DIVERGED = TerminationReason.DIVERGED.value


@dataclass(frozen=True)
class CurriculumState:
    """The training conditions of one iteration."""

    samples: int
    """The number collected so far, at which schedules are evaluated."""
    levels: np.ndarray
    """The difficulty of each terrain type."""
    randomisation_scale: float
    penalty_scale: float


class RolloutCollector:
    """Runs a batch of environments one chunk at a time. Subclasses implement `_run_chunk`."""

    def __init__(self, stage_spec: StageSpec, num_envs: int, seed: np.random.SeedSequence) -> None:
        self.settings = settings = stage_spec.settings
        self._scenarios = RandomScenarios(settings.terrain, settings.commands)
        self.env = LocomotionVecEnv(
            stage_spec.env_settings, num_envs, seed, settings.sim, self._scenarios, stage_spec.robot
        )
        self.inference_policies: dict[str, InferencePolicy] = {}
        self._rewinder: FallRewinder | None = None
        self._uses_bf16 = should_use_bf16(settings.learner, torch.device("cpu"))
        self._term_rewards: list[np.ndarray] = []
        # The first episodes are truncated at random steps, or all would end in the same iteration.
        self._first_episode_limits = self.env.rng.integers(1, settings.episode.steps + 1, num_envs)
        self._elapsed_steps = 0

    def collect(self, curriculum_state: CurriculumState) -> tuple[Batch, MetricTotals]:
        """Return one chunk from each environment, and the metric totals."""
        self._scenarios.difficulty = curriculum_state.levels
        self.env.set_curriculum(
            curriculum_state.randomisation_scale, curriculum_state.penalty_scale
        )
        self._start_episodes()
        self._term_rewards.clear()
        with torch.no_grad(), torch.autocast("cpu", torch.bfloat16, self._uses_bf16):
            chunk, totals = self._run_chunk(curriculum_state)
        self._elapsed_steps += len(chunk["valid"])
        totals["steps"] = float(chunk["valid"].sum())
        reward_totals = np.sum(self._term_rewards, axis=0).sum(axis=0, dtype=float)
        for name, total in zip(self.env.reward_names, reward_totals, strict=True):
            totals[f"reward/{name}"] = float(total)
        batch = {name: tensor.numpy() for name, tensor in chunk.items()}
        return batch, totals | self._count_episode_outcomes(totals["steps"])

    def _start_episodes(self) -> None:
        exhausted = self._rewinder.start_retries() if self._rewinder else False
        limits = self._first_episode_limits
        truncated = (limits > 0) & (self.env.episode_steps >= limits)
        limits[truncated] = 0
        starting = truncated | exhausted | ~self.env.running
        self.env.reset(starting)
        for inference_policy in self.inference_policies.values():
            inference_policy.reset_hidden_state(starting)
        if self._rewinder:
            self._rewinder.record_states(starting)

    def _run_chunk(
        self, curriculum_state: CurriculumState
    ) -> tuple[dict[str, Tensor], MetricTotals]:
        raise NotImplementedError

    def _step_env(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the (num_envs,) rewards, and the mask of the steps that are valid samples."""
        was_running = self.env.running
        rewards = self.env.step(actions)
        self._term_rewards.append(self.env.term_rewards)
        return rewards, was_running & (self.env.termination_reasons != _DIVERGED)

    def _count_episode_outcomes(self, step_count: float) -> MetricTotals:
        env = self.env
        reasons = env.termination_reasons
        retrying = self._rewinder.retrying if self._rewinder else np.zeros(env.num_envs, bool)
        # Before one time limit has elapsed, only falls end episodes, which would bias the metrics.
        ended = ~env.running & ~retrying & (self._elapsed_steps > self.settings.episode.steps)
        totals = {
            "retry_share": retrying.mean() * step_count,
            "episodes": ended.sum(),
            "covered_m": env.gaits["covered_m"][ended].sum(),
            "commanded_m": env.commanded_distances_m[ended].sum(),
            "crossings": env.gaits["crossings"][ended].sum(),
        }
        for reason in TerminationReason:
            if reason != TerminationReason.RUNNING:
                totals[f"ending/{reason.name.lower()}"] = (ended & (reasons == reason)).sum()
        totals["diverged"] = (reasons == TerminationReason.DIVERGED).sum()
        passed, failed = classify_episodes(env, ended)
        for terrain_type, name in enumerate(self._scenarios.names):
            totals[f"passed/{name}"] = (passed & (env.terrain_types == terrain_type)).sum()
            totals[f"failed/{name}"] = (failed & (env.terrain_types == terrain_type)).sum()
        return {name: float(value) for name, value in totals.items()}

    def state_dict(self) -> StateDict:
        """Return a copy of all that carries over from one chunk to the next."""
        policies = self.inference_policies.items()
        return {
            "env": self.env.state_dict(),
            "hidden_states": {
                name: policy.hidden_state.numpy().copy() for name, policy in policies
            },
            "first_episode_limits": self._first_episode_limits.copy(),
            "elapsed_steps": self._elapsed_steps,
            "rewinder": self._rewinder and self._rewinder.state_dict(),
        }

    def load_state_dict(self, state: StateDict) -> None:
        """Restore what `state_dict` returned."""
        self.env.load_state_dict(state["env"])
        self._first_episode_limits = state["first_episode_limits"].copy()
        self._elapsed_steps = state["elapsed_steps"]
        if self._rewinder:
            self._rewinder.load_state_dict(state["rewinder"])
        for name, inference_policy in self.inference_policies.items():
            inference_policy.hidden_state = torch.tensor(state["hidden_states"][name])
