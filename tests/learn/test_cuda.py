"""The CUDA learner, with the CPU's as its oracle. Skipped without a GPU."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from omniloco_ray.learn.trainer import Trainer
from omniloco_ray.learn.worker_group import LocalWorkerGroup
from tests.support.training import make_tiny_stage_spec, randomise_zero_weights

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="torch finds no GPU")
STAGES = ("blind", "teacher", "student")


def make_trainer(device, stage, saved=None, **flags):
    stage_spec = make_tiny_stage_spec(
        stage, learner={"device": device, "precision": "fp32"}, **flags
    )
    trainer = Trainer(
        replace(stage_spec, start=randomise_zero_weights(stage_spec.build_policy())),
        LocalWorkerGroup,
        2,
        saved,
    )
    assert trainer.learner.loss_module.policy.log_std.device.type == device
    return trainer


def run_update(trainer):
    before = trainer.learner.loss_module.get_flat_weights()
    metrics = trainer.iterate()
    return trainer.learner.loss_module.get_flat_weights() - before, metrics


def assert_same_update(trainer, reference_trainer):
    actual, actual_metrics = run_update(trainer)
    reference, reference_metrics = run_update(reference_trainer)
    assert np.linalg.norm(actual - reference) < 0.1 * np.linalg.norm(reference)
    for name in (name for name in reference_metrics if name.startswith("loss/")):
        assert actual_metrics[name] == pytest.approx(reference_metrics[name], rel=0.01, abs=1e-3), (
            name
        )


@pytest.mark.parametrize(
    ("stage", "flags"),
    [*((stage, {}) for stage in STAGES), ("teacher", {"ppo": {"encoder_learning_share": 1}})],
)
def test_a_gpu_makes_the_update_that_the_cpu_makes(stage, flags):
    assert_same_update(make_trainer("cuda", stage, **flags), make_trainer("cpu", stage, **flags))


@pytest.mark.parametrize("stage", STAGES)
@pytest.mark.parametrize(("first", "second"), [("cuda", "cpu"), ("cpu", "cuda")])
def test_a_checkpoint_moves_between_devices(stage, first, second):
    trainer = make_trainer(first, stage)
    trainer.iterate()
    resumed = make_trainer(second, stage, trainer.state_dict())
    for name, weight in trainer.get_stored_policy().weights.items():
        np.testing.assert_array_equal(resumed.get_stored_policy().weights[name], weight)
    assert_same_update(resumed, trainer)
