"""The table and the figure of results against the values of one setting."""

from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from omniloco_ray.evaluation.course_summary import COURSE_METRICS
from omniloco_ray.evaluation.figure import COLOURS, draw_panels, get_main_metric
from omniloco_ray.evaluation.statistics import Results
from omniloco_ray.evaluation.tables import TERRAIN_METRICS, Table, format_metric
from omniloco_ray.evaluation.task import CellResult

# The title, scale and decimals of each metric.
_COLUMNS = {
    **{key: COURSE_METRICS[key] for key in ("crossed", "success")},
    "progress": TERRAIN_METRICS["progress"],
    "forward_m": ("Step forward, m", 1, 2),
    "sideways_m": ("Step sideways, m", 1, 2),
    "backward_m": ("Step backward, m", 1, 2),
}
_MARKERS = "os^"
_PANEL_SIZE_IN = (4.4, 3.2)


def _iterate_variations(results: Results) -> Iterator[tuple[str, str, CellResult]]:
    """Yield the task name, policy name and `vary` entry, grouped by task."""
    for task_name in next(iter(results.values())):
        for policy_name, task_results in results.items():
            if variation := task_results[task_name].get("vary"):
                yield task_name, policy_name, variation


def format_value(value: Any) -> str:
    """Format a setting's value. A range with equal bounds is one number."""
    if isinstance(value, list) and len(value) == 2 and value[0] == value[1]:
        value = value[0]
    return f"{value:g}" if isinstance(value, float) else str(value)


def build_variation_tables(results: Results) -> list[Table]:
    """Return the table of the varied setting, or no table if none was varied."""
    variations = list(_iterate_variations(results))
    if not variations:
        return []
    points = [
        ([task_name, policy_name, format_value(point["value"])], point)
        for task_name, policy_name, variation in variations
        for point in variation["points"]
    ]
    columns = {key: column for key, column in _COLUMNS.items() if any(key in p for _, p in points)}
    rows = [
        [*labels, *(format_metric(point, key, *column[1:]) for key, column in columns.items())]
        for labels, point in points
    ]
    header = ["Terrain", "Policy", "Value", *(title for title, _, _ in columns.values())]
    note = "With 95 % intervals. Every value has the same seeds."
    return [Table(f"Against {variations[0][2]['key']}", note, header, rows, label_column_count=3)]


def _get_line_style(policy_index: int) -> dict[str, Any]:
    cycle_index, colour_index = divmod(policy_index, len(COLOURS))
    return {"color": COLOURS[colour_index], "marker": _MARKERS[cycle_index % len(_MARKERS)]}


def _draw_curve(axes: Axes, task_name: str, variation: CellResult, policy_index: int) -> None:
    points = variation["points"]
    labels = [format_value(point["value"]) for point in points]
    try:
        positions = np.array(labels, float)
    except ValueError:
        # Ranges and names have no position on a number line.
        positions = np.arange(len(labels), dtype=float)
    key = get_main_metric(task_name, points[0])
    title, scale, _ = _COLUMNS[key]
    order = positions.argsort()
    values = scale * np.array([point[key] for point in points])
    bounds = scale * np.array([point.get(f"{key}_interval", [point[key]] * 2) for point in points])
    style = _get_line_style(policy_index)
    axes.plot(positions[order], values[order], **style)
    axes.fill_between(positions[order], *bounds[order].T, color=style["color"], alpha=0.2, lw=0)
    axes.set_xticks(positions, labels)
    axes.set(xlabel=variation["key"], ylabel=title)
    if scale == 100:
        axes.set_ylim(-3, 103)


def draw_variation(results: Results) -> bytes | None:
    """Return a PNG of each task's main metric against the varied setting, or None without one."""
    task_names = list(dict.fromkeys(name for name, _, _ in _iterate_variations(results)))
    if not task_names:
        return None

    def draw_panel(axes: Axes, task_name: str) -> None:
        for policy_index, task_results in enumerate(results.values()):
            _draw_curve(axes, task_name, task_results[task_name]["vary"], policy_index)
        axes.set_title(PurePath(task_name).name, loc="left", fontweight="bold")
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(axis="y", color="#e4e4e4")

    legend = {name: Line2D([], [], **_get_line_style(index)) for index, name in enumerate(results)}
    return draw_panels(task_names, draw_panel, legend, 3, _PANEL_SIZE_IN)
