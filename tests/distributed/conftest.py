import pytest

from omniloco_ray.distributed.pool import open_pool


@pytest.fixture(scope="module")
def pool():
    with open_pool(2) as pool:
        yield pool
