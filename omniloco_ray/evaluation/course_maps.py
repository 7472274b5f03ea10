"""Courses from above, with each episode's path and where it failed."""

from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import AsinhNorm
from matplotlib.lines import Line2D

from omniloco_ray.evaluation.figure import draw_panels
from omniloco_ray.evaluation.measurements import EpisodeRecord
from omniloco_ray.evaluation.protocol import get_task
from omniloco_ray.evaluation.task import Task
from omniloco_ray.sim.terrain import Terrain
from omniloco_ray.sim.terrain_batch import compute_terrain_heights

_PANEL_SIZE_IN = (5.4, 3.4)
_MARGIN_M = 2.0
_PIXELS_PER_SIDE = 500
_LINEAR_HEIGHT_M = 0.2
_HEIGHT_TICKS_M = (-4, -2, -1, -0.5, -0.2, 0, 0.2, 0.5, 1, 2, 4)
_MIN_ASPECT = 1.6
_PATH_STYLE: dict[str, Any] = {"color": "#0072B2", "linewidth": 0.8}
_ROUTE_STYLE: dict[str, Any] = {
    "color": "black",
    "linewidth": 1,
    "linestyle": "--",
    "marker": "D",
    "markersize": 3,
}
_FAILURE_STYLES: dict[str, dict[str, Any]] = {
    "fell": {"color": "#D7191C", "marker": "x", "markeredgewidth": 1.6, "linestyle": ""},
    "timed out": {"color": "#7B3294", "marker": "o", "fillstyle": "none", "linestyle": ""},
}


def classify_failure(record: EpisodeRecord) -> str | None:
    """Return "fell", "timed out" if the episode missed its goal without a fall, or None."""
    if not record["success"]:
        return "fell"
    return None if record.get("passed", True) else "timed out"


def _draw_heights(axes: Axes, terrain: Terrain, points_m: np.ndarray) -> None:
    """Draw the terrain around the (n, 2) `points_m`, and limit the axes to it."""
    centre_m = (points_m.min(axis=0) + points_m.max(axis=0)) / 2
    half_size_m = np.ptp(points_m, axis=0) / 2 + _MARGIN_M
    half_size_m[0] = max(half_size_m[0], _MIN_ASPECT * half_size_m[1])
    x_m, y_m = np.linspace(centre_m - half_size_m, centre_m + half_size_m, _PIXELS_PER_SIDE).T
    heights_m = compute_terrain_heights(terrain, x_m, y_m[:, None])
    image = axes.imshow(
        heights_m,
        "YlOrBr",
        origin="lower",
        extent=(x_m[0], x_m[-1], y_m[0], y_m[-1]),
        # Low parts must stay visible beside a wall.
        norm=AsinhNorm(_LINEAR_HEIGHT_M, min(heights_m.min(), 0), max(heights_m.max(), 0.5)),
    )
    axes.figure.colorbar(
        image,
        cax=axes.inset_axes((1.02, 0, 0.025, 1)),
        label="height, m",
        ticks=_HEIGHT_TICKS_M,
        format="%g",
    )
    axes.autoscale(False)


def draw_course(axes: Axes, task: Task, records: list[EpisodeRecord]) -> None:
    """Draw the fixed terrain and the route of `task`, and the paths of its `records`."""
    paths_m = [np.array(record["path_m"]) for record in records]
    route_m = task.route.get_points_m() if task.route else np.zeros((1, 2))
    # A route without a goal leads far beyond the obstacle.
    visible_m = np.vstack([*paths_m, route_m if task.ends_at_goal else route_m[:1]])
    _draw_heights(axes, task.terrain or Terrain(), visible_m)
    opacity = max(0.2, len(records) ** -0.3)
    axes.add_collection(LineCollection(paths_m, alpha=opacity, **_PATH_STYLE))
    axes.plot(*route_m.T, **_ROUTE_STYLE)
    for failure, style in _FAILURE_STYLES.items():
        ends_m = [record["path_m"][-1] for record in records if classify_failure(record) == failure]
        axes.plot(*np.reshape(ends_m, (-1, 2)).T, label=failure, **style)
    axes.set(xlabel="x, m", ylabel="y, m")


def draw_course_maps(episodes: Mapping[tuple[str, str], list[EpisodeRecord]]) -> bytes | None:
    """Return a PNG with a map for each policy and course in `episodes`, or None without any."""
    tasks = {name: get_task(name) for name in dict.fromkeys(name for _, name in episodes)}
    keys = [
        key for name, task in tasks.items() if task.terrain for key in episodes if key[1] == name
    ]
    if not keys:
        return None

    def draw_panel(axes: Axes, key: tuple[str, str]) -> None:
        policy_name, task_name = key
        draw_course(axes, tasks[task_name], episodes[key])
        axes.set_title(f"{PurePath(task_name).name}: {policy_name}", loc="left", fontweight="bold")

    styles = {"route": _ROUTE_STYLE, "path": _PATH_STYLE, **_FAILURE_STYLES}
    legend = {label: Line2D([], [], **style) for label, style in styles.items()}
    return draw_panels(keys, draw_panel, legend, 2 if len(keys) in (2, 4) else 3, _PANEL_SIZE_IN)
