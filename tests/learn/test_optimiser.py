"""Muon and Adam, with torch's as the oracle."""

import pytest
import torch

from omniloco_ray.config.settings import LearnerSettings
from omniloco_ray.learn.communicator import Communicator
from omniloco_ray.learn.optimiser import Optimiser, orthogonalise


@pytest.mark.parametrize("shape", [(48, 20), (20, 48)])
def test_muon_and_adam_step_as_torchs_do(shape):
    torch.manual_seed(0)
    actual, reference = ([torch.nn.Parameter(torch.zeros(s)) for s in (shape, 7)] for _ in range(2))
    settings = LearnerSettings(max_gradient_norm=1e9)
    optimiser = Optimiser(dict(zip(("matrix", "bias"), actual, strict=True)), str, settings)
    muon = torch.optim.Muon(
        reference[:1], 0.01, weight_decay=0, momentum=0.9, adjust_lr_fn="match_rms_adamw"
    )
    adam = torch.optim.Adam(reference[1:], 0.02, betas=(0.9, 0.99))
    for gradient in torch.randn(3, 48 * 20 + 7):
        optimiser.step(gradient, {"matrix": 0.01, "bias": 0.02}, Communicator())
        reference[0].grad, reference[1].grad = gradient[:-7].view(shape), gradient[-7:]
        muon.step()
        adam.step()
    # torch orthogonalises in bf16.
    assert (actual[0] - reference[0]).norm() < 0.03 * reference[0].norm()
    torch.testing.assert_close(actual[1], reference[1])


def test_orthogonalising_keeps_directions_and_amplifies_no_rounding_error():
    left, _, right = torch.linalg.svd(torch.randn(200, 64, generator=torch.manual_seed(0)), False)
    spectrum = torch.cat([torch.logspace(0, -2, 40), torch.zeros(24)])
    result = left.T @ orthogonalise(left * spectrum @ right) @ right.T
    assert (result - result.diagonal().diag()).abs().max() < 0.01
    assert (result.diagonal()[:40] - 0.94).abs().max() < 0.27
    assert result.diagonal()[40:].abs().max() < 0.01
