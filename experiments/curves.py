"""Draw the learning curves of PPO runs, each of which continues the previous one.

python -m experiments.curves RUN/teacher [LATER/teacher ...] --out curves.png
"""

import argparse
import json
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from omniloco_robot.common.schema import expand_user_path

_PANELS = {
    "Training episodes, with exploration noise": ("survival", "progress"),
    "Highest step, m": ("step/forward_m", "step/sideways_m", "step/backward_m"),
    "Flight crossed, of 20 attempts": ("flight/crossed",),
}
_MAX_POINTS = 120


def _concatenate_metrics(directories: list[Path]) -> tuple[list[dict[str, float]], list[float]]:
    """Return all metrics with cumulative `core_hours`, and the core-hours at each run's end."""
    rows: list[dict[str, float]] = []
    end_hours = [0.0]
    for directory in directories:
        for line in (directory / "metrics.jsonl").read_text(encoding="utf-8").splitlines():
            row = json.loads(line)
            rows.append(row | {"core_hours": end_hours[-1] + row["core_seconds"] / 3600})
        end_hours.append(rows[-1]["core_hours"])
    return rows, end_hours[1:]


def draw_curves(directories: list[Path]) -> Figure:
    """Plot the stage directories' metrics against core-hours, one run after another."""
    rows, end_hours = _concatenate_metrics(directories)
    figure = Figure((11, 3.2), dpi=110, layout="constrained")
    for panel_number, (title, names) in enumerate(_PANELS.items(), 1):
        axes = figure.add_subplot(1, len(_PANELS), panel_number)
        for name in names:
            if points := [(row["core_hours"], row[name]) for row in rows if name in row]:
                bins = np.array_split(points, min(len(points), _MAX_POINTS))
                hours, values = np.transpose([bin_points.mean(axis=0) for bin_points in bins])
                axes.plot(hours, values, label=name.split("/")[-1].removesuffix("_m"))
                axes.legend(frameon=False, loc="lower right", ncols=3, fontsize=8)
        for end in end_hours[:-1]:
            axes.axvline(end, color="#999999", linestyle=":")
        axes.set(title=title, xlabel="Core-hours", ylim=(0, None))
        axes.spines[["top", "right"]].set_visible(False)
    return figure


def main() -> None:
    """Write the curves of the directories on the command line to `--out`."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directories", nargs="+", type=expand_user_path, metavar="STAGE_DIRECTORY")
    parser.add_argument("--out", type=expand_user_path, required=True)
    arguments = parser.parse_args()
    draw_curves(arguments.directories).savefig(arguments.out)


if __name__ == "__main__":
    main()
