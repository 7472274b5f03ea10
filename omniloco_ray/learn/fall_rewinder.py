"""After a fall, restore the episode's state from a second or two earlier and retry from there.

Falls are rare and determine the score. Several retries from one state, some of which fall, give PPO
more information about them than the same number of steps between obstacles.
"""

import math

import numpy as np

from omniloco_ray.config.settings import PpoSettings
from omniloco_ray.policy.inference import InferencePolicy
from omniloco_ray.sim.named_fields import pack_fields, unpack_fields
from omniloco_ray.sim.terminations import TerminationReason
from omniloco_ray.sim.vec_env import LocomotionVecEnv
from omniloco_ray.storage.files import StateDict

# A retry continues for at least this many steps beyond the step of the fall.
_STEPS_AFTER_FALL = 25


class FallRewinder:
    """Between chunks, call `start_retries`, reset the environments, then call `record_states`."""

    def __init__(
        self,
        settings: PpoSettings,
        env: LocomotionVecEnv,
        inference_policies: dict[str, InferencePolicy],
    ) -> None:
        self._retry_count = settings.retries
        self._env = env
        self._inference_policies = inference_policies
        self._remaining_retries = np.zeros(env.num_envs, np.int64)
        self._end_steps = np.zeros(env.num_envs, np.int64)
        minimum, maximum = (math.ceil(n / settings.chunk_steps) for n in settings.rewind_steps)
        self._start_count = maximum - minimum + 1
        # (chunks, num_envs, ...) states at the starts of the latest chunks, oldest first.
        self._episode_history = np.stack([env.get_episode_states()] * (maximum + 1))
        self._hidden_state_history = {
            name: np.stack([policy.hidden_state.numpy()] * (maximum + 1))
            for name, policy in inference_policies.items()
        }

    @property
    def retrying(self) -> np.ndarray:
        """(num_envs,) true during a retry, whose termination is not an episode's outcome."""
        return self._end_steps > 0

    def start_retries(self) -> np.ndarray:
        """Start the retries that are due; return the (num_envs,) mask of those with none left."""
        env = self._env
        diverged = env.termination_reasons == TerminationReason.DIVERGED
        fallen = env.terminated & ~diverged & ~self.retrying
        self._remaining_retries[fallen] = self._retry_count
        self._end_steps[fallen] = env.episode_steps[fallen] + _STEPS_AFTER_FALL
        ended = self.retrying & (~env.running | (env.episode_steps >= self._end_steps))
        restarting = ended & (self._remaining_retries > 0)
        self._remaining_retries -= restarting
        env_ids = np.flatnonzero(restarting)
        chunk_indices = self._remaining_retries % self._start_count
        for name, history in self._hidden_state_history.items():
            # A policy may run on only the first environments.
            rows = env_ids[env_ids < history.shape[1]]
            hidden_state = self._inference_policies[name].hidden_state.numpy()
            hidden_state[rows] = history[chunk_indices[rows], rows]
        env.resume_episodes(restarting, self._episode_history[chunk_indices[env_ids], env_ids])
        return ended & ~restarting

    def record_states(self, started: np.ndarray) -> None:
        """Append the current states. `started` is the (num_envs,) mask of new episodes."""
        self._end_steps[started] = 0
        self._append_rows(self._episode_history, self._env.get_episode_states(), started)
        for name, policy in self._inference_policies.items():
            history = self._hidden_state_history[name]
            self._append_rows(history, policy.hidden_state.numpy(), started)

    def _append_rows(self, history: np.ndarray, rows: np.ndarray, started: np.ndarray) -> None:
        advancing = ~self.retrying[: len(rows)]
        history[:-1, advancing] = history[1:, advancing]
        history[-1, advancing] = rows[advancing]
        # A retry must not reach into the previous episode.
        started = started[: len(rows)]
        history[:, started] = rows[started]

    def _get_episode_records(self) -> np.ndarray:
        return self._episode_history.view(self._env.episode_state_dtype)[..., 0]

    def state_dict(self) -> StateDict:
        """Return copies of the histories and counters, with episode states as named fields."""
        hidden_states = {name: rows.copy() for name, rows in self._hidden_state_history.items()}
        return {
            "episode_history": unpack_fields(self._get_episode_records()),
            "hidden_state_history": hidden_states,
            "remaining_retries": self._remaining_retries.copy(),
            "end_steps": self._end_steps.copy(),
        }

    def load_state_dict(self, state: StateDict) -> None:
        """Restore what `state_dict` returned."""
        pack_fields(state["episode_history"], self._get_episode_records())
        for name, history in self._hidden_state_history.items():
            history[:] = state["hidden_state_history"][name]
        self._remaining_retries[:] = state["remaining_retries"]
        self._end_steps[:] = state["end_steps"]
