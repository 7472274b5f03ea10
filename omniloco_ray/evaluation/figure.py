"""The paper's Fig. 4, with additional panels for progress and the courses."""

import io
import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import PurePath
from typing import Any, NamedTuple, TypeVar

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.gridspec import SubplotSpec
from matplotlib.patches import Patch

from omniloco_ray.evaluation.field_suite import FIELD_TASKS
from omniloco_ray.evaluation.protocol import COURSE_REPORTS
from omniloco_ray.evaluation.statistics import Results
from omniloco_ray.evaluation.task import CellResult
from omniloco_ray.sim.settings import is_course_file

# The Okabe-Ito palette, which remains distinguishable with colour vision deficiency.
COLOURS = ("#999999", "#E69F00", "#0072B2", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#F0E442")
_HATCHES = ("", "//", "..")
# Metric key, panel title and scale.
_TERRAIN_PANELS = (
    ("success", "Success, %", 100),
    ("progress", "Progress, %", 100),
    ("collision_episodes", "Episodes with a collision, %", 100),
    ("collision_terminations", "Falls after a collision, %", 100),
    ("energy_kj", "Energy, kJ", 1),
)
_ROUTE_PANELS = {"crossed": "Courses crossed, %", "success": "Field suite, success, %"}
_GROUP_WIDTH = 0.8
_PANEL_SIZE_IN = (3.6, 2.9)

PanelT = TypeVar("PanelT")


class _BarGroup(NamedTuple):
    """One metric of one task, with a bar for each policy."""

    label: str
    task_name: str
    key: str


class _Panel(NamedTuple):
    title: str
    scale: float
    groups: list[_BarGroup]


def get_main_metric(task_name: str, result: CellResult) -> str:
    """Return the key of the metric that stands for a task's `result`."""
    if task_name in COURSE_REPORTS:
        return COURSE_REPORTS[task_name].metrics[0].key
    allows_stopping = task_name in FIELD_TASKS and FIELD_TASKS[task_name].allows_stopping
    return "crossed" if "crossed" in result and not allows_stopping else "success"


def _build_panels(task_results: dict[str, CellResult]) -> list[_Panel]:
    task_names = list(task_results)
    terrain_names = [name for name in task_names if "progress" in task_results[name]]
    panels = [
        _Panel(title, scale, [_BarGroup(PurePath(name).name, name, key) for name in terrain_names])
        for key, title, scale in _TERRAIN_PANELS
        if terrain_names
    ]
    for name, report in COURSE_REPORTS.items():
        if name in task_names:
            groups = [_BarGroup(metric.bar_label, name, metric.key) for metric in report.metrics]
            panels.append(_Panel(report.panel_title, report.scale, groups))
    route_names = [
        name
        for name in task_names
        if name not in COURSE_REPORTS and (name in FIELD_TASKS or is_course_file(name))
    ]
    for key, title in _ROUTE_PANELS.items():
        groups = [
            _BarGroup(PurePath(name).name, name, key)
            for name in route_names
            if get_main_metric(name, task_results[name]) == key
        ]
        if groups:
            panels.append(_Panel(title, 100, groups))
    return panels


def _get_bar_style(policy_index: int) -> dict[str, Any]:
    cycle_index, colour_index = divmod(policy_index, len(COLOURS))
    return {"facecolor": COLOURS[colour_index], "hatch": _HATCHES[cycle_index % len(_HATCHES)]}


def _draw_panel(axes: Axes, panel: _Panel, results: Results) -> None:
    title, scale, groups = panel
    bar_width = _GROUP_WIDTH / len(results)
    for policy_index, task_results in enumerate(results.values()):
        values = scale * np.array([task_results[group.task_name][group.key] for group in groups])
        positions = np.arange(len(groups)) + (policy_index + 0.5) * bar_width - _GROUP_WIDTH / 2
        axes.bar(positions, values, bar_width, **_get_bar_style(policy_index))
        for x, group in zip(positions, groups, strict=True):
            if interval := task_results[group.task_name].get(f"{group.key}_interval"):
                axes.plot([x, x], scale * np.array(interval), color="#222222", linewidth=1)
    axes.set_xticks(range(len(groups)), [group.label for group in groups], rotation=25, ha="right")
    axes.set_title(title, loc="left", fontweight="bold")
    axes.set_ylim(0, 104 if scale == 100 else None)
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_axisbelow(True)
    axes.grid(axis="y", color="#e4e4e4")


def draw_panels(
    panels: Sequence[PanelT],
    draw_panel: Callable[[Any, PanelT], None],
    legend: Mapping[str, Artist],
    max_column_count: int,
    panel_size_in: tuple[float, float],
    create_axes: Callable[[Figure, SubplotSpec], Any] = Figure.add_subplot,
) -> bytes:
    """Return a PNG with a grid of `panels` under a legend.

    `draw_panel` receives what `create_axes` returns for the panel's cell of the grid.
    """
    column_count = min(len(panels), max_column_count)
    row_count = math.ceil(len(panels) / column_count)
    size_in = panel_size_in[0] * column_count, panel_size_in[1] * row_count + 0.5
    # Dollar signs in policy and file names must not be parsed as mathtext.
    with matplotlib.rc_context({"text.parse_math": False, "font.size": 9}):
        figure = Figure(size_in, dpi=130, layout="constrained")
        grid = figure.add_gridspec(row_count, column_count)
        for index, panel in enumerate(panels):
            draw_panel(create_axes(figure, grid[index]), panel)
        figure.legend(
            list(legend.values()),
            list(legend),
            loc="outside upper center",
            ncols=max(column_count, 2),
            frameon=False,
        )
        buffer = io.BytesIO()
        figure.savefig(buffer, format="png")
    return buffer.getvalue()


def draw_figure(results: Results) -> bytes:
    """Return bar charts of `results`, encoded as PNG."""
    panels = _build_panels(next(iter(results.values())))
    legend = {name: Patch(**_get_bar_style(index)) for index, name in enumerate(results)}
    draw_panel = partial(_draw_panel, results=results)
    return draw_panels(panels, draw_panel, legend, 4 if len(panels) > 6 else 3, _PANEL_SIZE_IN)
