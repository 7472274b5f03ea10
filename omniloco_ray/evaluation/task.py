"""The definition of an evaluation task: its scenarios, duration, goal test and summary."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from omniloco_ray.evaluation.episodes import (
    Controller,
    GoalTest,
    MeanActionController,
    run_episodes,
)
from omniloco_ray.evaluation.measurements import EpisodeRecord, Trajectory
from omniloco_ray.evaluation.overrides import Overrides
from omniloco_ray.policy.networks import Policy
from omniloco_ray.sim.route import Route
from omniloco_ray.sim.scenario import ScenarioSource
from omniloco_ray.sim.settings import Simulator
from omniloco_ray.sim.terrain import Terrain
from omniloco_ray.sim.vec_env import LocomotionVecEnv
from omniloco_robot.common.commands import CommandRanges

CellResult = dict[str, Any]
"""The metrics of one policy on one task."""

EPISODE_S = 10
_EPISODES_PER_SHARD = 50


class Shard(NamedTuple):
    """A part of a task's episodes that runs independently of the others."""

    key: int
    """Unique within the task, and part of the seed. By default, the first episode's index."""
    episode_count: int


class BatchRunner(Protocol):
    """Runs one episode in each of `num_envs` environments, with `seed_key` added to the seed."""

    def __call__(
        self, scenarios: ScenarioSource, num_envs: int, *seed_key: int
    ) -> list[EpisodeRecord]: ...


class CourseMetric(NamedTuple):
    """A key of a course's `CellResult`, with its labels in the report."""

    key: str
    column_title: str
    bar_label: str


class CourseReport(NamedTuple):
    """The headline metrics of a course, for the tables, the figure and the training log."""

    panel_title: str
    description: str
    metrics: tuple[CourseMetric, ...]
    scale: float = 100
    """Factor from a metric's value to the displayed value."""
    decimals: int = 0


@dataclass(frozen=True)
class Task:
    """What one column of results measures."""

    make_scenarios: Callable[[int, Overrides], ScenarioSource]
    """Returns the scenarios from the episode with the given index onward, under the overrides."""
    command_ranges: CommandRanges
    """Contains every command of the scenarios."""
    summarise: Callable[[list[EpisodeRecord]], CellResult]
    duration_s: float = EPISODE_S
    goal_test: GoalTest | None = None
    """Evaluated on an episode's final state, and recorded as `passed`."""
    ends_at_goal: bool = False
    """Whether an episode is truncated as soon as `goal_test` holds."""
    course_report: CourseReport | None = None
    """None for a terrain, which is reported with the metrics of `summarise_terrain`."""
    is_generated: bool = False
    """Whether the `terrain` and `commands` settings determine the scenarios."""
    allows_stopping: bool = False
    """Whether `success` is the main result although the task has a goal."""
    settings: Overrides = field(default_factory=dict)
    """Differences from the protocol's settings."""
    make_controller: Callable[[Policy, int], MeanActionController] | None = None
    """Replaces the controller that applies the policy's mean action."""
    disturb: Callable[[LocomotionVecEnv, int], None] | None = None
    """Called with the step index before each step of a `RouteTask`."""
    measure: Callable[[Trajectory], EpisodeRecord] | None = None
    """Returns further measurements of an episode."""
    terrain: Terrain | None = None
    """The terrain, if all episodes have the same."""
    route: Route | None = None
    """The intended path on `terrain`."""

    def run_episodes(
        self,
        env: LocomotionVecEnv,
        controller: Controller,
        first_episode: int,
        trained_ranges: CommandRanges,
    ) -> list[EpisodeRecord]:
        """Run one episode in each environment, starting with the index `first_episode`."""
        goal_test = self.goal_test if self.ends_at_goal else None
        records = run_episodes(env, controller, goal_test, self.measure)
        if self.goal_test:
            for record, passed in zip(records, self.goal_test(env).tolist(), strict=True):
                record["passed"] = passed
        return records

    def split_episodes(self, episode_count: int) -> list[Shard]:
        """Split `episode_count` episodes into shards, independently of the worker count."""
        return [
            Shard(first_episode, min(_EPISODES_PER_SHARD, episode_count - first_episode))
            for first_episode in range(0, episode_count, _EPISODES_PER_SHARD)
        ]

    def run_shard(
        self, shard: Shard, simulator: Simulator, overrides: Overrides, run_batch: BatchRunner
    ) -> list[EpisodeRecord]:
        """Return the records of the episodes of `shard`."""
        return run_batch(self.make_scenarios(shard.key, overrides), shard.episode_count)
