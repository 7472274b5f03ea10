"""The results of an evaluation, from its episode records."""

from omniloco_ray.evaluation.measurements import EpisodeRecord
from omniloco_ray.evaluation.protocol import get_task
from omniloco_ray.evaluation.task import CellResult

Results = dict[str, dict[str, CellResult]]
"""Indexed by policy name, then by task name."""


def summarise_episodes(task_name: str, records: list[EpisodeRecord]) -> CellResult:
    """Return the metrics of a task's `records`, with their 95 % intervals."""
    return get_task(task_name).summarise(records)
