"""python -m experiments.scale --json FILE

Times the phases of a stage's iteration, checks a model of their sum against real runs on this
machine, and projects it to 120 cores.
"""

import argparse
from dataclasses import asdict

import psutil

from experiments.scale.costs import measure_costs
from experiments.scale.model import (
    Layout,
    estimate_iteration_times,
    estimate_local_throughput,
    project_throughput,
)
from omniloco_ray.benchmark.training import make_stage_spec, measure_training, resize_batch
from omniloco_ray.cli.arguments import ExtendList
from omniloco_ray.config.loading import apply_flags, load_config
from omniloco_ray.distributed.cluster import count_usable_cpus
from omniloco_ray.distributed.pool import open_pool
from omniloco_ray.storage.files import check_writable, write_json
from omniloco_robot.common.console import print_table
from omniloco_robot.common.schema import expand_user_path

_WORKER_BYTES = 450e6
_LAYOUTS = {
    "1 machine": Layout(120),
    "4 nodes, 10 Gbit/s": Layout(120, 4),
    "15 nodes, 10 Gbit/s": Layout(120, 15),
    "4 nodes, 1 Gbit/s": Layout(120, 4, 1),
    "1 machine, GPU": Layout(120, gpu=True),
    "4 nodes, 10 Gbit/s, GPU": Layout(120, 4, gpu=True),
}


def make_parser() -> argparse.ArgumentParser:
    """Return the parser of this experiment's flags."""
    parser = argparse.ArgumentParser(description=__doc__)
    max_workers = min(int(psutil.virtual_memory().available / _WORKER_BYTES), 120)
    parser.add_argument(
        "--workers", type=int, nargs="+", action=ExtendList, default=[1, 2, max_workers]
    )
    parser.add_argument("--stage", choices=("teacher", "student"), default="teacher")
    parser.add_argument("--worker-robots", type=int, help="environments in each worker")
    parser.add_argument("--seconds", type=float, default=20, help="for each real run")
    parser.add_argument("--json", type=expand_user_path)
    return parser


def main() -> None:
    """Print the model's check and its projection, and write `--json`."""
    arguments = make_parser().parse_args()
    if arguments.json:
        check_writable(arguments.json)

    # No worker times out, and each has as many environments as it would among 120.
    settings = apply_flags(
        load_config("default")[arguments.stage], {"straggler_s": 3600, "phases": []}
    )
    num_envs = arguments.worker_robots or settings.worker_robots
    settings = apply_flags(resize_batch(settings, num_envs), {"worker_robots": num_envs})
    stage_spec = make_stage_spec(arguments.stage, settings)
    costs = measure_costs(
        stage_spec, {*arguments.workers, *(layout.local_world_size for layout in _LAYOUTS.values())}
    )

    checks = {}
    for workers in arguments.workers:
        with open_pool(workers) as pool:
            metrics, _ = measure_training(pool, stage_spec, arguments.seconds)
        checks[workers] = {
            "measured": metrics["samples_per_second"],
            "model": estimate_local_throughput(costs, workers, count_usable_cpus()),
        }
    rows = [
        [str(workers), *(f"{value:,.0f}" for value in check.values())]
        for workers, check in checks.items()
    ]
    print_table("On this machine", "Samples a second.", ["Workers", "Measured", "Model"], rows)

    projections = {
        name: estimate_iteration_times(costs, layout)
        | {"speed": project_throughput(costs, layout, settings)}
        for name, layout in _LAYOUTS.items()
        # The GPU's model has only the teacher's arithmetic.
        if arguments.stage == "teacher" or not layout.gpu
    }
    rows = [
        [
            name,
            *(
                f"{value if key == 'speed' else 1e3 * value:,.0f}"
                for key, value in projection.items()
            ),
        ]
        for name, projection in projections.items()
    ]
    header = [
        "Layout",
        "Calls",
        "Replay",
        "Sampling",
        "Learning",
        "Collectives",
        "Network",
        "Samples a second",
    ]
    print_table("A projection for 120 workers", "Phases of an iteration in ms.", header, rows)
    if arguments.json:
        results = {"costs": asdict(costs), "checks": checks, "projections": projections}
        write_json(arguments.json, results)


if __name__ == "__main__":
    main()
