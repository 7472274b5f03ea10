"""The `omniloco-robot` command."""

import argparse
import os

from omniloco_robot.cli.base import Parser, run_command
from omniloco_robot.common.schema import expand_user_path


def _add_link_flags(parser: Parser) -> None:
    parser.add_argument("--robot", metavar="HOST:PORT", help="default: 127.0.0.1:25000")
    parser.add_argument("--listen", metavar="HOST:PORT", help="default: 127.0.0.1:25001")
    parser.add_argument("--link", choices=("pd", "torque"), help="the message pair (default: pd)")


def _add_embeddings_flag(parser: Parser) -> None:
    parser.add_argument(
        "--embeddings",
        metavar="HOST:PORT",
        help="where run receives embeddings (default: 127.0.0.1:25002)",
    )


def parse_arguments(argv: list[str]) -> argparse.Namespace:
    """Parse the command line, or raise `UserError`."""
    parser = Parser(prog="omniloco-robot", description="Run an exported policy on Cassie.")
    add_command = parser.add_commands()
    run = add_command("run", "run the policy, under the control of the radio")
    vision = add_command("vision", "encode the cameras' frames and send the embeddings to run")
    check = add_command("check", "run the preflight checks")
    calibrate = add_command(
        "calibrate", "compare the cameras' view of a flat floor with the bundle's"
    )
    replay = add_command("replay", "run a log through a bundle, and report the difference")
    replay.add_argument("log", type=expand_user_path, metavar="LOG", help="a CSV file from 'run'")
    for command in (run, vision, check, calibrate, replay):
        command.add_argument(
            "bundle",
            type=expand_user_path,
            metavar="BUNDLE",
            help="a directory from 'omniloco export'",
        )
    for command in (run, vision, check, calibrate):
        command.add_argument(
            "--settings", type=expand_user_path, metavar="FILE", help="addresses and serial numbers"
        )
        command.add_argument(
            "--clock-rate", type=float, metavar="RATE", help="below 1, to match a slow simulator"
        )
    for command in (run, check):
        _add_link_flags(command)
    for command in (run, vision):
        _add_embeddings_flag(command)
    for command in (vision, check, calibrate):
        command.add_argument(
            "--software-cameras", metavar="HOST:PORT", help="receive a simulator's frames here"
        )
    run.add_argument("--commands", metavar="HOST:PORT", help="receive a program's commands here")
    run.add_argument(
        "--command-host", metavar="HOST", help="the program's computer (default: 127.0.0.1)"
    )
    run.add_argument("--keyboard", action="store_true", help="steer a simulated robot with keys")
    run.add_argument(
        "--log-folder", type=expand_user_path, metavar="DIR", help="default: robot-logs"
    )
    check.add_argument(
        "--skip", choices=("cameras", "link"), help="the part that another computer has"
    )
    calibrate.add_argument(
        "--pelvis-height",
        type=float,
        metavar="M",
        help="of the level pelvis over the floor (default: what the cameras agree on)",
    )
    return parser.parse_args(argv)


def main(argv: list[str] | None = None) -> int:
    """Run the subcommand in `argv`, and return the exit status."""
    # Read when numpy is imported. Its threads would only compete with the control loop.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    return run_command("omniloco-robot", __name__, parse_arguments, argv)
