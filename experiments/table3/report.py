"""The table and the plots. A policy's score is its success x progress on `easy`."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from experiments.table3.runs import ARMS, Arm
from omniloco_robot.common.console import print_table

Result = dict[str, Any]
_AXES = {"samples": ("Million samples", 1e6), "core_seconds": ("Core-minutes", 60)}
_SCORE_THRESHOLDS = (0.5, 0.7)


def _get_curves(results: list[Result], arm: Arm, axis: str) -> tuple[np.ndarray, np.ndarray]:
    """Return (seeds, points) arrays of the cost along `axis`, and of the score."""
    curves = [result["curve"] for result in results if result["arm"] == arm.name]
    costs = np.array([[point[axis] for point in curve] for curve in curves]) / _AXES[axis][1]
    return costs, np.array(
        [[point["success"] * point["progress"] for point in curve] for curve in curves]
    )


def _format_cost_to_reach(results: list[Result], arm: Arm, threshold: float) -> str:
    """Format the cost at the first point where the mean score reaches `threshold`."""
    (samples, scores), (minutes, _) = (_get_curves(results, arm, axis) for axis in _AXES)
    if not len(reached := np.flatnonzero(scores.mean(0) >= threshold)):
        return "not reached"
    return f"{samples[:, reached[0]].mean():.2f} M, {minutes[:, reached[0]].mean():.0f}"


def _format_mean_and_range(values: list[float]) -> str:
    return f"{100 * np.mean(values):.0f} ({100 * min(values):.0f}-{100 * max(values):.0f})"


def print_results(results: list[Result]) -> None:
    """Print one row per arm."""
    rows = []
    for arm in ARMS:
        finals = [result["final"] for result in results if result["arm"] == arm.name]
        same_stage_arms = [other for other in ARMS if other.stage == arm.stage]
        common_samples = min(
            _get_curves(results, other, "samples")[0][:, -1].min() for other in same_stage_arms
        )
        curves = zip(*_get_curves(results, arm, "samples"), strict=True)
        common_scores = [np.interp(common_samples, *curve) for curve in curves]
        rows.append(
            [
                arm.name,
                f"{np.mean([final['samples'] for final in finals]) / 1e6:.2f}",
                *(
                    _format_mean_and_range([final[key] for final in finals])
                    for key in ("success", "progress")
                ),
                f"{_format_mean_and_range(common_scores)} at {common_samples:.2f} M",
                *(
                    _format_cost_to_reach(results, arm, threshold)
                    for threshold in _SCORE_THRESHOLDS
                ),
            ]
        )
    header = ["Run", "M samples", "Success", "Progress", "Score at equal samples"]
    note = (
        "Per cent on easy: mean and range over the seeds. Success and progress are from the "
        "reference simulator, and scores (their product) from the fast one. The last columns give "
        "samples and core-minutes."
    )
    print_table(
        "Table III",
        note,
        [*header, *(f"To a score of {threshold:.0%}" for threshold in _SCORE_THRESHOLDS)],
        rows,
    )


def draw_curves(results: list[Result], path: Path) -> None:
    """Plot each stage's scores against samples and core-minutes, and save them to `path`."""
    figure = Figure((10, 6), dpi=100, layout="constrained")
    for row, stage in zip(figure.subplots(2, 2, sharey=True), ("teacher", "student"), strict=True):
        for axes, (axis, (label, _)) in zip(row, _AXES.items(), strict=True):
            for arm in (arm for arm in ARMS if arm.stage == stage):
                costs, scores = _get_curves(results, arm, axis)
                axes.plot(costs.mean(0), 100 * scores.mean(0), marker=".", label=arm.name)
                axes.fill_between(
                    costs.mean(0), 100 * scores.min(0), 100 * scores.max(0), alpha=0.2
                )
            axes.set(xlabel=label, xlim=(0, None), ylim=(0, 100))
            axes.spines[["top", "right"]].set_visible(False)
        row[0].set_ylabel("Success x progress on easy, %")
        row[1].legend(frameon=False)
    figure.savefig(path)
