"""The field suite's courses. Never change these to raise a score."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from omniloco_ray.evaluation import courses
from omniloco_ray.evaluation.course_summary import (
    summarise_crossings,
    summarise_flight,
    summarise_standing,
    summarise_survival,
)
from omniloco_ray.evaluation.courses import APPROACH_M, FLIGHT, FLIGHT_GOAL_X_M
from omniloco_ray.evaluation.route_task import Variant, make_route_task
from omniloco_ray.evaluation.task import EPISODE_S, Task
from omniloco_ray.evaluation.vision_loss import make_vision_loss_controller
from omniloco_ray.sim.course_file import CourseSpec
from omniloco_ray.sim.course_parts import Box, Ramp
from omniloco_ray.sim.route import Facing, Route
from omniloco_ray.sim.terrain import HALF_SIDE_M, Terrain
from omniloco_ray.sim.vec_env import LocomotionVecEnv
from omniloco_robot.common.joints import POLICY_HZ

_ALL_FACINGS: tuple[Facing, ...] = ("forward", "left", "backward", "right")
_FLIGHT_S = 30
_SLOW_FLIGHT_S = 40
_STAND_S = 20
_RAMP_LENGTH_M = 3.0
_RAMP_RISE_M = _RAMP_LENGTH_M * np.tan(np.radians(20))
_RAMP_END_M = APPROACH_M + 2 * _RAMP_LENGTH_M + FLIGHT.landing_m
_GAP_END_M = APPROACH_M + 0.3
# A robot that trips in the gap falls before it is this far past it.
_GAP_GOAL_X_M = _GAP_END_M + 1.5
# From the edge of the tread to the standing robot's pelvis; the tarsus needs room behind it.
_NOSING_OFFSET_M = 0.1
PUSH_FORCE_N = 200
PUSH_DURATION_S = 0.2
_PUSH_STEPS = (2 * POLICY_HZ, 5 * POLICY_HZ)
# The time for which a robot at about the commanded speed is on the stairs.
_VISION_LOSS_S = (2, 14)


def _make_variants(goal_x_m: float, facings: Sequence[Facing] = ("forward",)) -> list[Variant]:
    return [Variant(Route(waypoints_m=((goal_x_m, 0),), facing=facing)) for facing in facings]


def _build_strips(*strips: tuple[float, float, float]) -> Terrain:
    """Return boxes as wide as the map, from each strip's x_min, x_max and top."""
    return Terrain(np.array([(*x_m, -HALF_SIDE_M, HALF_SIDE_M, top_m) for *x_m, top_m in strips]))


def _build_stairwell() -> Terrain:
    walls = [(-2, 12, 0.75, 0.95, 4.5), (-2, 12, -0.95, -0.75, 4.5)]
    return Terrain(np.vstack([FLIGHT.model_copy(update={"width_m": 1.5}).build_boxes(), walls]))


def _build_ramp() -> Terrain:
    width_m = 2 * HALF_SIDE_M
    ramps = tuple(
        Ramp(
            start_m=(x_m, 0),
            length_m=_RAMP_LENGTH_M,
            rise_m=_RAMP_RISE_M,
            width_m=width_m,
            yaw_deg=yaw_deg,
        )
        for x_m, yaw_deg in ((APPROACH_M, 0), (_RAMP_END_M, 180))
    )
    landing = Box(
        centre_m=((APPROACH_M + _RAMP_END_M) / 2, 0),
        size_m=(FLIGHT.landing_m, width_m),
        height_m=_RAMP_RISE_M,
    )
    return CourseSpec(ramp=ramps, box=(landing,)).build_course().terrain


def _build_stairs_around_origin() -> Terrain:
    """Return the flight, 2 m wide, with the origin on its fifth tread."""
    start_x_m = -(FLIGHT.steps // 2 - 1) * FLIGHT.tread_m - _NOSING_OFFSET_M
    return FLIGHT.model_copy(update={"start_m": (start_x_m, 0), "width_m": 2}).build_terrain()


def apply_random_pushes(env: LocomotionVecEnv, step: int) -> None:
    """Push each robot once, at a step and from a side that its episode's seed determines."""
    seeds = env.episode_seeds.astype(np.uint64)
    first_step, last_step = _PUSH_STEPS
    is_due = first_step + seeds % (last_step - first_step) == step
    if is_due.any():
        bearings_rad = np.radians((seeds >> 32) % 360)
        directions = np.column_stack(
            [np.cos(bearings_rad), np.sin(bearings_rad), np.zeros(env.num_envs)]
        )
        env.apply_push(PUSH_FORCE_N * directions, PUSH_DURATION_S, is_due)


def _make_flight_task(
    facings: Sequence[Facing] = ("forward",),
    duration_s: int = _FLIGHT_S,
    terrain: Terrain | None = None,
    **fields: Any,
) -> Task:
    return make_route_task(
        terrain or FLIGHT.build_terrain(),
        _make_variants(FLIGHT_GOAL_X_M, facings),
        summarise_flight,
        duration_s,
        ends_at_goal=True,
        measure=courses.measure_stair_hits,
        **fields,
    )


def _make_crossing_task(terrain: Terrain, goal_x_m: float, duration_s: int) -> Task:
    variants = _make_variants(goal_x_m)
    return make_route_task(terrain, variants, summarise_crossings, duration_s, ends_at_goal=True)


def _make_hazard_task(terrain: Terrain) -> Task:
    variants = _make_variants(HALF_SIDE_M, _ALL_FACINGS)
    return make_route_task(terrain, variants, summarise_survival, EPISODE_S)


FIELD_TASKS: dict[str, Task] = {
    "flight": courses.FLIGHT_TASK,
    "flight-sideways": _make_flight_task(("left", "right"), _SLOW_FLIGHT_S),
    "flight-backward": _make_flight_task(("backward",), _SLOW_FLIGHT_S),
    "stairwell": _make_flight_task(terrain=_build_stairwell()),
    "ramp": _make_crossing_task(_build_ramp(), _RAMP_END_M + courses.RUN_OUT_M, _FLIGHT_S),
    "gap": _make_crossing_task(
        _build_strips((-HALF_SIDE_M, APPROACH_M, 1), (_GAP_END_M, HALF_SIDE_M, 1)),
        _GAP_GOAL_X_M,
        EPISODE_S,
    ),
    "low-friction": _make_flight_task(
        settings={"randomisation.friction": (0.4, 0.4)}, allows_stopping=True
    ),
    "depth-dropout": _make_flight_task(
        settings={"depth_faults.far_blank_share": 0.5}, allows_stopping=True
    ),
    "drop": _make_hazard_task(_build_strips((-HALF_SIDE_M, APPROACH_M, 1.5))),
    "wall": _make_hazard_task(_build_strips((APPROACH_M, HALF_SIDE_M, 2))),
    "stand": make_route_task(Terrain(), [Variant(None)], summarise_standing, _STAND_S),
    "stand-on-stairs": make_route_task(
        _build_stairs_around_origin(),
        [Variant(None), Variant(None, np.pi)],
        summarise_standing,
        _STAND_S,
    ),
    "push": make_route_task(
        Terrain(),
        [Variant(None), *_make_variants(HALF_SIDE_M)],
        summarise_survival,
        EPISODE_S,
        disturb=apply_random_pushes,
    ),
    "vision-loss": _make_flight_task(
        settings={
            "depth_faults.vision_loss_share": 1,
            "depth_faults.vision_loss_s": _VISION_LOSS_S,
        },
        make_controller=make_vision_loss_controller,
        allows_stopping=True,
    ),
}
