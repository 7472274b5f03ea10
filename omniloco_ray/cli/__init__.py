"""The `omniloco` command."""

from omniloco_ray.cli.parser import parse_arguments
from omniloco_robot.cli.base import run_command


def main(argv: list[str] | None = None) -> int:
    """Run the subcommand in `argv` (by default the process's) and return its exit status."""
    return run_command("omniloco", __name__, parse_arguments, argv)
