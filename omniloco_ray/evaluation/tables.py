"""Results as tables of text, for the terminal and the HTML report."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from omniloco_ray.evaluation.course_summary import COURSE_METRICS
from omniloco_ray.evaluation.field_suite import FIELD_TASKS
from omniloco_ray.evaluation.measurements import TRAVEL_DIRECTIONS
from omniloco_ray.evaluation.protocol import COURSE_REPORTS
from omniloco_ray.evaluation.statistics import Results
from omniloco_ray.evaluation.task import CellResult
from omniloco_ray.evaluation.terrain_summary import EDGE_BINS, FALL_CAUSES, HEIGHT_BINS
from omniloco_ray.sim.settings import is_course_file

TERRAIN_METRICS = {
    "success": COURSE_METRICS["success"],
    "progress": ("Progress, %", 100, 0),
    "collision_episodes": ("Collided, %", 100, 0),
    "collision_terminations": ("Fell after a collision, %", 100, 0),
    "energy_kj": ("Energy, kJ", 1, 2),
    "obstacles_crossed": ("Obstacles crossed", 1, 1),
}
"""The title, scale and decimals of a terrain's headline metrics."""
MISSING = "-"


class Table(NamedTuple):
    """A titled table of formatted values."""

    title: str
    note: str
    header: list[str]
    rows: list[list[str]]
    label_column_count: int = 2
    """The number of leading columns that hold names rather than numbers."""


def _iterate_terrain_results(results: Results) -> Iterator[tuple[str, str, CellResult]]:
    """Yield the task name, policy name and each result with terrain metrics, grouped by task."""
    for task_name in next(iter(results.values())):
        for policy_name, task_results in results.items():
            if "progress" in task_results[task_name]:
                yield task_name, policy_name, task_results[task_name]


def format_metric(result: CellResult, key: str, scale: float = 100, decimals: int = 0) -> str:
    """Format `scale` times the metric `key`, followed by its interval if it has one."""
    if result.get(key) is None:
        return MISSING
    interval = result.get(f"{key}_interval") or ()
    bounds = "-".join(f"{scale * bound:.{decimals}f}" for bound in interval)
    return f"{scale * result[key]:.{decimals}f}" + (f" ({bounds})" if bounds else "")


def _format_number(value: float | None, decimals: int) -> str:
    return MISSING if value is None else f"{value:.{decimals}f}"


def _build_terrain_table(
    results: Results,
    title: str,
    note: str,
    header: list[str],
    format_row: Callable[[CellResult], list[str]],
) -> Table:
    rows = [
        [task_name, policy_name, *format_row(result)]
        for task_name, policy_name, result in _iterate_terrain_results(results)
    ]
    return Table(title, note, ["Terrain", "Policy", *header], rows)


def _format_course_metrics(task_results: dict[str, CellResult]) -> list[str]:
    return [
        format_metric(task_results[name], metric.key, report.scale, report.decimals)
        if name in task_results
        else MISSING
        for name, report in COURSE_REPORTS.items()
        for metric in report.metrics
    ]


def _build_course_table(results: Results) -> Table:
    reports = COURSE_REPORTS.values()
    header = ["Policy", *(metric.column_title for report in reports for metric in report.metrics)]
    rows = [
        [policy_name, *_format_course_metrics(task_results)]
        for policy_name, task_results in results.items()
        if task_results.keys() & COURSE_REPORTS.keys()
    ]
    note = " ".join(report.description for report in reports)
    return Table("Courses", note, header, rows, label_column_count=1)


def _build_route_table(results: Results, title: str, note: str, task_names: list[str]) -> Table:
    """Return a table with those of `COURSE_METRICS` that any of the tasks has."""
    cells = [
        (task_name, policy_name, task_results[task_name])
        for task_name in task_names
        for policy_name, task_results in results.items()
    ]
    columns = {
        key: column
        for key, column in COURSE_METRICS.items()
        if any(key in result for _, _, result in cells)
    }
    rows = [
        [*names, *(format_metric(result, key, *column[1:]) for key, column in columns.items())]
        for *names, result in cells
    ]
    return Table(title, note, ["Course", "Policy", *(c[0] for c in columns.values())], rows)


def _build_route_tables(results: Results) -> list[Table]:
    task_names = list(next(iter(results.values())))
    field_names = [name for name in task_names if name in FIELD_TASKS]
    return [
        _build_route_table(
            results,
            "Field suite",
            "With 95 % intervals. Success is no fall, so stopping counts. Hits are by a toe or a "
            "conrod; up and down, they are for each stair reached.",
            field_names,
        ),
        _build_route_table(
            results,
            "Routes",
            "Crossed is reaching the last waypoint in time without a fall. Success is no fall.",
            [name for name in task_names if is_course_file(name)],
        ),
    ]


def build_headline_tables(results: Results) -> list[Table]:
    """Return the tables of the main terrain and course metrics, omitting an empty one."""
    scores = _build_terrain_table(
        results,
        "Scores",
        "With 95 % intervals. Read success beside progress: a robot that never moves never falls.",
        [title for title, _, _ in TERRAIN_METRICS.values()],
        lambda result: [
            format_metric(result, key, *column[1:]) for key, column in TERRAIN_METRICS.items()
        ],
    )
    tables = [scores, _build_course_table(results), *_build_route_tables(results)]
    return [table for table in tables if table.rows]


def _build_step_height_table(results: Results) -> Table:
    searches = [
        (policy_name, direction, height_results)
        for policy_name, task_results in results.items()
        for result in task_results.values()
        for direction, height_results in result.get("ladder", {}).items()
    ]
    longest_search: list[CellResult] = max((search[2] for search in searches), key=len, default=[])
    rows = []
    for policy_name, direction, height_results in searches:
        pass_counts = [str(result["passed"]) for result in height_results]
        padding = [MISSING] * (len(longest_search) - len(pass_counts))
        rows.append([policy_name, direction, *pass_counts, *padding])
    header = ["Policy", "Direction", *(f"{result['height_m']:.2f} m" for result in longest_search)]
    return Table("Step by height", "Tries out of ten that ended on top.", header, rows)


def build_detail_tables(results: Results) -> list[Table]:
    """Return the non-empty tables of falls, step heights, tracking, gait and torques."""
    motor_names = {
        motor: None
        for _, _, result in _iterate_terrain_results(results)
        for motor in result["peak_torque_nm"]
    }
    tables = [
        _build_terrain_table(
            results,
            "Falls by cause",
            "Episodes that ended in each termination.",
            [cause.replace("_", " ").capitalize() for cause in FALL_CAUSES],
            lambda result: [str(result["falls_by_cause"][cause]) for cause in FALL_CAUSES],
        ),
        _build_terrain_table(
            results,
            "Falls by direction of travel",
            "Falls, and the time for which that direction was commanded.",
            [direction.capitalize() for direction in TRAVEL_DIRECTIONS],
            lambda result: [
                f"{result['falls_by_travel'][direction]} "
                f"in {result['seconds_by_travel'][direction]:.0f} s"
                for direction in TRAVEL_DIRECTIONS
            ],
        ),
        _build_terrain_table(
            results,
            "Falls by obstacle height",
            "The tallest edge within 0.6 m of the fall.",
            [label.capitalize() for label in EDGE_BINS],
            lambda result: [str(result["falls_by_obstacle_height"][label]) for label in EDGE_BINS],
        ),
        _build_step_height_table(results),
        _build_terrain_table(
            results,
            "Tracking errors",
            "Mean error over a stride, from one second after each command. Height errors are in m.",
            ["Speed, m/s", "Yaw rate, rad/s", *(f"Height {label}" for label in HEIGHT_BINS)],
            lambda result: [
                _format_number(result["speed_error_m_s"], 2),
                _format_number(result["yaw_rate_error_rad_s"], 2),
                *(
                    _format_number(result["height_error_by_command_m"][label], 3)
                    for label in HEIGHT_BINS
                ),
            ],
        ),
        _build_terrain_table(
            results,
            "Gait",
            "A repeated footfall is by the same foot as the one before. Chatter is the RMS second "
            "difference of the targets.",
            ["Footfalls a second", "Repeated, %", "Airborne, %", "Chatter, rad", "Energy, kJ/m"],
            lambda result: [
                _format_number(result["footfalls_per_s"], 1),
                _format_number(100 * result["repeated_footfalls"], 1),
                _format_number(100 * result["airborne_share"], 1),
                _format_number(result["chatter_rad"], 3),
                format_metric(result, "energy_kj_per_m", 1, 2),
            ],
        ),
        _build_terrain_table(
            results,
            "Motors",
            "Peak torques in Nm, and the fraction of steps in which Agility's safety layer acted.",
            [*(motor.capitalize() for motor in motor_names), "Safety layer, %"],
            lambda result: [
                *(_format_number(result["peak_torque_nm"].get(motor), 0) for motor in motor_names),
                _format_number(100 * result["safety_share"], 1),
            ],
        ),
    ]
    return [table for table in tables if table.rows]
