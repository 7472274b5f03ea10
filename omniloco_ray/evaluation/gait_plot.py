"""Foot contacts, clearance, speed and height over time, in one episode of each task."""

from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.gridspec import SubplotSpec
from matplotlib.lines import Line2D

from omniloco_ray.evaluation.figure import COLOURS, draw_panels
from omniloco_ray.evaluation.measurements import EpisodeRecord, find_hit_steps
from omniloco_robot.common.joints import POLICY_STEP_S

_PANEL_SIZE_IN = (5.4, 4.2)
_SIDE_LABELS = ("L", "R")
_SIGNAL_LABELS = ("foot\nclearance, m", "speed,\nm/s", "pelvis\nheight, m")
_COMMAND_STYLE: dict[str, Any] = {"color": "black", "linestyle": "--", "linewidth": 0.9}
_HIT_STYLE: dict[str, Any] = {"color": "black", "marker": "v", "markersize": 3.5, "linestyle": ""}
_FALL_STYLE: dict[str, Any] = {
    "color": "#D7191C",
    "marker": "x",
    "markeredgewidth": 1.6,
    "linestyle": "",
}


class GaitPanel(NamedTuple):
    """One episode of a task, with each policy's record of it."""

    task_name: str
    episode_index: int
    records: list[EpisodeRecord]


def select_gait_panels(episodes: Mapping[tuple[str, str], list[EpisodeRecord]]) -> list[GaitPanel]:
    """Return each task's first episode with a `gait_trace`. `episodes` is by policy and task."""
    panels: dict[str, GaitPanel] = {}
    for (_, task_name), records in episodes.items():
        index = next(index for index, record in enumerate(records) if "gait_trace" in record)
        panels.setdefault(task_name, GaitPanel(task_name, index, [])).records.append(records[index])
    return list(panels.values())


def _get_colour(policy_index: int) -> str:
    return COLOURS[policy_index % len(COLOURS)]


def _draw_contacts(axes: Axes, record: EpisodeRecord, policy_index: int) -> None:
    """Draw a row for each foot, with a bar for each stance phase."""
    contacts, hits = (np.array(record["gait_trace"][key]) for key in ("foot_contact", "hit"))
    first_row = len(_SIDE_LABELS) * policy_index
    for side in range(len(_SIDE_LABELS)):
        row = first_row + side
        edges = np.diff(contacts[:, side], prepend=False, append=False)
        starts_s, ends_s = POLICY_STEP_S * np.flatnonzero(edges).reshape(-1, 2).T
        bars = list(zip(starts_s, ends_s - starts_s, strict=True))
        axes.broken_barh(bars, (row - 0.4, 0.8), facecolor=_get_colour(policy_index))
        hit_times_s = POLICY_STEP_S * find_hit_steps(hits[:, [side]])
        axes.plot(hit_times_s, np.full(len(hit_times_s), row), **_HIT_STYLE)
    if not record["success"]:
        axes.plot(record["seconds"], first_row + 0.5, **_FALL_STYLE)


def _draw_signals(all_axes: Sequence[Axes], record: EpisodeRecord, colour: str) -> None:
    clearances_m, motion, commands = (
        np.array(record["gait_trace"][key]) for key in ("foot_clearance", "motion", "command")
    )
    times_s = POLICY_STEP_S * np.arange(1, len(motion) + 1)
    clearance_axes, speed_axes, height_axes = all_axes
    line_style: dict[str, Any] = {"color": colour, "linewidth": 0.9}
    clearance_axes.plot(times_s, clearances_m.max(axis=1), **line_style)
    for values, style in ((motion, line_style), (commands, _COMMAND_STYLE)):
        speed_axes.plot(times_s, np.hypot(*values[:, :2].T), **style)
        height_axes.plot(times_s, values[:, 3], **style)


def draw_gait_panel(all_axes: Sequence[Axes], panel: GaitPanel) -> None:
    """Draw the contacts in the first of `all_axes`, and the signals in the other three."""
    contact_axes, *signal_axes = all_axes
    for policy_index, record in enumerate(panel.records):
        _draw_contacts(contact_axes, record, policy_index)
        _draw_signals(signal_axes, record, _get_colour(policy_index))
    row_labels = _SIDE_LABELS * len(panel.records)
    contact_axes.set_yticks(range(len(row_labels)), row_labels, fontsize=7)
    contact_axes.set_ylim(len(row_labels) - 0.4, -0.6)
    title = f"{PurePath(panel.task_name).name}, episode {panel.episode_index}"
    contact_axes.set_title(title, loc="left", fontweight="bold")
    for axes, label in zip(all_axes, ("foot\ncontact", *_SIGNAL_LABELS), strict=True):
        axes.set_ylabel(label)
        axes.spines[["top", "right"]].set_visible(False)
    signal_axes[-1].set(xlabel="time, s", xlim=(0, None))


def draw_gaits(episodes: Mapping[tuple[str, str], list[EpisodeRecord]]) -> bytes:
    """Return a PNG with a panel for each task in `episodes`, which is by policy and task."""
    policy_names = list(dict.fromkeys(name for name, _ in episodes))
    height_ratios = [max(0.8, 0.5 * len(policy_names)), *[1] * len(_SIGNAL_LABELS)]

    def create_axes(figure: Figure, cell: SubplotSpec) -> Any:
        grid = cell.subgridspec(len(height_ratios), 1, height_ratios=height_ratios, hspace=0)
        return grid.subplots(sharex=True)

    legend = {
        name: Line2D([], [], color=_get_colour(index), linewidth=4)
        for index, name in enumerate(policy_names)
    }
    styles = {"(command)": _COMMAND_STYLE, "(hit)": _HIT_STYLE, "(fall)": _FALL_STYLE}
    legend |= {label: Line2D([], [], **style) for label, style in styles.items()}
    panels = select_gait_panels(episodes)
    return draw_panels(panels, draw_gait_panel, legend, 2, _PANEL_SIZE_IN, create_axes)
