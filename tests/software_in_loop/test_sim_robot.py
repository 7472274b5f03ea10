"""`omniloco sim-robot` with the runtime's processes."""

import re
import subprocess
import sys

import pytest

from omniloco_ray.software_in_loop.subprocesses import find_free_address
from tests.support.runtime_harness import needs_realsense


@needs_realsense
@pytest.mark.slow
def test_one_command_takes_the_student_up_the_stairs_through_the_cameras(tmp_path, student_bundle):
    arguments = (
        f"sim-robot --terrain flight --seconds 14 --clock-rate 0.5 --listen {find_free_address()}"
    )
    result = subprocess.run(
        [
            sys.executable,
            "-m",
            "omniloco_ray",
            *arguments.split(),
            "--run",
            student_bundle.directory,
        ],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=200,
    )
    height = re.search(r"is upright, with its pelvis at .* z (\S+) m", result.stdout)
    assert height and float(height[1]) > 10 * 0.17 + 0.7, result.stdout + result.stderr
    assert result.returncode == 0 and len(list(tmp_path.glob("robot-logs/*.csv"))) == 1
