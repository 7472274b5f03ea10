"""The metrics that have intervals, as functions of the episode records."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from operator import itemgetter

import numpy as np

from omniloco_ray.evaluation import intervals
from omniloco_ray.evaluation.measurements import EpisodeRecord
from omniloco_ray.evaluation.task import CellResult

_OptionalEstimate = tuple[float | None, list[float] | None]


def get_column(records: list[EpisodeRecord], key: str) -> np.ndarray:
    """Return the (episodes,) values of `key`."""
    return np.array([record[key] for record in records])


@dataclass(frozen=True)
class Proportion:
    """The fraction of the episodes in which the flag `key` is true."""

    key: str

    def estimate_value(self, records: list[EpisodeRecord]) -> _OptionalEstimate:
        """Return the metric and its interval."""
        flags = get_column(records, self.key)
        return float(flags.mean()), intervals.compute_wilson_interval(int(flags.sum()), len(flags))

    def estimate_difference(self, *paired_records: list[EpisodeRecord]) -> _OptionalEstimate:
        """Return the first list's metric minus the second's, and its interval."""
        columns = (get_column(records, self.key) for records in paired_records)
        return intervals.estimate_proportion_difference(*columns)


@dataclass(frozen=True)
class Median:
    """The median of `key` over the episodes."""

    key: str

    def estimate_value(self, records: list[EpisodeRecord]) -> _OptionalEstimate:
        """Return the metric and its interval."""
        return intervals.estimate_median(get_column(records, self.key))

    def estimate_difference(self, *paired_records: list[EpisodeRecord]) -> _OptionalEstimate:
        """Return the first list's metric minus the second's, and its interval."""
        columns = (get_column(records, self.key) for records in paired_records)
        return intervals.estimate_median_difference(*columns)


@dataclass(frozen=True)
class Ratio:
    """A ratio of two sums over the episodes, clipped to [0, `maximum`]. By default, a mean."""

    get_numerator: Callable[[EpisodeRecord], float]
    get_denominator: Callable[[EpisodeRecord], float] = lambda record: 1
    maximum: float = np.inf
    undefined_value: float | None = 0.0
    """The metric's value if the denominators sum to 0."""

    def get_terms(self, records: list[EpisodeRecord]) -> np.ndarray:
        """Return the (2, episodes) numerators and denominators."""
        getters = self.get_numerator, self.get_denominator
        return np.array([list(map(getter, records)) for getter in getters], float)

    def estimate_value(self, records: list[EpisodeRecord]) -> _OptionalEstimate:
        """Return the metric and its interval."""
        numerators, denominators = self.get_terms(records)
        if not denominators.any():
            return self.undefined_value, None
        ratio, interval = intervals.estimate_ratio(numerators, denominators)
        clipped_interval = np.clip(interval, 0, self.maximum).tolist() if interval else None
        return float(np.clip(ratio, 0, self.maximum)), clipped_interval

    def estimate_difference(self, *paired_records: list[EpisodeRecord]) -> _OptionalEstimate:
        """Return the first list's metric minus the second's, and its interval."""
        terms, baseline_terms = map(self.get_terms, paired_records)
        if not (terms[1].any() and baseline_terms[1].any()):
            return None, None
        return intervals.estimate_ratio_difference(terms, baseline_terms, self.maximum)


PROGRESS = Ratio(itemgetter("covered_m"), itemgetter("commanded_m"), maximum=1)
METRICS: dict[str, Proportion | Median | Ratio] = {
    "success": Proportion("success"),
    "crossed": Proportion("passed"),
    "collision_episodes": Proportion("collided"),
    "collision_terminations": Proportion("fell_after_collision"),
    "progress": PROGRESS,
    "energy_kj": Ratio(itemgetter("energy_kj")),
    "energy_kj_per_m": Ratio(itemgetter("energy_kj"), lambda record: max(record["covered_m"], 0)),
    "footfalls_per_s": Ratio(itemgetter("footfalls"), itemgetter("seconds")),
    "repeated_footfalls": Ratio(itemgetter("repeated_footfalls"), itemgetter("footfalls"), 1),
    "obstacles_crossed": Ratio(itemgetter("obstacles_crossed")),
    "hits_per_episode": Ratio(lambda record: record["toe_hits"] + record["conrod_hits"]),
    **{
        f"hits_per_stair_{direction}": Ratio(
            itemgetter(f"hits_{direction}"), itemgetter(f"stairs_{direction}"), undefined_value=None
        )
        for direction in ("up", "down")
    },
    "drift_m": Median("displacement_m"),
}


def _flatten_estimates(estimates: dict[str, _OptionalEstimate]) -> CellResult:
    result: CellResult = {}
    for name, estimate in estimates.items():
        result[name], result[f"{name}_interval"] = estimate
    return result


def estimate_metrics(names: Iterable[str], records: list[EpisodeRecord]) -> CellResult:
    """Return each of the `METRICS` in `names`, and its `<name>_interval`."""
    return _flatten_estimates({name: METRICS[name].estimate_value(records) for name in names})


def estimate_differences(
    result: CellResult, records: list[EpisodeRecord], baseline_records: list[EpisodeRecord]
) -> CellResult:
    """Return each of the `METRICS` in `result` minus the baseline's, and its `<name>_interval`.

    `result` summarises `records`. Episodes with the same index must have the same scenario.
    """
    return _flatten_estimates(
        {
            name: METRICS[name].estimate_difference(records, baseline_records)
            for name in result
            if name in METRICS
        }
    )
