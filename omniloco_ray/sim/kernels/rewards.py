"""The built-in reward terms: functions from an environment's record to a number.

Weights and signs are settings. `records.py` lists the fields with their units.
"""

import math
from collections.abc import Callable
from typing import Any

from omniloco_ray.sim.kernels import Function, Record, device_function, inline_function, model
from omniloco_ray.sim.kernels.vectors import clamp, dot, load
from omniloco_ray.sim.terminations import FIRST_FALL
from omniloco_robot.common.joints import POLICY_STEP_S

REWARD_TERMS: dict[str, Callable[[Record], float]] = {}
"""By the key that settings and metrics use."""
# Just over the steps that the paper's robot took forward, sideways and backward.
_FORWARD_STEP_M, _SIDEWAYS_STEP_M, _BACKWARD_STEP_M = 0.52, 0.39, 0.25


def _register_term(key: str) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        REWARD_TERMS[key] = function
        return inline_function(function)

    return register


@inline_function
def _compute_ramp(value: float, start: float, width: float) -> float:
    """Return 0 up to `start`, rising linearly to 1 over `width`."""
    return clamp((value - start) / width, 0.0, 1.0)


@inline_function
def _get_velocity_error(gait: Record) -> tuple[float, float]:
    return gait.velocity[0] - gait.command[0], gait.velocity[1] - gait.command[1]


@inline_function
def _get_speed_deficit(gait: Record) -> float:
    """Return the fraction of the commanded speed that is missing."""
    forward, leftward = gait.command[0], gait.command[1]
    forward_error, leftward_error = _get_velocity_error(gait)
    deficit = -(forward_error * forward + leftward_error * leftward)
    return deficit / max(forward**2 + leftward**2, 0.3**2)


@inline_function
def _has_foot_contact(robot: Record) -> bool:
    return robot.foot_contact[0] + robot.foot_contact[1] > 0


@_register_term("velocity")
def _compute_velocity(env: Record) -> float:
    """A wide kernel gives a gradient far from the command, and a narrow one near it."""
    forward_error, leftward_error = _get_velocity_error(env.gait)
    squared = forward_error**2 + leftward_error**2
    return (math.exp(-squared / 0.25) + math.exp(-squared / 0.05)) / 2.0


@_register_term("progress")
def _compute_progress(env: Record) -> float:
    """One less the speed deficit, so that stopping at an edge costs the same at any speed."""
    return 1.0 - clamp(_get_speed_deficit(env.gait), 0.0, 1.5)


@_register_term("dawdling")
def _compute_easy_terrain_deficit(env: Record) -> float:
    """The speed deficit, faded out before edges of 0.15 to 0.3 m."""
    fade = 1.0 - _compute_ramp(env.gait.edge_ahead_m, 0.15, 0.15)
    return fade * clamp(_get_speed_deficit(env.gait), 0.0, 1.0)


@_register_term("balking")
def _compute_edge_refusal(env: Record) -> float:
    """1 for standing before an edge that the robot can climb, and 0 before one that it cannot."""
    gait = env.gait
    quarter_turns = abs(math.atan2(gait.command[1], gait.command[0])) / (math.pi / 2.0)
    max_edge_m = (
        _FORWARD_STEP_M
        + (_SIDEWAYS_STEP_M - _FORWARD_STEP_M) * _compute_ramp(quarter_turns, 0.0, 1.0)
        + (_BACKWARD_STEP_M - _SIDEWAYS_STEP_M) * _compute_ramp(quarter_turns, 1.0, 1.0)
    )
    is_climbable = gait.edge_ahead_m <= model.terrain_scale * max_edge_m
    return _compute_ramp(_get_speed_deficit(gait), 0.4, 0.6) if is_climbable else 0.0


@_register_term("yaw_rate")
def _compute_yaw_rate(env: Record) -> float:
    squared = (env.gait.yaw_rate - env.gait.command[2]) ** 2
    return (math.exp(-squared / 0.5) + math.exp(-squared / 0.05)) / 2.0


@_register_term("heading")
def _compute_heading(env: Record) -> float:
    """Under `yaw_rate` alone, a quick turn away from an obstacle costs almost nothing."""
    return 1.0 - min(abs(env.gait.heading_error) / 0.3, 2.0)


@_register_term("tilt")
def _compute_tilt(env: Record) -> float:
    return math.exp(-(env.gait.tilt[0] ** 2 + env.gait.tilt[1] ** 2) / 0.02)


@_register_term("height")
def _compute_height(env: Record) -> float:
    """The absolute error keeps a gradient where the kernel is flat; without it robots sink."""
    error = abs(env.gait.height - env.gait.command[3])
    return math.exp(-((error / 0.08) ** 2)) - 2.5 * error


@_register_term("single_stance")
def _compute_single_stance(env: Record) -> float:
    """1 if exactly one foot was down within 0.09 s, and none has been raised for 0.8 s.

    While standing it is 1: rewarding double contact would penalise a recovery step.
    """
    gait = env.gait
    if gait.standing:
        return 1.0
    is_stepping = max(gait.air_time[0], gait.air_time[1]) < 0.8 and _has_foot_contact(env.robot)
    return 1.0 if is_stepping and gait.since_single_stance < 0.09 else 0.0


@_register_term("swing")
def _compute_swing(env: Record) -> float:
    """Grows through a swing on one leg, and ends after 0.4 s. Without it steps are very short."""
    if env.gait.standing:
        return 0.0
    swing_s = max(env.gait.air_time[0], env.gait.air_time[1])
    return min(swing_s / 0.25, 1.0) if swing_s < 0.41 and _has_foot_contact(env.robot) else 0.0


@inline_function
def _sum_landings(gait: Record, max_s: float, threshold_s: float) -> float:
    total = 0.0
    for side in range(2):
        if gait.landed_after[side] > 0.0 and not gait.standing:
            total += min(gait.landed_after[side], max_s) - threshold_s
    return total


@_register_term("air_time")
def _compute_air_time(env: Record) -> float:
    """Given at landing; negative for a swing under 0.3 s."""
    return _sum_landings(env.gait, 0.38, 0.3)


@_register_term("clearance")
def _compute_clearance(env: Record) -> float:
    """Height of the swinging foot, as a fraction of 8 cm."""
    if env.gait.standing:
        return 0.0
    return min(abs(env.gait.foot_clearance[0] - env.gait.foot_clearance[1]) / 0.08, 1.0)


@_register_term("foot_blocked")
def _compute_foot_blocked(env: Record) -> float:
    """Metres by which swinging feet are too low for an edge just ahead: a gradient for lifting."""
    return env.gait.foot_blocked[0] + env.gait.foot_blocked[1]


@_register_term("foot_angles")
def _compute_foot_angles(env: Record) -> float:
    """1 for feet that are level and point ahead."""
    left, right = load(env.gait.foot_angles[0]), load(env.gait.foot_angles[1])
    return math.exp(-(dot(left, left) + dot(right, right)) / 0.1)


@_register_term("stillness")
def _compute_stillness(env: Record) -> float:
    """While standing, 1 for motors at rest and 1/e at a mean speed of 0.5 rad/s. Otherwise 0."""
    total = 0.0
    for joint in model.motor_joints:
        total += abs(env.robot.speeds[joint])
    return math.exp(-total / model.motor_count / 0.5) if env.gait.standing else 0.0


@_register_term("stance")
def _compute_stance(env: Record) -> float:
    """While standing, 1 for feet that are side by side and centred on the pelvis. Otherwise 0."""
    left, right = load(env.gait.foot_position[0]), load(env.gait.foot_position[1])
    error_m = abs(left[0] - right[0]) + abs(left[1] + right[1])
    return math.exp(-5.0 * error_m) if env.gait.standing else 0.0


@_register_term("toe_hit")
def _compute_toe_hit(env: Record) -> float:
    return 1.0 if env.robot.toe_hit[0] or env.robot.toe_hit[1] else 0.0


@_register_term("conrod_hit")
def _compute_conrod_hit(env: Record) -> float:
    return 1.0 if env.robot.conrod_hit[0] or env.robot.conrod_hit[1] else 0.0


@_register_term("action_rate")
def _compute_action_rate(env: Record) -> float:
    total = 0.0
    for motor in range(model.motor_count):
        total += (env.progress.action[motor] - env.progress.previous_action[motor]) ** 2
    return total


@_register_term("power")
def _compute_power(env: Record) -> float:
    """In W."""
    return env.robot.work_j / POLICY_STEP_S


@_register_term("joint_range")
def _compute_joint_range(env: Record) -> float:
    """Radians beyond the motors' soft limits."""
    total = 0.0
    for motor in range(model.motor_count):
        angle, limits = env.robot.angles[model.motor_joints[motor]], model.soft_limits_rad[motor]
        total += abs(angle - clamp(angle, limits[0], limits[1]))
    return total


@_register_term("danger")
def _compute_termination_proximity(env: Record) -> float:
    """Nearness to the paper's terminations, 1 at each. Falls alone are too rare to learn from."""
    gait = env.gait
    forward_error, leftward_error = _get_velocity_error(gait)
    return (
        _compute_ramp(math.hypot(forward_error, leftward_error), 0.4, 0.6)
        + _compute_ramp(max(abs(gait.tilt[0]), abs(gait.tilt[1])), 0.1, 0.16)
        + _compute_ramp(gait.headroom / model.headroom_scale, 0.55, -0.15)
    )


@_register_term("fall")
def _compute_fall(env: Record) -> float:
    return 1.0 if env.episode.termination_reason >= FIRST_FALL.value else 0.0


# The paper's base reward, from van Marum et al., "Revisiting Reward Design and Evaluation for
# Robust Humanoid Standing and Walking" (2024). In the paper a zero command steps in place, and yaw
# is tracked as a rate.


@_register_term("saw_velocity")
def _compute_saw_velocity(env: Record) -> float:
    forward_error, leftward_error = _get_velocity_error(env.gait)
    return math.exp(-5.0 * forward_error**2) + math.exp(-5.0 * leftward_error**2)


@_register_term("saw_tilt")
def _compute_saw_tilt(env: Record) -> float:
    return math.exp(-30.0 * math.sin(math.hypot(env.gait.tilt[0], env.gait.tilt[1]) / 2.0) ** 2)


@_register_term("saw_contact")
def _compute_saw_contact(env: Record) -> float:
    return 1.0 if env.gait.standing or env.gait.since_single_stance < 0.21 else 0.0


@_register_term("saw_height")
def _compute_saw_height(env: Record) -> float:
    return math.exp(-20.0 * abs(env.gait.height - env.gait.command[3]))


@_register_term("saw_air_time")
def _compute_saw_air_time(env: Record) -> float:
    return _sum_landings(env.gait, math.inf, 0.4)


@_register_term("saw_acceleration")
def _compute_saw_acceleration(env: Record) -> float:
    x, y, z = load(env.gait.acceleration)
    return math.exp(-0.01 * (abs(x) + abs(y) + abs(z)))


@_register_term("saw_action_change")
def _compute_saw_action_change(env: Record) -> float:
    total = 0.0
    for motor in range(model.motor_count):
        total += abs(env.progress.action[motor] - env.progress.previous_action[motor])
    return math.exp(-0.02 * total)


@_register_term("saw_torque")
def _compute_saw_torque(env: Record) -> float:
    total = 0.0
    for motor in range(model.motor_count):
        total += abs(env.robot.torque[motor]) / model.peak_torque_nm[motor]
    return math.exp(-0.02 * total / model.motor_count)


def _generate_dispatcher() -> Any:
    """numba cannot index a list of functions, so the switch over the terms is generated."""
    terms = {f"term_{index}": term for index, term in enumerate(REWARD_TERMS.values())}
    cases = [f"    if index == {index}: return {name}(env)\n" for index, name in enumerate(terms)]
    scope: dict[str, Any] = terms | {"__name__": __name__}
    exec(f"def evaluate_reward_term(index, env):\n{''.join(cases)}    return 0.0", scope)
    return device_function(scope["evaluate_reward_term"])


evaluate_reward_term: Callable[[int, Record], float] = _generate_dispatcher()
"""Return the term at an index of `REWARD_TERMS`, or 0 for any other index."""
