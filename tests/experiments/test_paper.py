"""The paper's experiments, with minimal budgets."""

import json
import runpy
import sys

import pytest

from experiments.table3.report import print_results
from experiments.table3.runs import ARMS
from omniloco_ray.config.loading import apply_flags, load_config
from omniloco_ray.policy.files import read_policy
from tests.support.training import TINY, read_metrics


@pytest.fixture
def run_experiment(monkeypatch, tmp_path):
    def apply_tiny_flags(settings, flags):
        return apply_flags(apply_flags(settings, TINY), flags)

    monkeypatch.setattr("omniloco_ray.cli.train.apply_flags", apply_tiny_flags)

    def run_module(name, flags):
        argv = [name, "--out", str(tmp_path), "--workers", "0", *flags.split()]
        monkeypatch.setattr(sys, "argv", argv)
        with pytest.raises(SystemExit, match=r"^0$"):
            runpy.run_module(f"experiments.{name}", run_name="__main__")

    return run_module


def read_optimiser(directory):
    return load_config(str(directory / "config.toml"))[directory.name].learner.optimiser


@pytest.mark.slow
@pytest.mark.parametrize("budget", ["--core-minutes 0.001", "--paper --samples 1"])
def test_table_3_trains_each_ablation_and_resumes_without_repeating_work(
    run_experiment, tmp_path, budget
):
    flags = f"--seeds 1 --points 1 --episodes 1 {budget}"
    run_experiment("table3", flags)
    results = json.loads((tmp_path / "table3.json").read_text())
    for arm, result in zip(ARMS, results, strict=True):
        directory = tmp_path / f"{arm.name}-1" / arm.stage
        has_prior = any(name.startswith("blind") for name in read_policy(str(directory)).weights)
        assert has_prior == (arm.name not in ("teacher-no-prior", "student-neither"))
        assert (read_metrics(directory)[-1].get("loss/relabelled", 0) > 0) == (
            arm.name == "student"
        )
        assert read_optimiser(directory) == ("adam" if "paper" in budget else "muon")
        assert result["final"]["samples"] == read_metrics(directory)[-1]["samples"]
    modification_times = {path: path.stat().st_mtime_ns for path in tmp_path.glob("*/*/*.json*")}
    run_experiment("table3", flags)
    assert modification_times == {path: path.stat().st_mtime_ns for path in modification_times}
    assert (tmp_path / "table3.png").stat().st_size > 10_000


def test_table_3_compares_at_equal_samples_and_finds_when_a_threshold_was_reached(capsys):
    def make_result(arm, samples):
        curve = [
            {
                "samples": point * samples,
                "core_seconds": 60 * point,
                "success": 0.2 * point,
                "progress": 1,
            }
            for point in range(1, 4)
        ]
        return {"arm": arm.name, "seed": 1, "curve": curve, "final": curve[-1]}

    print_results([make_result(arm, 2e6 if arm.flags else 1e6) for arm in ARMS])
    rows = {line.split()[0]: line for line in capsys.readouterr().out.splitlines() if line.strip()}
    assert "60 (60-60) at 3.00 M" in rows["teacher"] and "3.00 M, 3" in rows["teacher"]
    slower = rows["teacher-no-prior"]
    assert "30 (30-30) at 3.00 M" in slower and "6.00 M, 3" in slower and "not reached" in slower


@pytest.mark.slow
@pytest.mark.parametrize("budget", ["", "--paper"])
def test_fig_4_and_the_step_heights_share_their_policies(run_experiment, tmp_path, budget):
    run_experiment("fig4", f"--minutes 1e-6 --episodes 1 {budget}")
    assert read_optimiser(tmp_path / "blind-terrain/blind") == ("adam" if budget else "muon")
    results = json.loads((tmp_path / "fig4.json").read_text())
    assert list(results) == ["blind", "blind-terrain", "teacher", "student"]
    assert "level/stairs" in read_metrics(tmp_path / "blind-terrain/blind")[0]
    run_experiment("step_heights", f"--minutes 1e-6 {budget}")
    assert len(read_metrics(tmp_path / "teacher")) == 1
    # A policy cannot climb after one iteration.
    assert json.loads((tmp_path / "step_heights.json").read_text())["student"]["forward_m"] == 0
    assert all((tmp_path / f"{name}.png").exists() for name in ("fig4", "step_heights", "curves"))
