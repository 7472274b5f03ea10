"""The metrics of a terrain's episodes, their confidence intervals, and the causes of falls."""

import re
from collections.abc import Sequence

import numpy as np

from omniloco_ray.evaluation.measurements import (
    TRACKING_ERROR_KEYS,
    TRAVEL_DIRECTIONS,
    EpisodeRecord,
)
from omniloco_ray.evaluation.metrics import estimate_metrics, get_column
from omniloco_ray.evaluation.task import CellResult
from omniloco_ray.sim.terminations import FIRST_FALL, TerminationReason

_METRIC_NAMES = (
    "success",
    "collision_episodes",
    "collision_terminations",
    "progress",
    "energy_kj",
    "energy_kj_per_m",
    "footfalls_per_s",
    "repeated_footfalls",
    "obstacles_crossed",
)
FALL_CAUSES = tuple(reason.name.lower() for reason in TerminationReason if reason >= FIRST_FALL)
_EDGE_BIN_BOUNDS_M = (0.03, 0.1, 0.2, 0.3, 0.4, 0.5)
EDGE_BINS = (
    "no edge",
    "under 0.1 m",
    "0.1-0.2 m",
    "0.2-0.3 m",
    "0.3-0.4 m",
    "0.4-0.5 m",
    "over 0.5 m",
)
_HEIGHT_BIN_BOUNDS_M = (0.6, 0.7, 0.8, 0.9)
HEIGHT_BINS = ("0.5-0.6 m", "0.6-0.7 m", "0.7-0.8 m", "0.8-0.9 m", "0.9-0.95 m")


def _compute_mean(values: Sequence[float | None]) -> float | None:
    """Return the mean of the values that are not None, or None if there are none."""
    defined_values = [value for value in values if value is not None]
    return float(np.mean(defined_values)) if defined_values else None


def _compute_metrics(records: list[EpisodeRecord]) -> CellResult:
    result: CellResult = {"episodes": len(records), **estimate_metrics(_METRIC_NAMES, records)}
    for name in TRACKING_ERROR_KEYS:
        result[name] = _compute_mean([record[name] for record in records])
    for name in ("safety_share", "airborne_share", "chatter_rad"):
        result[name] = float(
            np.average(get_column(records, name), weights=get_column(records, "seconds"))
        )
    result["peak_torque_nm"] = {
        match[1]: float(get_column(records, key).max())
        for key in records[0]
        if (match := re.fullmatch("peak_(.+)_nm", key))
    }
    return result


def _count_labels(labels: Sequence[str], values: list[str]) -> dict[str, int]:
    return {label: values.count(label) for label in labels}


def _compute_breakdowns(records: list[EpisodeRecord]) -> CellResult:
    falls = [record for record in records if not record["success"]]
    fall_directions = [fall["travel_at_end"] for fall in falls]
    edge_bins = [
        EDGE_BINS[np.digitize(fall["edge_at_end_m"], _EDGE_BIN_BOUNDS_M)] for fall in falls
    ]
    height_errors = [pair for record in records for pair in record["height_errors"]]
    heights_m, errors_m = np.reshape(height_errors, (-1, 2)).T
    bin_indices = np.digitize(heights_m, _HEIGHT_BIN_BOUNDS_M)
    durations_s = np.sum([record["travel_seconds"] for record in records], axis=0).tolist()
    return {
        "falls_by_cause": _count_labels(FALL_CAUSES, [fall["ending"] for fall in falls]),
        "falls_by_travel": _count_labels(TRAVEL_DIRECTIONS, fall_directions),
        "seconds_by_travel": dict(zip(TRAVEL_DIRECTIONS, durations_s, strict=True)),
        "falls_by_obstacle_height": _count_labels(EDGE_BINS, edge_bins),
        "height_error_by_command_m": {
            label: _compute_mean(errors_m[bin_indices == index].tolist())
            for index, label in enumerate(HEIGHT_BINS)
        },
    }


def summarise_terrain(records: list[EpisodeRecord]) -> CellResult:
    """Return the metrics of episodes with random commands, and the breakdowns of their falls."""
    return _compute_metrics(records) | _compute_breakdowns(records)
