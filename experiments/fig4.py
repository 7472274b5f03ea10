"""Train the paper's four policies, and evaluate them on its easy and hard terrains."""

import argparse

from experiments.commands import add_episodes_flag, evaluate_cached, run_experiment
from experiments.policies import make_policies_parser, train_policies
from omniloco_ray.evaluation.figure import draw_figure
from omniloco_ray.evaluation.tables import build_headline_tables
from omniloco_ray.storage.files import write_bytes, write_json
from omniloco_robot.common.console import console, print_table

_TERRAINS = ("easy", "ridge-hard", "stair-hard", "block-hard", "flight")


def reproduce_figure(arguments: argparse.Namespace) -> None:
    """Train and evaluate the policies, then write `fig4.json` and `fig4.png`."""
    output_directory = arguments.out
    results = {
        name: evaluate_cached(
            output_directory, policy, _TERRAINS, arguments.episodes, "reference", arguments.workers
        )
        for name, policy in train_policies(arguments, with_baseline=True).items()
    }
    for table in build_headline_tables(results):
        print_table(*table)
    write_json(output_directory / "fig4.json", results)
    write_bytes(output_directory / "fig4.png", draw_figure(results))
    console.print(f"Figure: {output_directory / 'fig4.png'}")


if __name__ == "__main__":
    run_experiment(add_episodes_flag(make_policies_parser("fig4", __doc__)), reproduce_figure)
