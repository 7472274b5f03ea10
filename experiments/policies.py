"""The policies that Fig. 4 and the step heights compare. The two can share one --out."""

import argparse
from pathlib import Path

from experiments.commands import make_experiment_parser, run_omniloco
from experiments.curves import draw_curves
from omniloco_ray.policy.files import SHIPPED_PREFIX
from omniloco_ray.storage.files import check_writable
from omniloco_robot.cli.base import Parser

POLICY_NAMES = ("blind", "blind-terrain", "teacher", "student")


def make_policies_parser(name: str, description: str | None) -> Parser:
    """Return an experiment's parser, with `--minutes` and `--shipped`."""
    parser = make_experiment_parser(name, description)
    parser.add_argument("--minutes", type=float, help="limit on each policy's training time")
    parser.add_argument(
        "--shipped", action="store_true", help="evaluate the shipped policies instead"
    )
    return parser


def train_policies(arguments: argparse.Namespace, with_baseline: bool) -> dict[str, str]:
    """Train or resume each policy, plot the teacher's curves and return POLICY by name."""
    output_directory = arguments.out
    names = [name for name in POLICY_NAMES if with_baseline or name != "blind-terrain"]
    check_writable(output_directory / "curves.png")
    if arguments.shipped:
        return {name: SHIPPED_PREFIX + name for name in names}
    flags = {"workers": arguments.workers, "minutes": arguments.minutes}
    config = "paper" if arguments.paper else "default"
    run_omniloco("train", "all", "--resume", out=output_directory, config=config, **flags)
    directories = {name: output_directory / name for name in names}
    if with_baseline:
        baseline_flags = {"config": "blind-terrain", "init": output_directory / "blind"}
        if arguments.paper:
            baseline_flags = {"config": Path(__file__).with_name("paper_blind_terrain.toml")}
        run_omniloco(
            "train",
            "blind",
            "--resume",
            out=directories["blind-terrain"],
            **baseline_flags,
            **flags,
        )
        directories["blind-terrain"] /= "blind"
    draw_curves([output_directory / "teacher"]).savefig(output_directory / "curves.png")
    return {name: str(directory.resolve()) for name, directory in directories.items()}
