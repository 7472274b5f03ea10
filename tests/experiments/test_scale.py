"""The scaling experiment from end to end, with few repetitions."""

import json
import sys

import pytest

from experiments.scale import __main__ as scale
from experiments.scale import costs
from omniloco_ray.distributed.pool import open_pool


@pytest.mark.slow
def test_the_projection_sums_measured_phases_and_falls_on_a_slower_network(tmp_path, monkeypatch):
    reduced = {"_CHUNK_COUNT": 2, "_IDLE_WORKERS": 2, "_REPEATS": 3, "_IDLE_S": 1}
    for name, value in reduced.items():
        monkeypatch.setattr(costs, name, value)
    # The patches reach only this process, so all but the idle workers run in it.
    monkeypatch.setattr(costs, "open_pool", lambda workers: open_pool(workers or 0))
    monkeypatch.setattr(scale, "open_pool", lambda workers: open_pool(0))
    path = tmp_path / "scale.json"
    flags = ["--workers", "1", "--seconds", "0.1", "--json", str(path)]
    monkeypatch.setattr(sys, "argv", ["scale", *flags])
    scale.main()
    results = json.loads(path.read_text())
    assert results["checks"]["1"]["measured"] > 0
    fast, slow = (results["projections"][f"4 nodes, {rate} Gbit/s"] for rate in (10, 1))
    assert slow["network"] > fast["network"] and slow["speed"] < fast["speed"]
    iteration_s = sum(seconds for phase, seconds in fast.items() if phase != "speed")
    assert 0 < fast["speed"] < 120 * results["costs"]["samples"] / iteration_s
