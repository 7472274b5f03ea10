import gc
import os
from pathlib import Path

import hypothesis
import pytest
import torch

from omniloco_ray.policy.export import export_policy
from omniloco_ray.policy.files import load_policy

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=20)
hypothesis.settings.load_profile("seeded")
torch.set_num_threads(1)


@pytest.fixture(scope="session")
def blind_bundle(tmp_path_factory):
    return export_policy(load_policy("blind"), tmp_path_factory.mktemp("blind é"))


@pytest.fixture(scope="session")
def student_bundle(tmp_path_factory):
    return export_policy(load_policy("student"), tmp_path_factory.mktemp("student é"))


@pytest.fixture
def disable_gc():
    """Disable garbage collection, whose pauses exceed the runner's state timeout."""
    gc.disable()
    yield
    gc.enable()


@pytest.fixture(scope="session")
def lab_files():
    """The directory with the laboratory's `lab-model.xml` and `lab-policy.npz`."""
    if "OMNILOCO_LAB_FILES" not in os.environ:
        pytest.skip("OMNILOCO_LAB_FILES is not set")
    return Path(os.environ["OMNILOCO_LAB_FILES"])
