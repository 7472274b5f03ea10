from contextlib import closing

import pytest

from tests.support.runtime_harness import HarnessSnapshots


@pytest.fixture(scope="session")
def pd_snapshots(blind_bundle):
    with closing(HarnessSnapshots(blind_bundle, "pd")) as snapshots:
        yield snapshots


@pytest.fixture(scope="session")
def torque_snapshots(blind_bundle):
    with closing(HarnessSnapshots(blind_bundle, "torque")) as snapshots:
        yield snapshots


@pytest.fixture(scope="session", params=["pd", "torque"])
def snapshots(request):
    return request.getfixturevalue(f"{request.param}_snapshots")
