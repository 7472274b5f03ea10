"""The experiments' command lines."""

import json
import sys

from experiments import curves, race
from experiments.policies import POLICY_NAMES, make_policies_parser, train_policies
from experiments.scale import __main__ as scale
from omniloco_ray.policy.files import find_policy
from tests.support.paths import ROOT


def test_repeated_list_flags_accumulate_and_replace_the_default():
    flags = ["--out", "race", "--runners", "rsl", "--runners", "rllib"]
    arguments = race.make_parser().parse_args([*flags, "--seeds", "1", "--seeds", "2", "3"])
    assert (arguments.runners, arguments.seeds) == (["rsl", "rllib"], [1, 2, 3])
    assert scale.make_parser().parse_args(["--workers", "3", "--workers", "4"]).workers == [3, 4]


def test_shipped_policies_are_found_beside_a_stage_directory_of_the_same_name(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "teacher").mkdir()
    (tmp_path / "teacher/policy.safetensors").touch()
    arguments = make_policies_parser("fig4", None).parse_args(["--out", "out", "--shipped"])
    policies = train_policies(arguments, with_baseline=True)
    assert [find_policy(policy).resolve() for policy in policies.values()] == [
        (ROOT / f"omniloco_ray/pretrained/{name}.safetensors").resolve() for name in POLICY_NAMES
    ]


def test_curves_place_each_run_after_the_previous_one(tmp_path, monkeypatch):
    directories = [tmp_path / "first", tmp_path / "second"]
    for directory, survival in zip(directories, (0.2, 0.6), strict=True):
        directory.mkdir()
        metrics = {"core_seconds": 7200, "survival": survival}
        (directory / "metrics.jsonl").write_text(json.dumps(metrics))
    line = curves.draw_curves(directories).axes[0].lines[0]
    assert line.get_xydata().tolist() == [[2, 0.2], [4, 0.6]]
    path = tmp_path / "curves.png"
    monkeypatch.setattr(sys, "argv", ["curves", *map(str, directories), "--out", str(path)])
    curves.main()
    assert path.read_bytes().startswith(b"\x89PNG")
