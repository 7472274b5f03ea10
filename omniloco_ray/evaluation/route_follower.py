"""Steer robots along a route from their true poses."""

from collections.abc import Sequence

import numpy as np

from omniloco_ray.sim.route import Facing, Route
from omniloco_ray.sim.vec_env import LocomotionVecEnv
from omniloco_robot.common.commands import CommandRanges

FACING_DIRECTIONS: dict[Facing, complex] = {"forward": 1, "left": 1j, "backward": -1, "right": -1j}
"""The direction of travel in the heading frame, as forward + leftward j."""
WAYPOINT_HALF_WIDTH_M = 0.5
"""A waypoint is reached when the base passes it within this distance to either side."""
_YAW_GAIN_PER_S = 1.5
_CROSS_TRACK_GAIN_PER_S = 1.0
_MAX_CROSS_TRACK_M_S = 0.2
# The speed along the route falls from full to zero between these heading errors.
_SLOWDOWN_ERRORS_RAD = (0.3, 0.6)
# A robot that passes beside a waypoint stops this far beyond it, until it is back on the route.
_MAX_OVERSHOOT_M = 0.5


def _get_complex_points_m(route: Route) -> np.ndarray:
    return route.get_points_m() @ [1, 1j]


def compute_start_yaw_rad(route: Route) -> float:
    """Return the yaw at which the side `route.facing` points at the first waypoint."""
    return float(np.angle(_get_complex_points_m(route)[1] / FACING_DIRECTIONS[route.facing]))


def _compute_headings(orientations: np.ndarray) -> np.ndarray:
    """Return exp(j yaw) of (n, 4) quaternions."""
    w, x, y, z = orientations.T
    return np.exp(1j * np.arctan2(2 * (w * z + x * y), 1 - 2 * (y * y + z * z)))


class RouteFollower:
    """Commands each environment along its route. Points and directions are x + y j.

    The routes may differ in `facing` and speed, but must have the same waypoints. An environment
    whose route is None keeps its command.
    """

    def __init__(self, routes: Sequence[Route | None], ranges: CommandRanges) -> None:
        points_m = _get_complex_points_m(next(route for route in routes if route))
        self._starts_m = points_m[:-1]
        self._lengths_m = np.abs(np.diff(points_m))
        self._directions = np.diff(points_m) / self._lengths_m
        self._facings = np.array([FACING_DIRECTIONS[r.facing] if r else 1 for r in routes])
        self._speeds_m_s = np.array([route.get_speed_m_s() if route else 0 for route in routes])
        self._low, self._high = np.transpose(ranges.ranges)
        self._segment_indices = np.zeros(len(routes), int)
        self.length_m = float(self._lengths_m.sum())
        self.covered_m = np.zeros(len(routes))
        """(num_envs,) the farthest distance along the route so far."""
        self.has_arrived = np.zeros(len(routes), bool)
        """(num_envs,) true where the last waypoint was reached without a fall."""

    def _compute_offsets_m(self, env: LocomotionVecEnv) -> np.ndarray:
        """Return (num_envs,) positions in the current segments, as along + leftward j."""
        positions_m = env.robot_states["position"][:, :2] @ [1, 1j]
        indices = self._segment_indices
        return (positions_m - self._starts_m[indices]) / self._directions[indices]

    def update_progress(self, env: LocomotionVecEnv) -> np.ndarray:
        """Advance past the waypoints that the last step reached, and return `has_arrived`."""
        offsets_m = self._compute_offsets_m(env)
        indices = self._segment_indices
        lengths_m = self._lengths_m[indices]
        along_m = np.cumsum(self._lengths_m)[indices] + (offsets_m.real - lengths_m).clip(max=0)
        self.covered_m = np.maximum(self.covered_m, along_m)
        # A robot in mid-air beyond a drop has not reached the waypoint below it.
        is_reached = (
            (offsets_m.real >= lengths_m)
            & (np.abs(offsets_m.imag) <= WAYPOINT_HALF_WIDTH_M)
            & env.robot_states["foot_contact"].any(axis=1)
            & ~env.terminated
        )
        is_last = indices == len(self._lengths_m) - 1
        self.has_arrived |= is_reached & is_last
        self._segment_indices = indices + (is_reached & ~is_last)
        return self.has_arrived

    def steer_robots(self, env: LocomotionVecEnv) -> None:
        """Set the commands for the next step. Each keeps its height, within the ranges."""
        offsets_m = self._compute_offsets_m(env)
        indices = self._segment_indices
        # The segment's direction in the heading frame.
        directions = self._directions[indices] / _compute_headings(env.robot_states["orientation"])
        errors_rad = np.angle(directions / self._facings)
        remaining_m = self._lengths_m[indices] - offsets_m.real
        along_m_s = (
            self._speeds_m_s
            * np.interp(np.abs(errors_rad), _SLOWDOWN_ERRORS_RAD, (1, 0))
            * np.clip(1 + remaining_m / _MAX_OVERSHOOT_M, -1, 1)
        )
        across_m_s = np.clip(
            -_CROSS_TRACK_GAIN_PER_S * offsets_m.imag, -_MAX_CROSS_TRACK_M_S, _MAX_CROSS_TRACK_M_S
        )
        velocities_m_s = (along_m_s + 1j * across_m_s) * directions
        commands = np.column_stack(
            [
                velocities_m_s.real,
                velocities_m_s.imag,
                _YAW_GAIN_PER_S * errors_rad,
                env.gaits["command"][:, 3],
            ]
        )
        commands[self.has_arrived, :3] = 0
        env.set_command(commands.clip(self._low, self._high), self._speeds_m_s > 0)
