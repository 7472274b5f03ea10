"""Flags and in-process `omniloco` commands that the paper's experiments share."""

import argparse
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path

from omniloco_ray import cli
from omniloco_ray.cli.arguments import make_integer_argument
from omniloco_ray.cli.job_paths import parse_output_path
from omniloco_ray.evaluation.statistics import CellResult
from omniloco_ray.policy.files import find_policy
from omniloco_ray.storage.files import read_json
from omniloco_robot.cli.base import Parser, get_exit_status
from omniloco_robot.common.schema import UserError


def make_experiment_parser(name: str, description: str | None) -> Parser:
    """Return a parser with `--out`, `--paper` and `--workers`."""
    parser = Parser(prog=f"python -m experiments.{name}", description=description)
    add = parser.add_argument
    add(
        "--out",
        type=parse_output_path,
        required=True,
        help="output directory; existing work resumes",
    )
    add("--paper", action="store_true", help="the paper's preset and budget; needs a cluster")
    add(
        "--workers",
        **make_integer_argument(0, 10_000),
        help="cores to use (default: all free cores; with --paper, 120)",
    )
    return parser


def add_episodes_flag(parser: Parser) -> Parser:
    """Add `--episodes` to `parser`, and return it."""
    parser.add_argument(
        "--episodes",
        **make_integer_argument(1, 100_000),
        default=100,
        help="per policy and terrain",
    )
    return parser


def run_experiment(parser: Parser, experiment: Callable[[argparse.Namespace], None]) -> None:
    """Call `experiment` with the parsed flags, then exit as an `omniloco` command does."""

    def run_main() -> int:
        experiment(parser.parse_args())
        return 0

    raise SystemExit(get_exit_status(parser.prog, run_main))


def run_omniloco(*arguments: object, **flags: object) -> None:
    """Run a command in this process. A flag that is None is omitted."""
    argv = [str(argument) for argument in arguments]
    for name, value in flags.items():
        if value is not None:
            argv += [f"--{name.replace('_', '-')}", str(value)]
    if cli.main(argv):
        raise UserError(f"'omniloco {argv[0]}' stopped. Repeat the command to resume.")


def evaluate_cached(
    directory: Path,
    policy: str,
    terrains: Sequence[str],
    episodes: int,
    simulator: str,
    workers: int | None,
) -> dict[str, CellResult]:
    """Return results by terrain, cached in `directory` by the policy's content and the flags."""
    content = find_policy(policy).read_bytes() + repr((terrains, episodes)).encode()
    path = directory / "scores" / f"{simulator}-{zlib.crc32(content):08x}.json"
    if not path.exists():
        flags = {"episodes": episodes, "sim": simulator, "workers": workers, "json": path}
        run_omniloco("eval", policy, "--terrain", *terrains, **flags)
    [results] = read_json(path).values()
    return results
