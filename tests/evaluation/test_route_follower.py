from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from omniloco_ray.evaluation.route_follower import RouteFollower, compute_start_yaw_rad
from omniloco_ray.sim.route import Route
from omniloco_robot.common.commands import CommandRanges

TRAVEL_BEARINGS_DEG = {"forward": 0, "left": 90, "backward": 180, "right": -90}
STEP_S = 0.1


class PlanarRobot:
    """The part of an environment that the follower uses. It executes its commands exactly."""

    def __init__(self, yaw_rad=0.0, position_m=(0, 0)):
        self.yaw_rad = yaw_rad
        self.position_m = np.array(position_m, float)
        self.gaits = {"command": np.array([[0, 0, 0, 0.9]])}
        self.terminated = np.array([False])
        self.has_contact = True

    @property
    def robot_states(self):
        half_yaw_rad = self.yaw_rad / 2
        return {
            "position": np.array([[*self.position_m, 0.9]]),
            "orientation": np.array([[np.cos(half_yaw_rad), 0, 0, np.sin(half_yaw_rad)]]),
            "foot_contact": np.array([[self.has_contact, False]]),
        }

    def set_command(self, commands, mask):
        self.gaits["command"][mask] = commands[mask]

    def step(self, drift_m_s):
        forward, leftward, yaw_rate, _ = self.gaits["command"][0]
        cos, sin = np.cos(self.yaw_rad), np.sin(self.yaw_rad)
        velocity_m_s = cos * forward - sin * leftward, sin * forward + cos * leftward
        self.position_m += STEP_S * np.add(velocity_m_s, drift_m_s)
        self.yaw_rad += STEP_S * yaw_rate


def follow_route(route, ranges, drift_m_s=(0, 0)):
    robot = PlanarRobot(compute_start_yaw_rad(route))
    follower = RouteFollower([route], ranges)
    history = []
    while not follower.update_progress(robot)[0]:
        assert len(history) * STEP_S < 200
        follower.steer_robots(robot)
        robot.step(drift_m_s)
        history.append([*robot.position_m, robot.yaw_rad, *robot.gaits["command"][0]])
    history = np.array(history)
    return SimpleNamespace(points_m=history[:, :2], yaws_rad=history[:, 2], commands=history[:, 3:])


@pytest.mark.parametrize(("facing", "bearing_deg"), TRAVEL_BEARINGS_DEG.items())
def test_corner_is_turned_with_the_facing_side_leading_despite_drift(facing, bearing_deg):
    route = Route(waypoints_m=((0, 3), (-3, 3)), facing=facing)
    walk = follow_route(route, CommandRanges(), drift_m_s=(0.05, -0.05))
    x_m, y_m = walk.points_m.T
    assert np.minimum(np.abs(x_m), np.abs(y_m - 3)).max() < 0.1
    np.testing.assert_allclose(walk.points_m[-1], (-3, 3), atol=0.1)
    travel_directions = np.exp(1j * (walk.yaws_rad[[0, -1]] + np.radians(bearing_deg)))
    np.testing.assert_allclose(travel_directions, [1j, -1], atol=0.02)


@settings(max_examples=10, derandomize=True, deadline=None)
@given(
    st.lists(st.tuples(st.integers(-2, 2), st.integers(1, 2)), min_size=1, max_size=3),
    st.sampled_from(list(TRAVEL_BEARINGS_DEG)),
)
def test_waypoints_are_visited_in_order_within_the_trained_ranges(waypoints_m, facing):
    ranges = CommandRanges(forward_m_s=(-0.3, 0.4), leftward_m_s=(-0.3, 0.3), height_m=(0.7, 0.8))
    walk = follow_route(Route(waypoints_m=waypoints_m, facing=facing, speed_m_s=2), ranges)
    low, high = np.transpose(ranges.ranges)
    assert ((low <= walk.commands) & (walk.commands <= high)).all()
    points_m = walk.points_m
    for waypoint_m in waypoints_m:
        is_near = np.linalg.norm(points_m - waypoint_m, axis=1) < 0.15
        assert is_near.any()
        points_m = points_m[is_near.argmax() :]


@pytest.mark.parametrize(
    ("position_m", "attributes", "expected"),
    [
        ((2.01, 0.4), {}, True),
        ((1.99, 0), {}, False),
        ((2.01, 0.6), {}, False),
        ((2.01, 0), {"has_contact": False}, False),
        ((2.01, 0), {"terminated": np.array([True])}, False),
    ],
)
def test_arrival_requires_passing_the_waypoint_on_foot(position_m, attributes, expected):
    robot = PlanarRobot(position_m=position_m)
    vars(robot).update(attributes)
    follower = RouteFollower([Route(waypoints_m=((2, 0),))], CommandRanges())
    assert follower.update_progress(robot).tolist() == [expected]


def test_route_that_returns_to_the_origin_is_not_complete_at_its_start():
    walk = follow_route(Route(waypoints_m=((2, 0), (0, 0))), CommandRanges())
    assert walk.points_m[:, 0].max() >= 2
