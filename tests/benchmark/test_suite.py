"""`omniloco bench` from end to end."""

import json

import pytest

from omniloco_ray.cli import main
from omniloco_ray.software_in_loop.subprocesses import has_realsense


@pytest.mark.slow
def test_bench_accounts_for_each_stages_cost_beside_the_plain_loop(tmp_path):
    flags = ["--seconds", "1", "--workers", "0", "--robots", "16", "--gymnasium-robots", "1", "2"]
    assert main(["bench", *flags, "--json", str(tmp_path / "bench.json")]) == 0
    results = json.loads((tmp_path / "bench.json").read_text())
    assert list(results["training"]) == ["blind", "teacher", "student"]
    for rows in results["training"].values():
        assert list(rows) == ["default", "16"]
        for row in rows.values():
            total_us = row["plain_loop_us"] / row["times_plain_loop"]
            assert 0 < row["sampling_us"] < row["sampling_us"] + row["learning_us"] < total_us
    assert "four depth views" in results["parts_us"]["16"]
    assert {"ramps", "walled_stairs", "course file"} < results["gymnasium_us"].keys()
    for row in results["gymnasium_us"].values():
        assert list(row) == ["1", "2"]
        assert list(row["2"]) == ["step", "height_map", "depth", "reset"]
    latencies = results["robot"]["latency"]
    assert len(latencies) == 1 + has_realsense()
    for row in latencies.values():
        assert row["count"] == 50 and 0 < row["median_ms"] <= row["p99_ms"]
