"""The height-map and depth encoders."""

import numpy as np
import pytest
import torch

from omniloco_ray.policy.encoders.depth import build_resnet18
from omniloco_ray.policy.encoders.height_map import MapEncoder
from omniloco_ray.policy.settings import NetworkSettings
from tests.support.environments import make_box_terrain, make_env
from tests.support.training import make_tiny_stage_spec


def test_the_full_width_encoder_has_resnet_18s_convolutions():
    weights = sum(w.numel() for w in build_resnet18(64).parameters() if w.ndim == 4)
    # He et al.'s 11,689,512, less the classifier, batch norms and two of three colour channels.
    assert weights == 11_689_512 - 513_000 - 9_600 - 2 * 64 * 49


@pytest.mark.parametrize("pool", [1, 2])
def test_the_map_encoder_starts_as_a_live_readout_of_the_near_ground(pool):
    encoder = MapEncoder(NetworkSettings(map_pool=pool))
    maps = torch.from_numpy(make_env(make_box_terrain((0.3, 9, -9, 9, 0.25))).get_height_maps())
    with torch.no_grad():
        embedding = encoder(encoder.preprocess(maps))
    patches = embedding[0, :120].reshape(12, 10) / 4
    np.testing.assert_allclose(patches[:8], 0, atol=1e-5)
    np.testing.assert_allclose(patches[8:], 0.25, atol=1e-5)
    assert embedding[0, -1] / 4 == pytest.approx(0.85 - 1.01, abs=1e-5)
    assert encoder.compute_metrics(embedding) == {"encoder_alive": 1}
    lowered = encoder(encoder.preprocess(maps - 5)).detach()
    assert encoder.compute_metrics(lowered) == {"encoder_alive": 127 / 128}


def test_level_ground_normalises_to_a_level_image():
    encoder = make_tiny_stage_spec("student").build_policy().encoder
    heights = (encoder.offset + encoder.scale * torch.from_numpy(make_env().get_depth_images()))[
        0, :, :12
    ] / 3
    np.testing.assert_allclose(heights, 0.85 - 1.01, atol=1e-3)
