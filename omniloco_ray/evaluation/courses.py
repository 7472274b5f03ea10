"""The `step` and `flight` tasks, which a robot that stops at obstacles cannot pass."""

import itertools
from collections.abc import Iterable, Sequence

import numpy as np

from omniloco_ray.evaluation.course_summary import summarise_flight
from omniloco_ray.evaluation.intervals import compute_wilson_interval
from omniloco_ray.evaluation.measurements import EpisodeRecord, Trajectory, find_hit_steps
from omniloco_ray.evaluation.overrides import Overrides
from omniloco_ray.evaluation.task import (
    BatchRunner,
    CellResult,
    CourseMetric,
    CourseReport,
    Shard,
    Task,
)
from omniloco_ray.sim.commands import CommandSchedule
from omniloco_ray.sim.course_parts import Staircase
from omniloco_ray.sim.reduced_model import get_reduced_model
from omniloco_ray.sim.route import Route
from omniloco_ray.sim.scenario import Scenario, ScenarioSource
from omniloco_ray.sim.settings import Simulator
from omniloco_ray.sim.terrain import HALF_SIDE_M, Terrain
from omniloco_ray.sim.terrain_generators import build_strips
from omniloco_ray.sim.vec_env import LocomotionVecEnv
from omniloco_robot.common.commands import Command, CommandRanges

DIRECTIONS: dict[str, list[tuple[float, float]]] = {
    "forward": [(0.5, 0)],
    "sideways": [(0, 0.35), (0, -0.35)],
    "backward": [(-0.4, 0)],
}
"""Forward and leftward velocities in m/s. Episodes cycle through a direction's list."""
APPROACH_M = 1.0
HEIGHT_COMMAND_M = (0.8, 0.95)

PAPER_STEP_M = {"forward": 0.5, "sideways": 0.35, "backward": 0.2}
STEP_HEIGHTS_M = tuple(round(0.05 * multiple, 2) for multiple in range(1, 17))
STEP_TRIES = 10
REQUIRED_PASS_COUNT = 8
_DEMO_STEP_HEIGHT_M = 0.2

# As wide as the map, so that `extend_borders` applies to it.
FLIGHT = Staircase(
    start_m=(APPROACH_M, 0),
    steps=10,
    rise_m=0.17,
    tread_m=0.30,
    width_m=2 * HALF_SIDE_M,
    landing_m=1.5,
)
RUN_OUT_M = 0.6
"""At this distance past the last riser, both feet have left the stairs."""
FLIGHT_GOAL_X_M = float(FLIGHT.build_boxes()[:, 1].max() + RUN_OUT_M)
# A stair counts as reached once the base is this near to its riser.
_FOOT_REACH_M = 0.3


def _compute_command_ranges(directions: Iterable[str]) -> CommandRanges:
    velocities = [velocity for direction in directions for velocity in DIRECTIONS[direction]]
    forward, leftward = zip(*velocities, strict=True)
    return CommandRanges(
        forward_m_s=(min(forward), max(forward)),
        leftward_m_s=(min(leftward), max(leftward)),
        yaw_rate_rad_s=(0, 0),
        height_m=HEIGHT_COMMAND_M,
    )


def _sample_approach(
    terrain: Terrain, velocity_m_s: tuple[float, float], rng: np.random.Generator
) -> Scenario:
    """Return a scenario whose initial yaw aligns the body-frame `velocity_m_s` with +x."""
    forward_m_s, leftward_m_s = velocity_m_s
    command = Command(forward_m_s, leftward_m_s, 0, rng.uniform(*HEIGHT_COMMAND_M))
    yaw_rad = -np.arctan2(leftward_m_s, forward_m_s)
    return Scenario(terrain, yaw_rad, CommandSchedule.from_command(command))


def make_step_scenarios(direction: str, heights_m: Sequence[float]) -> ScenarioSource:
    """Return a source of `STEP_TRIES` consecutive episodes for each of `heights_m`."""
    episode_heights_m = itertools.cycle(np.repeat(heights_m, STEP_TRIES))
    velocities = itertools.cycle(DIRECTIONS[direction])

    def sample_scenario(rng: np.random.Generator) -> Scenario:
        edges_m = np.array([APPROACH_M, HALF_SIDE_M])
        boxes = build_strips(edges_m, np.array([next(episode_heights_m)]))
        return _sample_approach(Terrain(boxes), next(velocities), rng)

    return sample_scenario


def is_on_step(env: LocomotionVecEnv) -> np.ndarray:
    """Return (num_envs,) true where, without a fall, the base and both feet are over the step."""
    foot_capsules = env.robot_states["capsules"][:, get_reduced_model(env.robot).foot_capsules]
    feet_x_m = foot_capsules[..., 0].mean(axis=2)
    base_x_m = env.robot_states["position"][:, 0]
    return ~env.terminated & (feet_x_m > APPROACH_M).all(axis=1) & (base_x_m > APPROACH_M)


def find_highest_step_m(pass_counts: Sequence[int]) -> float:
    """Return the last of `STEP_HEIGHTS_M` before the first with too few passes, or 0."""
    passed = list(itertools.takewhile(lambda count: count >= REQUIRED_PASS_COUNT, pass_counts))
    return STEP_HEIGHTS_M[len(passed) - 1] if passed else 0.0


def _count_passes_by_height(records: list[EpisodeRecord]) -> list[int]:
    passed = np.reshape([record["passed"] for record in records], (-1, STEP_TRIES))
    return passed.sum(axis=1).tolist()


def _summarise_step(records: list[EpisodeRecord]) -> CellResult:
    result: CellResult = {}
    height_results = {}
    for direction in DIRECTIONS:
        pass_counts = _count_passes_by_height(
            [record for record in records if record["direction"] == direction]
        )
        result[f"{direction}_m"] = find_highest_step_m(pass_counts)
        height_results[direction] = [
            {
                "height_m": height_m,
                "passed": pass_count,
                "interval": compute_wilson_interval(pass_count, STEP_TRIES),
            }
            for height_m, pass_count in zip(STEP_HEIGHTS_M, pass_counts, strict=False)
        ]
    return result | {"tries": STEP_TRIES, "ladder": height_results}


class _StepSearch(Task):
    """A task that raises the step until a height fails. `make_scenarios` serves only demos."""

    def split_episodes(self, episode_count: int) -> list[Shard]:
        """Return one shard for each direction. The search determines the episode count."""
        return [Shard(direction_index, 0) for direction_index in range(len(DIRECTIONS))]

    def run_shard(
        self, shard: Shard, simulator: Simulator, overrides: Overrides, run_batch: BatchRunner
    ) -> list[EpisodeRecord]:
        """Run batches of increasing heights, up to the first batch in which a height fails."""
        direction = list(DIRECTIONS)[shard.key]
        # The fast simulator's cost is mostly per batch, so its batches hold several heights.
        heights_per_batch = 4 if simulator == "fast" else 1
        records = []
        for height_index in range(0, len(STEP_HEIGHTS_M), heights_per_batch):
            heights_m = STEP_HEIGHTS_M[height_index : height_index + heights_per_batch]
            scenarios = make_step_scenarios(direction, heights_m)
            batch = run_batch(scenarios, len(heights_m) * STEP_TRIES, height_index)
            for index, record in enumerate(batch):
                # Reinserted because the order of the keys is that of the CSV's columns.
                passed = record.pop("passed")
                step_m = heights_m[index // STEP_TRIES]
                record.update(direction=direction, step_m=step_m, passed=passed)
            records += batch
            if min(_count_passes_by_height(batch)) < REQUIRED_PASS_COUNT:
                break
        return records


STEP_TASK = _StepSearch(
    make_scenarios=lambda first_episode, overrides: make_step_scenarios(
        "forward", [_DEMO_STEP_HEIGHT_M]
    ),
    command_ranges=_compute_command_ranges(DIRECTIONS),
    summarise=_summarise_step,
    goal_test=is_on_step,
    course_report=CourseReport(
        panel_title="Highest step, m",
        description="Step: the height up to which 8 of 10 tries end on top.",
        metrics=tuple(CourseMetric(f"{name}_m", f"Step {name}, m", name) for name in DIRECTIONS),
        scale=1,
        decimals=2,
    ),
)


def sample_flight_scenario(rng: np.random.Generator) -> Scenario:
    """Return an episode that approaches the flight of stairs forward."""
    return _sample_approach(Terrain(FLIGHT.build_boxes()), DIRECTIONS["forward"][0], rng)


def is_past_flight(env: LocomotionVecEnv) -> np.ndarray:
    """Return (num_envs,) true where the robot has left the last stair without a fall."""
    return ~env.terminated & (env.robot_states["position"][:, 0] > FLIGHT_GOAL_X_M)


def measure_stair_hits(trajectory: Trajectory) -> EpisodeRecord:
    """Count the toe and conrod hits on either half of the flight, and the stairs reached."""
    x_m = trajectory["position"][:, 0]
    risers_m = np.unique(FLIGHT.build_boxes()[:, :2])
    is_descending = x_m > risers_m.mean()
    stair_count = int((risers_m <= x_m.max() + _FOOT_REACH_M).sum())
    hit_steps = np.concatenate(
        [find_hit_steps(trajectory[key]) for key in ("toe_hit", "conrod_hit")]
    )
    return {
        "stairs_up": min(stair_count, FLIGHT.steps),
        "stairs_down": max(stair_count - FLIGHT.steps, 0),
        "hits_up": int((~is_descending[hit_steps]).sum()),
        "hits_down": int(is_descending[hit_steps].sum()),
    }


FLIGHT_TASK = Task(
    make_scenarios=lambda first_episode, overrides: sample_flight_scenario,
    command_ranges=_compute_command_ranges(["forward"]),
    summarise=summarise_flight,
    duration_s=30,
    goal_test=is_past_flight,
    ends_at_goal=True,
    measure=measure_stair_hits,
    terrain=FLIGHT.build_terrain(),
    route=Route(waypoints_m=((FLIGHT_GOAL_X_M, 0),)),
    course_report=CourseReport(
        panel_title="Flight crossed, %",
        description="Flight: ten 0.17 m stairs up and ten down.",
        metrics=(CourseMetric("crossed", "Flight crossed, %", "flight"),),
    ),
)
