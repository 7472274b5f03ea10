"""Training under bf16 autocast, which torch emulates on a processor without those instructions."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from omniloco_ray.learn.trainer import Trainer
from omniloco_ray.learn.worker_group import LocalWorkerGroup
from tests.support.training import make_tiny_stage_spec, randomise_zero_weights


def compute_update(stage, network, precision):
    learner = {"precision": precision, "optimiser": "adam"}
    stage_spec = make_tiny_stage_spec(stage, network=network, learner=learner)
    start = randomise_zero_weights(stage_spec.build_policy())
    trainer = Trainer(replace(stage_spec, start=start), LocalWorkerGroup, 1)
    before = trainer.learner.loss_module.get_flat_weights()
    trainer.iterate()
    return trainer.learner.loss_module.get_flat_weights() - before


@pytest.mark.parametrize(
    ("stage", "network"),
    [
        ("blind", {}),
        ("teacher", {}),
        ("teacher", {"core": "gru"}),
        ("student", {"depth_encoder": "grid"}),
    ],
)
def test_bf16_makes_nearly_the_update_of_float32(monkeypatch, stage, network):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": True})
    actual, expected = (compute_update(stage, network, name) for name in ("bf16", "fp32"))
    assert 0 < np.linalg.norm(actual - expected) < 0.3 * np.linalg.norm(expected)
