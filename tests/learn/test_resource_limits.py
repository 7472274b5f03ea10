"""Memory limits and allocation failures."""

import subprocess
import sys

import numpy as np
import pytest
import torch

from omniloco_ray import process
from omniloco_robot.cli.base import get_exit_status

LIMITED_COMMAND = """
import resource, sys
resource.setrlimit(getattr(resource, sys.argv[1]), (6 * 10**9, 6 * 10**9))
from omniloco_ray.cli import main
sys.exit(main(sys.argv[2:]))
"""


@pytest.mark.parametrize("limit", ["RLIMIT_AS", "RLIMIT_DATA"])
@pytest.mark.slow
def test_frames_too_large_for_the_ulimit_are_rejected_before_training(tmp_path, limit):
    arguments = "train student --workers 0 --cameras.width 848 --cameras.height 480"
    arguments += " --dagger.robots 512 --out"
    command = [sys.executable, "-c", LIMITED_COMMAND, limit, *arguments.split(), tmp_path / "run"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    [line] = result.stderr.splitlines()
    assert result.returncode == 2 and not (tmp_path / "run").exists()
    assert all(part in line for part in ("ulimit", "cameras.width", "dagger.minibatch_chunks"))


@pytest.mark.parametrize(
    ("membership", "limit_files", "expected_bytes"),
    [
        ("0::/", {"memory.max": "1000000\n"}, 1e6),
        ("0::/job/step", {"job/memory.max": "2000000", "job/step/memory.max": "max\n"}, 2e6),
        ("4:memory:/job\n0::/", {"memory/job/memory.limit_in_bytes": "3000000"}, 3e6),
        ("4:memory:/docker/abc", {"memory/memory.limit_in_bytes": "4000000"}, 4e6),
        ("0::/job", {"job/memory.max": "max", "other/memory.max": "1"}, 8e9),
    ],
)
def test_the_memory_limit_is_the_smallest_of_the_machine_and_the_enclosing_cgroups(
    tmp_path, monkeypatch, membership, limit_files, expected_bytes
):
    for name, text in (limit_files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(process, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(process, "_CGROUP_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr("psutil.virtual_memory", lambda: type("Memory", (), {"total": 8e9}))
    assert process.get_memory_limit_bytes() == expected_bytes


@pytest.mark.parametrize("allocate", [np.empty, torch.empty, bytearray])
def test_a_failed_allocation_gives_one_line_and_no_traceback(capsys, allocate):
    assert get_exit_status("omniloco", lambda: allocate(2**58)) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert line.startswith("omniloco: Out of memory")


def test_other_errors_keep_their_traceback():
    with pytest.raises(RuntimeError, match="size"):
        get_exit_status("omniloco", lambda: torch.ones(2) + torch.ones(3))
