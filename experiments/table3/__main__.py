"""Train the teacher with and without the blind prior, and the student with both aids, without
relabelling and with neither."""

import argparse
from pathlib import Path

from experiments.commands import add_episodes_flag, make_experiment_parser, run_experiment
from experiments.table3.report import draw_curves, print_results
from experiments.table3.runs import ARMS, Arm, Run, execute_run
from omniloco_ray.cli.arguments import make_integer_argument
from omniloco_ray.distributed.pool import open_pool
from omniloco_ray.policy.files import SHIPPED_PREFIX
from omniloco_ray.storage.files import write_json
from omniloco_robot.common.console import console

_LAPTOP_SEEDS = 3


def _plan_runs(arguments: argparse.Namespace, arm: Arm) -> list[Run]:
    output_directory = arguments.out.resolve()
    point_numbers = range(1, arguments.points + 1)
    if arguments.paper:
        config = "paper"
        limit_key = "samples"
        workers = arguments.workers
        teacher = str(output_directory / "teacher-1/teacher")
        sample_count = arguments.samples or arm.paper_samples
        limits = tuple(sample_count * number // arguments.points for number in point_numbers)
    else:
        config = str(Path(__file__).with_name("laptop.toml"))
        limit_key = "core_minutes"
        workers = 0
        teacher = SHIPPED_PREFIX + "teacher"
        limits = tuple(
            arguments.core_minutes * number / arguments.points for number in point_numbers
        )
    seed_count = arguments.seeds or (arm.paper_seeds if arguments.paper else _LAPTOP_SEEDS)
    return [
        Run(
            arm,
            seed,
            output_directory,
            config,
            limit_key,
            limits,
            workers,
            arguments.episodes,
            teacher,
        )
        for seed in range(1, seed_count + 1)
    ]


def reproduce_table(arguments: argparse.Namespace) -> None:
    """Execute every run, then print the table and write `table3.json` and `table3.png`."""
    runs = [run for arm in ARMS for run in _plan_runs(arguments, arm)]
    results = {}
    # By default runs are parallel, on one core each. With --paper each uses the whole cluster.
    with open_pool(0 if arguments.paper else arguments.workers) as pool:
        for index, result in pool.map_unordered(execute_run, runs):
            results[index] = result
            console.print(f"Finished {runs[index].directory} ({len(results)} of {len(runs)})")
    ordered = [results[index] for index in sorted(results)]
    write_json(arguments.out / "table3.json", ordered)
    print_results(ordered)
    draw_curves(ordered, arguments.out / "table3.png")
    console.print(f"Curves: {arguments.out / 'table3.png'}")


if __name__ == "__main__":
    parser = add_episodes_flag(make_experiment_parser("table3", __doc__))
    add = parser.add_argument
    add(
        "--seeds",
        **make_integer_argument(1, 100),
        help="for each run (default: 3; with --paper, 10 and 5)",
    )
    add("--core-minutes", type=float, default=10, help="for each run (default: %(default)s)")
    add("--samples", type=int, help="for each run with --paper (default: the paper's)")
    add(
        "--points",
        **make_integer_argument(1, 1000),
        default=10,
        help="on each curve (default: %(default)s)",
    )
    run_experiment(parser, reproduce_table)
