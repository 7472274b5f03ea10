"""The metrics of episodes on a course, with their 95 % intervals."""

from omniloco_ray.evaluation.measurements import EpisodeRecord
from omniloco_ray.evaluation.metrics import estimate_metrics
from omniloco_ray.evaluation.task import CellResult

COURSE_METRICS = {
    "crossed": ("Crossed, %", 100, 0),
    "success": ("Success, %", 100, 0),
    "hits_per_episode": ("Hits", 1, 1),
    "hits_per_stair_up": ("Hits up", 1, 2),
    "hits_per_stair_down": ("Hits down", 1, 2),
    "drift_m": ("Drift, m", 1, 2),
    "footfalls_per_s": ("Footfalls a second", 1, 1),
}
"""The title, scale and decimals of each metric, for the tables and the training log."""


def summarise_survival(records: list[EpisodeRecord]) -> CellResult:
    """Return the fraction of episodes without a fall, and the toe and conrod hits in each."""
    return {
        "episodes": len(records),
        **estimate_metrics(["success", "hits_per_episode"], records),
        "fell": sum(not record["success"] for record in records) / len(records),
    }


def summarise_crossings(records: list[EpisodeRecord]) -> CellResult:
    """Return `summarise_survival`, and the fraction of the episodes that reached the goal."""
    return summarise_survival(records) | estimate_metrics(["crossed"], records)


def summarise_flight(records: list[EpisodeRecord]) -> CellResult:
    """Return `summarise_crossings`, and the hits for each stair that was reached."""
    names = "hits_per_stair_up", "hits_per_stair_down"
    return summarise_crossings(records) | estimate_metrics(names, records)


def summarise_standing(records: list[EpisodeRecord]) -> CellResult:
    """Return `summarise_survival`, the median distance from the start, and the footfall rate."""
    return summarise_survival(records) | estimate_metrics(["drift_m", "footfalls_per_s"], records)
