"""The unordered map, on a private cluster of two CPUs."""

import os
import signal
import time
from itertools import pairwise

import pytest

from omniloco_ray.distributed.pool import Pool
from omniloco_ray.evaluation.jobs import plan_jobs, run_job
from omniloco_ray.policy.files import read_policy
from omniloco_robot.common.schema import UserError

pytestmark = pytest.mark.slow


def test_results_are_yielded_with_their_index_as_they_finish(pool, tmp_path):
    release_path = tmp_path / "release"

    def wait_if_blocked(name):
        deadline_s = time.monotonic() + 60
        while name == "blocked" and not release_path.exists() and time.monotonic() < deadline_s:
            time.sleep(0.01)
        return name

    results = pool.map_unordered(wait_if_blocked, ["blocked", "second", "third"])
    assert [next(results), next(results)] == [(1, "second"), (2, "third")]
    release_path.touch()
    assert list(results) == [(0, "blocked")]


def test_a_pool_runs_at_most_its_number_of_workers_even_with_free_cpus(pool):
    def time_sleep(duration_s):
        start_time_s = time.time()
        time.sleep(duration_s)
        return start_time_s, time.time()

    intervals = sorted(dict(Pool(1, on_ray=True).map_unordered(time_sleep, [0.3] * 4)).values())
    assert len(intervals) == 4
    assert all(end_s <= next_start_s for (_, end_s), (next_start_s, _) in pairwise(intervals))


def test_a_user_error_is_reraised_unwrapped_and_other_errors_keep_their_type(pool):
    def raise_error(error):
        raise error

    with pytest.raises(UserError) as raised:
        list(pool.map_unordered(raise_error, [UserError("invalid job")]))
    assert type(raised.value) is UserError and str(raised.value) == "invalid job"
    with pytest.raises(ZeroDivisionError):
        list(pool.map_unordered(raise_error, [ZeroDivisionError()]))


def test_evaluation_gives_the_same_results_on_ray_as_in_one_process(pool):
    jobs = plan_jobs(read_policy("blind"), "easy", 55, 0, "fast")
    assert dict(pool.map_unordered(run_job, jobs)) == dict(enumerate(map(run_job, jobs)))


def test_a_job_whose_process_dies_is_retried_and_then_fails(pool, tmp_path):
    from ray.exceptions import WorkerCrashedError

    def crash_unless_present(marker_path):
        if not marker_path.exists():
            (tmp_path / "crashed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return "finished"

    assert list(pool.map_unordered(crash_unless_present, [tmp_path / "crashed"])) == [
        (0, "finished")
    ]
    with pytest.raises(WorkerCrashedError):
        list(pool.map_unordered(crash_unless_present, [tmp_path / "absent"]))
