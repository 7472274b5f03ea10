"""Steer the robot of `omniloco sim-robot` through waypoints. docs/programs.md has the commands.

The pose comes from the robot's state message on the `pd` link. In `sim-robot` that is the
simulator's true pose, so this example does no localisation. On a real Cassie it would be the
onboard estimate, which drifts: replace `get_pose` with your own.
"""

import argparse
import cmath
import math
import sys
import time
from contextlib import suppress

from omniloco_robot.client import CommandClient, ProgramState, RobotStatus

SPEED_M_S = 0.5
YAW_GAIN_PER_S = 1.5
ARRIVAL_RADIUS_M = 0.3
MAX_HEADING_ERROR_RAD = 0.6
"""The robot turns in place until it faces the waypoint to within this angle."""
PERIOD_S = 0.05


def parse_waypoint(text: str) -> complex:
    """Parse `X,Y` in metres as x + y j."""
    x_m, y_m = map(float, text.split(","))
    if not cmath.isfinite(waypoint_m := complex(x_m, y_m)):
        raise ValueError(text)
    return waypoint_m


def get_pose(status: RobotStatus) -> tuple[complex, float]:
    """Return the pelvis's position as x + y j in m, and its yaw in rad."""
    x_m, y_m, _ = status.position_m
    if not math.isfinite(x_m + y_m):
        sys.exit("The robot reports no position. Run with --link pd.")
    w, x, y, z = status.quaternion
    return complex(x_m, y_m), math.atan2(2 * (w * z + x * y), 1 - 2 * (y * y + z * z))


def wait_for_control(client: CommandClient) -> RobotStatus:
    """Request no motion until this client's commands take effect, and return that status."""
    while True:
        with suppress(TimeoutError):
            status = client.read_status()
            is_active = status.program_state is ProgramState.ACTIVE and not status.is_held
            if is_active and status.client_id == client.client_id:
                return status
        client.send_command()
        time.sleep(PERIOD_S)


def walk_to_waypoint(client: CommandClient, waypoint_m: complex) -> None:
    """Turn towards `waypoint_m` and walk, until it is within `ARRIVAL_RADIUS_M`."""
    while True:
        position_m, yaw_rad = get_pose(wait_for_control(client))
        distance_m, bearing_rad = cmath.polar(waypoint_m - position_m)
        if distance_m < ARRIVAL_RADIUS_M:
            return
        error_rad = math.remainder(bearing_rad - yaw_rad, math.tau)
        client.send_command(
            forward_m_s=SPEED_M_S * max(1 - (error_rad / MAX_HEADING_ERROR_RAD) ** 2, 0),
            yaw_rate_rad_s=YAW_GAIN_PER_S * error_rad,
        )
        time.sleep(PERIOD_S)


def main() -> None:
    """Follow the route on the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "waypoints",
        nargs="+",
        type=parse_waypoint,
        metavar="X,Y",
        help="in m; the robot starts at 0,0 and faces +x. Put -- before a negative X",
    )
    parser.add_argument("--commands", default="127.0.0.1:25004", metavar="HOST:PORT")
    arguments = parser.parse_args()
    try:
        client = CommandClient(arguments.commands)
    except ValueError as error:
        parser.error(f"--commands: {error}")
    with client:
        print(f"Waiting for an armed robot at {arguments.commands}.", flush=True)
        for waypoint_m in arguments.waypoints:
            walk_to_waypoint(client, waypoint_m)
            print(f"Reached {waypoint_m.real:g}, {waypoint_m.imag:g}.", flush=True)
        client.send_command()


if __name__ == "__main__":
    main()
