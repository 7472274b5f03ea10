"""The other trainers' adapters."""

import importlib
import subprocess
import sys

import numpy as np
import pytest

from experiments.peers import rllib, task
from omniloco_ray.distributed.cluster import confine_to_loopback
from omniloco_ray.sim.vec_env import LocomotionVecEnv
from tests.support.paths import ROOT

# `train` never returns, so the script exits after the first save.
TRAIN_ONCE = """
import pathlib, sys
from safetensors.torch import save_model
from experiments.peers import {peer}, task

def save_and_exit(saver, module, sample_count):
    save_model(module, sys.argv[1])
    sys.exit(0 if sample_count else "no samples")

task.PeriodicSaver.save_if_due = save_and_exit
{peer}.train(0, pathlib.Path(sys.argv[1]))
"""


def test_rllibs_environment_steps_with_the_tasks_settings():
    env = rllib._Env({"num_envs": 2})
    env.reset(seed=0)
    observations, rewards, *_ = env.step(np.zeros(env.action_space.shape))
    assert env.world.settings.reward == task.SETTINGS.reward
    assert observations.shape == env.observation_space.shape and rewards.all()


@pytest.mark.slow
@pytest.mark.parametrize("peer", ["rsl", "rllib"])
def test_a_peer_trains_and_its_saved_policy_controls_the_environment(peer, tmp_path):
    if peer == "rsl":
        pytest.importorskip("rsl_rl")
    path = tmp_path / "policy.safetensors"
    script = TRAIN_ONCE.format(peer=peer)
    subprocess.run([sys.executable, "-c", script, path], cwd=ROOT, check=True, timeout=600)
    confine_to_loopback()
    controller = importlib.import_module(f"experiments.peers.{peer}").load_controller(path, 2)
    env = LocomotionVecEnv(task.SETTINGS, 2, seed=0)
    env.reset()
    actions = controller(env, 0)
    assert actions.shape == env.actions.shape and np.isfinite(actions).all() and actions.any()
    # The same observation gives another action, because the hidden state has advanced.
    assert not np.array_equal(actions, controller(env, 1))
