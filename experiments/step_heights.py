"""Train the three stages, and find the highest step that each climbs in each direction."""

import argparse
from pathlib import Path

from matplotlib.figure import Figure

from experiments.commands import evaluate_cached, run_experiment
from experiments.policies import make_policies_parser, train_policies
from omniloco_ray.evaluation import courses
from omniloco_ray.evaluation.statistics import CellResult
from omniloco_ray.storage.files import write_json
from omniloco_robot.common.console import console, print_table


def _plot_successes(results: dict[str, CellResult], path: Path) -> None:
    figure = Figure((11, 3.2), dpi=110, layout="constrained")
    panels = figure.subplots(1, len(courses.DIRECTIONS), sharey=True)
    for axes, (direction, paper_m) in zip(panels, courses.PAPER_STEP_M.items(), strict=True):
        for name, result in results.items():
            levels = result["ladder"][direction]
            axes.plot(
                *([level[key] for level in levels] for key in ("height_m", "passed")),
                ".-",
                label=name,
            )
        axes.axvline(paper_m, color="#999999", linestyle=":", label="the paper")
        axes.set(title=direction, xlabel="Step height, m", xlim=(0, None))
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel(f"Successes of {courses.STEP_TRIES} attempts")
    panels[-1].legend(frameon=False)
    figure.savefig(path)


def measure_step_heights(arguments: argparse.Namespace) -> None:
    """Train and evaluate the policies, then write `step_heights.json` and its plot."""
    output_directory = arguments.out
    results = {
        name: evaluate_cached(
            output_directory, policy, ["step"], 1, "reference", arguments.workers
        )["step"]
        for name, policy in train_policies(arguments, with_baseline=False).items()
    }
    heights = {
        name: [result[f"{direction}_m"] for direction in courses.DIRECTIONS]
        for name, result in results.items()
    }
    heights["the paper, on hardware"] = list(courses.PAPER_STEP_M.values())
    rows = [[name, *(f"{height:.2f}" for height in row)] for name, row in heights.items()]
    print_table("Highest step", "In metres.", ["Policy", *courses.DIRECTIONS], rows)
    write_json(output_directory / "step_heights.json", results)
    _plot_successes(results, output_directory / "step_heights.png")
    console.print(f"Curves: {output_directory / 'step_heights.png'}")


if __name__ == "__main__":
    run_experiment(make_policies_parser("step_heights", __doc__), measure_step_heights)
