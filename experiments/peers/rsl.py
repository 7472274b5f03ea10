"""Recurrent PPO from `rsl-rl-lib`, with omniloco's network sizes and privileged critic."""

from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
import torch
from rsl_rl.env import VecEnv
from rsl_rl.runners import OnPolicyRunner
from safetensors.torch import load_model
from tensordict import TensorDict

from experiments.peers import task
from omniloco_ray.evaluation.episodes import Controller
from omniloco_ray.sim.terminations import TerminationReason
from omniloco_ray.sim.vec_env import LocomotionVecEnv


class _Env(VecEnv):
    def __init__(self, num_envs: int, seed: int) -> None:
        self.env = LocomotionVecEnv(task.SETTINGS, num_envs, seed)
        self.num_envs = num_envs
        self.num_actions = self.env.robot.action_size
        self.device = "cpu"
        self.cfg: dict[str, Any] = {}
        self.sample_count = 0
        task.apply_schedules(self.env, 0)
        self.env.reset()

    def get_observations(self) -> TensorDict:
        observations = {
            "proprioception": task.normalise_observations(self.env.get_observations()),
            "privileged": torch.from_numpy(self.env.get_privileged_observations()),
        }
        return TensorDict(observations, [self.num_envs])

    def step(self, actions: torch.Tensor) -> tuple[TensorDict, Any, Any, dict[str, Any]]:
        env = self.env
        rewards = task.REWARD_SCALE * env.step(task.ACTION_SCALE_RAD * actions.numpy())
        dones = ~env.running
        extras = {
            "time_outs": torch.tensor(env.termination_reasons == TerminationReason.TIME_LIMIT)
        }
        self.sample_count += self.num_envs
        task.apply_schedules(env, self.sample_count)
        env.reset(dones)
        return self.get_observations(), torch.tensor(rewards), torch.tensor(dones), extras


def _build_runner(env: _Env) -> OnPolicyRunner:
    ppo = task.SETTINGS.ppo
    actor = {
        "class_name": "RNNModel",
        "rnn_hidden_dim": task.SETTINGS.network.blind_width,
        "rnn_num_layers": 2,
        # RNNModel requires a hidden layer after the LSTM.
        "hidden_dims": [64],
        "distribution_cfg": {"class_name": "GaussianDistribution", "init_std": 1.0},
    }
    algorithm = {
        "class_name": "PPO",
        "num_learning_epochs": ppo.epochs,
        "gamma": ppo.discount,
        "desired_kl": 0.02,
        "entropy_coef": 0.005,
    }
    config = {
        "num_steps_per_env": ppo.chunk_steps,
        "check_for_nan": False,
        "obs_groups": {"actor": ["proprioception"], "critic": ["proprioception", "privileged"]},
        "actor": actor,
        "critic": {
            "class_name": "MLPModel",
            "hidden_dims": [ppo.critic_width, ppo.critic_width // 2],
        },
        "algorithm": algorithm,
    }
    return OnPolicyRunner(env, config)


def train(seed: int, policy_path: Path) -> None:
    """Train until killed, with one torch thread per core; rsl_rl's data parallelism needs GPUs."""
    torch.manual_seed(seed)
    env = _Env(task.SETTINGS.ppo.robots, seed)
    saver = task.PeriodicSaver(policy_path)
    runner = _build_runner(env)
    runner.iteration_callbacks.append(
        lambda *_: saver.save_if_due(runner.alg.get_policy(), env.sample_count)
    )
    runner.learn(10**9)


def load_controller(policy_path: Path, num_envs: int) -> Controller:
    """Return a deterministic controller for a policy that `train` saved."""
    with redirect_stdout(None):
        actor = _build_runner(_Env(1, 0)).get_inference_policy()
    load_model(actor, policy_path)

    @torch.no_grad()
    def compute_actions(env: LocomotionVecEnv, step: int) -> np.ndarray:
        inputs = TensorDict(
            {"proprioception": task.normalise_observations(env.get_observations())}, [num_envs]
        )
        return task.ACTION_SCALE_RAD * actor(inputs).numpy()

    return compute_actions
