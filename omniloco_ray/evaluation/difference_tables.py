"""Tables of the paired differences between policies."""

from collections.abc import Iterator

from omniloco_ray.evaluation.course_summary import COURSE_METRICS
from omniloco_ray.evaluation.statistics import Results
from omniloco_ray.evaluation.tables import MISSING, TERRAIN_METRICS, Table
from omniloco_ray.evaluation.task import CellResult
from omniloco_ray.evaluation.variation import format_value

_NOTE = (
    "Policy minus baseline over the same episodes, with 95 % intervals. * marks an interval that "
    "excludes 0, as 1 in 20 does by chance. The intervals omit the noise of training."
)
_LABEL_TITLES = ("Terrain", "Policy", "Baseline")
# Each table's title and columns, and the metric that selects its rows.
_TABLES = (
    ("Differences", TERRAIN_METRICS, "progress"),
    ("Differences on courses", COURSE_METRICS, "hits_per_episode"),
)


def format_difference(
    difference: float | None, interval: list[float] | None, scale: float, decimals: int
) -> str:
    """Format `scale` times `difference` and its `interval`, with a * if that excludes 0."""
    if difference is None:
        return MISSING
    value, *bounds = (f"{scale * x:+.{decimals}f}" for x in (difference, *(interval or ())))
    if not interval:
        return value
    return f"{value} ({', '.join(bounds)})" + ("" if interval[0] <= 0 <= interval[1] else "*")


def _format_metric(differences: CellResult, key: str, scale: float, decimals: int) -> str:
    interval = differences.get(f"{key}_interval")
    return format_difference(differences.get(key), interval, scale, decimals)


def _iterate_differences(results: Results) -> Iterator[tuple[list[str], CellResult]]:
    """Yield the values of `_LABEL_TITLES` and each `differences` entry, grouped by task."""
    for task_name in next(iter(results.values())):
        for policy_name, task_results in results.items():
            cell = task_results[task_name]
            labelled_results = [(task_name, cell)] + [
                (f"{task_name} at {format_value(point['value'])}", point)
                for point in cell.get("vary", {}).get("points", [])
            ]
            for label, result in labelled_results:
                for baseline_name, differences in result.get("differences", {}).items():
                    yield [label, policy_name, baseline_name], differences


def build_difference_tables(results: Results, baseline_name: str | None = None) -> list[Table]:
    """Return the non-empty tables of differences from `baseline_name`, or of all pairs."""
    tables = []
    for title, metrics, selecting_key in _TABLES:
        entries = [
            (labels, differences)
            for labels, differences in _iterate_differences(results)
            if selecting_key in differences and baseline_name in (None, labels[-1])
        ]
        keys = [key for key in metrics if any(key in differences for _, differences in entries)]
        rows = [
            [*labels, *(_format_metric(differences, key, *metrics[key][1:]) for key in keys)]
            for labels, differences in entries
        ]
        header = [*_LABEL_TITLES, *(metrics[key][0] for key in keys)]
        tables.append(Table(title, _NOTE, header, rows, len(_LABEL_TITLES)))
    return [table for table in tables if table.rows]
