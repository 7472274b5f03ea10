"""Directory locks, and the temporary files of a killed process."""

import signal
import subprocess
import sys

import pytest

from omniloco_ray.storage.locks import lock_directory
from omniloco_ray.storage.tensor_files import save_state_file

# Exceeding the file size limit kills the process inside the write, with no cleanup, like SIGKILL.
KILLED_WRITER = """
import pathlib, resource, signal, sys, numpy
from omniloco_ray.storage.tensor_files import save_state_file
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
save_state_file(pathlib.Path(sys.argv[1]), "checkpoint", {"values": numpy.ones(10_000)})
"""


@pytest.mark.parametrize("name", ["policy.safetensors", "checkpoints/iteration-1.safetensors"])
def test_locking_a_directory_removes_only_a_killed_writers_temporary_files(tmp_path, name):
    (tmp_path / "checkpoints").mkdir()
    save_state_file(tmp_path / "checkpoints/iteration-0.safetensors", "checkpoint", {})
    for other_name in (".lock", ".tmp-notes", "notes.partial"):
        (tmp_path / other_name).touch()
    expected_paths = set(tmp_path.rglob("*"))
    writer = subprocess.run([sys.executable, "-c", KILLED_WRITER, tmp_path / name], check=False)
    assert writer.returncode == -signal.SIGXFSZ and set(tmp_path.rglob("*")) > expected_paths
    with lock_directory(tmp_path):
        assert set(tmp_path.rglob("*")) == expected_paths
