"""CPU timing of a function."""

import time

import pytest

from omniloco_ray.benchmark.timing import measure_cpu_microseconds


def test_the_mean_excludes_the_warm_up_call(monkeypatch):
    durations_s = iter([100, 1, 2, 3, 100])
    elapsed_s = []
    monkeypatch.setattr(time, "process_time", lambda: sum(elapsed_s))
    mean_us = measure_cpu_microseconds(lambda: elapsed_s.append(next(durations_s)), duration_s=5)
    assert mean_us == pytest.approx(2e6)
