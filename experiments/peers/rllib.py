"""RLlib's stock PPO with an LSTM, on `CassieVectorEnv`. Its critic has no privileged input."""

from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from gymnasium.spaces import Box
from gymnasium.vector.utils import batch_space
from safetensors.torch import load_model

from experiments.peers import task
from omniloco_ray.distributed.cluster import open_ray_cluster
from omniloco_ray.evaluation.episodes import Controller
from omniloco_ray.sim.gym import CassieVectorEnv
from omniloco_ray.sim.vec_env import LocomotionVecEnv


class _Env(CassieVectorEnv):
    def __init__(self, context: dict[str, Any]) -> None:
        super().__init__(context["num_envs"], task.SETTINGS)
        self.single_action_space = Box(-8, 8, (self.world.robot.action_size,))
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self._sample_count = 0
        task.apply_schedules(self.world, 0)

    def get_observations(self, index: int | slice = slice(None)) -> np.ndarray:
        return task.normalise_observations(super().get_observations(index)).numpy()

    def step(self, actions: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        self._sample_count += task.SETTINGS.ppo.robots
        task.apply_schedules(self.world, self._sample_count)
        actions_rad = task.ACTION_SCALE_RAD * np.asarray(actions)
        observations, rewards, terminated, truncated, _ = super().step(actions_rad)
        return observations, task.REWARD_SCALE * rewards, terminated, truncated, {}


def _build_config(runner_count: int, seed: int) -> Any:
    # Imported late, because Ray must first be confined to this machine.
    from ray.rllib.algorithms.ppo import PPOConfig
    from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig

    ppo = task.SETTINGS.ppo
    width = task.SETTINGS.network.blind_width
    batch_size = ppo.robots * ppo.chunk_steps
    model = DefaultModelConfig(
        use_lstm=True,
        lstm_cell_size=width,
        max_seq_len=ppo.chunk_steps,
        fcnet_hiddens=[ppo.critic_width, width],
        vf_share_layers=False,
    )
    return (
        PPOConfig()
        .environment(_Env, normalize_actions=False, disable_env_checking=True)
        .env_runners(
            num_env_runners=runner_count,
            num_envs_per_env_runner=ppo.robots // runner_count,
            gym_env_vectorize_mode="vector_entry_point",
        )
        .rl_module(model_config=model)
        .training(
            train_batch_size_per_learner=batch_size,
            minibatch_size=batch_size // 4,
            num_epochs=ppo.epochs,
            gamma=ppo.discount,
            lambda_=ppo.gae_lambda,
            clip_param=ppo.clip,
            lr=1e-3,
            kl_target=0.02,
            entropy_coeff=0.005,
            grad_clip=1.0,
        )
        .debugging(seed=seed)
    )


def train(seed: int, policy_path: Path) -> None:
    """Train until killed, with one environment runner per core and a multi-threaded learner."""
    with open_ray_cluster(None) as runner_count:
        # Its logs would otherwise go to the home directory.
        with mock.patch(
            "ray.tune.trainable.trainable.DEFAULT_STORAGE_PATH", str(policy_path.parent)
        ):
            algorithm = _build_config(runner_count, seed).build_algo()
        saver = task.PeriodicSaver(policy_path)
        while True:
            sample_count = algorithm.train()["num_env_steps_sampled_lifetime"]
            saver.save_if_due(algorithm.get_module(), int(sample_count))


def load_controller(policy_path: Path, num_envs: int) -> Controller:
    """Return a deterministic controller for a policy that `train` saved."""
    env = _Env({"num_envs": 1})
    spaces = {"default_policy": (env.single_observation_space, env.single_action_space)}
    module = (
        _build_config(1, 0).get_multi_rl_module_spec(spaces=spaces, inference_only=True).build()
    )
    module = module["default_policy"]
    load_model(module, policy_path)
    hidden_state = torch.utils._pytree.tree_map(
        lambda initial: torch.zeros(num_envs, *initial.shape), module.get_initial_state()
    )

    def compute_actions(env: LocomotionVecEnv, step: int) -> np.ndarray:
        nonlocal hidden_state
        observations = task.normalise_observations(env.get_observations())[:, None]
        outputs = module.forward_inference({"obs": observations, "state_in": hidden_state})
        hidden_state = outputs["state_out"]
        means = outputs["action_dist_inputs"][:, 0, : env.robot.action_size]
        return task.ACTION_SCALE_RAD * means.numpy()

    return compute_actions
