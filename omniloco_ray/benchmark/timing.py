"""Time a function, or an `omniloco` command."""

import subprocess
import sys
import time
from collections.abc import Callable


def measure_cpu_microseconds(function: Callable[[], object], duration_s: float) -> float:
    """Return the mean CPU time of calls repeated for `duration_s`, after one warm-up call."""
    function()
    call_count = 0
    start_time_s = time.process_time()
    while not call_count or time.process_time() < start_time_s + duration_s:
        function()
        call_count += 1
    return 1e6 * (time.process_time() - start_time_s) / call_count


def measure_command_seconds(*arguments: str) -> float:
    """Return the wall time of `omniloco ARGUMENTS`, from launch to exit."""
    start_time_s = time.perf_counter()
    subprocess.run(
        [sys.executable, "-m", "omniloco_ray", *arguments], stdout=subprocess.DEVNULL, check=True
    )
    return time.perf_counter() - start_time_s
