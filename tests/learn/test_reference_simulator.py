"""Training in MuJoCo."""

import subprocess
import sys

import numpy as np
import pytest
import tomli_w

from omniloco_ray.config.loading import load_config
from omniloco_ray.learn.trainer import Trainer
from omniloco_ray.learn.worker_group import LocalWorkerGroup
from omniloco_ray.sim.mujoco_backend import MujocoPhysics
from omniloco_ray.sim.physics import FastPhysics
from omniloco_ray.storage.tensor_files import load_state_file, save_state_file
from tests.support.training import make_tiny_stage_spec, read_metrics, weights_are_equal

# A tilt limit of one degree makes robots fall, so that retries are under way at the checkpoint.
SMALL = {
    "ppo": {
        "robots": 4,
        "chunk_steps": 10,
        "minibatches": 2,
        "retries": 2,
        "rewind_steps": [10, 10],
    },
    "dagger": {"robots": 4, "minibatch_chunks": 4, "updates": 1, "replay_mb": 2},
    "network": {"resnet_width": 4},
    "episode": {"steps": 45, "grace_steps": 12, "max_tilt_deg": 1},
    "probe_samples": 0,
}


def run_omniloco(*arguments):
    subprocess.run([sys.executable, "-m", "omniloco_ray", *map(str, arguments)], check=True)


def get_collector(trainer):
    return trainer.worker_group.workers[0].collector


@pytest.mark.parametrize("stage", ["blind", "teacher", "student"])
def test_a_checkpoint_resumes_bit_for_bit(tmp_path, stage):
    stage_spec = make_tiny_stage_spec(stage, sim="reference", **SMALL)
    uninterrupted = Trainer(stage_spec, LocalWorkerGroup, 1)
    assert isinstance(get_collector(uninterrupted).env.physics, MujocoPhysics)
    metrics = [uninterrupted.iterate() for _ in range(3)]
    assert (metrics[-1]["retry_share"] > 0) == (stage != "student")
    save_state_file(tmp_path / "state", "checkpoint", uninterrupted.state_dict())
    checkpoint = load_state_file(tmp_path / "state", "checkpoint")
    resumed = Trainer(stage_spec, LocalWorkerGroup, 1, checkpoint)
    for trainer in (uninterrupted, uninterrupted, resumed, resumed):
        trainer.iterate()
    weights = [
        trainer.learner.loss_module.get_flat_weights() for trainer in (uninterrupted, resumed)
    ]
    np.testing.assert_array_equal(*weights)
    states = [
        get_collector(trainer).env.get_episode_states() for trainer in (uninterrupted, resumed)
    ]
    np.testing.assert_array_equal(*states)


def test_a_phase_switches_to_mujoco_and_resumes_there():
    phases = [{"from_samples": 1, "sim": "reference"}]
    stage_spec = make_tiny_stage_spec("blind", phases=phases, **SMALL)
    trainer = Trainer(stage_spec, LocalWorkerGroup, 1)
    assert isinstance(get_collector(trainer).env.physics, FastPhysics)
    trainer.iterate()
    # This checkpoint is from before the new environments' first reset.
    resumed = Trainer(stage_spec, LocalWorkerGroup, 1, trainer.state_dict())
    assert isinstance(get_collector(resumed).env.physics, MujocoPhysics)
    assert resumed.iterate()["reward"] == trainer.iterate()["reward"]


def test_only_the_paper_preset_trains_in_mujoco():
    for preset, expected in (("paper", "reference"), ("default", "fast"), ("quick", "fast")):
        assert {settings.sim for settings in load_config(preset).values()} == {expected}


@pytest.mark.slow
def test_every_stage_trains_and_resumes_on_ray(tmp_path):
    config_path = tmp_path / "small.toml"
    config_path.write_text(tomli_w.dumps(SMALL | {"worker_robots": 2, "straggler_s": 600}))
    flags = ["--config", config_path, "--sim", "reference", "--workers", 2, "--resume"]
    run_omniloco("train", "all", "--out", tmp_path / "uninterrupted", "--samples", 100, *flags)
    run_omniloco("train", "blind", "--out", tmp_path / "resumed", "--samples", 50, *flags)
    run_omniloco("train", "all", "--out", tmp_path / "resumed", "--samples", 100, *flags)
    for stage in ("blind", "teacher", "student"):
        assert read_metrics(tmp_path / "resumed" / stage)[-1]["workers"] == 2
        assert weights_are_equal(tmp_path / "uninterrupted" / stage, tmp_path / "resumed" / stage)
