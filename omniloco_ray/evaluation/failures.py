"""A few varied failures of an evaluation, for the report's clips."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from omniloco_ray.evaluation.course_maps import classify_failure
from omniloco_ray.evaluation.measurements import EpisodeRecord

MAX_FAILURE_COUNT = 3
CLIP_DURATION_S = 2


class Failure(NamedTuple):
    """An episode that fell, or missed its goal."""

    policy_name: str
    task_name: str
    episode_index: int
    record: EpisodeRecord

    @property
    def has_fallen(self) -> bool:
        """Whether the episode ended in a fall, as opposed to a timeout."""
        return not self.record["success"]

    def describe_outcome(self) -> str:
        """Return how and when the episode ended."""
        record = self.record
        outcome = f"{classify_failure(record)} after {record['seconds']:.1f} s"
        if not self.has_fallen:
            return outcome
        cause = record["ending"].replace("_", " ")
        return f"{outcome} ({cause}), with the command {record['travel_at_end']}"

    def format_play_command(self, report_directory: Path) -> str:
        """Return the shell command that shows this episode, from `eval`'s working directory."""
        return shlex.join(
            [
                *("omniloco", "play", self.policy_name, "--terrain", self.task_name),
                *("--episode", str(self.episode_index), "--report", str(report_directory)),
            ]
        )


def _get_replay_cost(failure: Failure) -> tuple[bool, float]:
    """Return a sort key: the shortest episode that fills a clip is the quickest to repeat."""
    duration_s = failure.record["seconds"]
    return duration_s < CLIP_DURATION_S, duration_s


def select_failures(episodes: Mapping[tuple[str, str], list[EpisodeRecord]]) -> list[Failure]:
    """Return up to `MAX_FAILURE_COUNT` failures from `episodes`, which is by policy and task.

    In order of priority, they differ in policy, are falls, differ in task and in termination
    reason, and are of the most frequent kind.
    """
    groups: dict[tuple[str, str, str], list[Failure]] = {}
    for names, records in episodes.items():
        for index, record in enumerate(records):
            if classify_failure(record):
                failure = Failure(*names, index, record)
                groups.setdefault((*names, record["ending"]), []).append(failure)
    selected: list[Failure] = []

    def get_priority(group: list[Failure]) -> tuple[int, ...]:
        first = group[0]
        return (
            sum(other.policy_name == first.policy_name for other in selected),
            not first.has_fallen,
            sum(other.task_name == first.task_name for other in selected),
            sum(other.record["ending"] == first.record["ending"] for other in selected),
            -len(group),
        )

    queues = [sorted(group, key=_get_replay_cost) for group in groups.values()]
    while any(queues) and len(selected) < MAX_FAILURE_COUNT:
        selected.append(min(filter(None, queues), key=get_priority).pop(0))
    return selected
