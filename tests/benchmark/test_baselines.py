"""The baseline does the work that it is compared with."""

import numpy as np

from omniloco_ray.benchmark.baselines import PlainLoop
from omniloco_ray.policy.files import read_policy


def test_the_plain_loop_walks_at_the_commanded_speed():
    loop = PlainLoop(read_policy("blind"))
    for _ in range(200):
        loop.step()
    np.testing.assert_allclose(loop.data.qpos[:3], [1.9, 0, 0.85], atol=0.3)
