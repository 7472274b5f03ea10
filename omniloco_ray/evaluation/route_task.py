"""Tasks in which the route follower steers: the field suite, and users' courses."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from omniloco_ray.evaluation.course_summary import summarise_crossings
from omniloco_ray.evaluation.courses import HEIGHT_COMMAND_M
from omniloco_ray.evaluation.episodes import Controller, run_episodes
from omniloco_ray.evaluation.measurements import EpisodeRecord
from omniloco_ray.evaluation.overrides import Overrides
from omniloco_ray.evaluation.route_follower import (
    FACING_DIRECTIONS,
    RouteFollower,
    compute_start_yaw_rad,
)
from omniloco_ray.evaluation.task import CellResult, Task
from omniloco_ray.evaluation.terrain_summary import summarise_terrain
from omniloco_ray.sim.commands import CommandSchedule
from omniloco_ray.sim.course_file import Course
from omniloco_ray.sim.route import Route
from omniloco_ray.sim.scenario import Scenario, ScenarioSource
from omniloco_ray.sim.terrain import Terrain
from omniloco_ray.sim.vec_env import LocomotionVecEnv
from omniloco_robot.common.commands import Command, CommandRanges
from omniloco_robot.control.safety import FALLEN_DEG

# A fall is a tilt at which the runtime gives up, a low pelvis, or a pelvis or thigh hit.
_FALL_SETTINGS = {
    "episode.max_tilt_deg": FALLEN_DEG,
    "episode.overspeed_m_s": 1000,
    "episode.grace_steps": 0,
}


class Variant(NamedTuple):
    """One way to walk a course. Without a route, the command is zero."""

    route: Route | None
    yaw_rad: float = 0.0
    """The initial yaw, if there is no route."""

    @property
    def velocity_m_s(self) -> complex:
        """The nominal command, as forward + leftward j."""
        route = self.route
        return route.get_speed_m_s() * FACING_DIRECTIONS[route.facing] if route else 0


@dataclass(frozen=True, kw_only=True)
class RouteTask(Task):
    """A task on one terrain, whose episodes cycle through `variants`."""

    variants: tuple[Variant, ...]

    def run_episodes(
        self,
        env: LocomotionVecEnv,
        controller: Controller,
        first_episode: int,
        trained_ranges: CommandRanges,
    ) -> list[EpisodeRecord]:
        """Steer each episode until it falls, times out or, with `ends_at_goal`, arrives."""
        indices = range(first_episode, first_episode + env.num_envs)
        routes = [self.variants[index % len(self.variants)].route for index in indices]
        follower = RouteFollower(routes, trained_ranges) if any(routes) else None

        def compute_actions(env: LocomotionVecEnv, step: int) -> np.ndarray:
            if follower:
                follower.steer_robots(env)
            if self.disturb:
                self.disturb(env, step)
            return controller(env, step)

        if not (follower and self.ends_at_goal):
            return run_episodes(env, compute_actions, None, self.measure)
        records = run_episodes(env, compute_actions, follower.update_progress, self.measure)
        for index, record in enumerate(records):
            record.update(
                covered_m=float(follower.covered_m[index]),
                commanded_m=follower.length_m,
                passed=bool(follower.has_arrived[index]),
            )
        return records


def make_route_task(
    terrain: Terrain,
    variants: Sequence[Variant],
    summarise: Callable[[list[EpisodeRecord]], CellResult],
    duration_s: float,
    settings: dict[str, Any] | None = None,
    **task_fields: Any,
) -> RouteTask:
    """Return a task with the field suite's definition of a fall, and these further `settings`."""

    def make_scenarios(first_episode: int, overrides: Overrides) -> ScenarioSource:
        episode_variants = itertools.islice(itertools.cycle(variants), first_episode, None)

        def sample_scenario(rng: np.random.Generator) -> Scenario:
            variant = next(episode_variants)
            velocity_m_s = variant.velocity_m_s
            height_m = rng.uniform(*HEIGHT_COMMAND_M)
            command = Command(velocity_m_s.real, velocity_m_s.imag, 0, height_m)
            yaw_rad = compute_start_yaw_rad(variant.route) if variant.route else variant.yaw_rad
            return Scenario(terrain, yaw_rad, CommandSchedule.from_command(command))

        return sample_scenario

    velocities_m_s = np.array([variant.velocity_m_s for variant in variants], complex)
    forward_m_s, leftward_m_s = velocities_m_s.real.tolist(), velocities_m_s.imag.tolist()
    command_ranges = CommandRanges(
        forward_m_s=(min(forward_m_s), max(forward_m_s)),
        leftward_m_s=(min(leftward_m_s), max(leftward_m_s)),
        yaw_rate_rad_s=(0, 0),
        height_m=HEIGHT_COMMAND_M,
    )
    return RouteTask(
        make_scenarios,
        command_ranges,
        summarise,
        duration_s,
        settings=_FALL_SETTINGS | (settings or {}),
        terrain=terrain,
        route=next((variant.route for variant in variants if variant.route), None),
        variants=tuple(variants),
        **task_fields,
    )


def _summarise_course(records: list[EpisodeRecord]) -> CellResult:
    return summarise_terrain(records) | summarise_crossings(records)


def make_course_task(course: Course) -> RouteTask:
    """Return the task of walking a user's course along its route."""
    route = course.route
    return make_route_task(
        course.terrain,
        [Variant(route)],
        _summarise_course,
        route.get_timeout_s(),
        ends_at_goal=True,
    )
