"""Evaluation of the race's saved policies."""

import json
import shutil
import sys

from experiments import race
from omniloco_ray.distributed.pool import open_pool
from omniloco_ray.policy.files import find_policy


def test_the_time_to_walk_is_that_of_the_first_policy_that_walks(tmp_path, monkeypatch):
    (directory := tmp_path / "omniloco-1").mkdir()
    for seconds in (20, 100):
        shutil.copy(find_policy("shipped:blind"), directory / f"{seconds:06}.safetensors")
    monkeypatch.setattr(race, "_EPISODE_COUNT", 2)
    monkeypatch.setattr(race, "open_pool", lambda workers: open_pool(0))
    flags = ["--out", str(tmp_path), "--runners", "omniloco", "--seeds", "1"]
    monkeypatch.setattr(sys, "argv", ["race", *flags])
    race.main()
    [result] = json.loads((tmp_path / "results.json").read_text())
    assert (result["walks"], result["seconds"], result["simulator"]) == (True, 20, "reference")
