"""`omniloco bench`: print each speed beside a baseline measured in the same run."""

from typing import Any

from omniloco_ray.benchmark.suite import run_benchmarks
from omniloco_ray.cli.arguments import BenchArguments
from omniloco_ray.process import configure_single_core
from omniloco_ray.storage.files import check_writable, write_json
from omniloco_robot.common.console import console, print_table

_STEPS_PER_100_EPISODES = 100 * 500
# Metric: (column title, number format).
_TRAINING_COLUMNS = {
    "times_plain_loop": ("x plain loop", ".1f"),
    "samples_per_core_second": ("Samples per core-second", ",.0f"),
    "samples_per_second": ("Samples a second", ",.0f"),
    "sampling_us": ("Sampling", ".1f"),
    "learning_us": ("Learning", ".1f"),
    "transfer_us": ("Transfer", ".1f"),
    "memory_gb": ("Memory, GB", ".1f"),
}


def _print_training(results: dict[str, Any]) -> None:
    print_table(
        "Training",
        f"The default preset with {results['workers']} workers, counting all processes' CPU time. "
        "Sampling, learning and transfer (the remainder) are CPU µs per sample.",
        ["Stage", "Robots", *(title for title, _ in _TRAINING_COLUMNS.values())],
        [
            [stage, size, *(format(row[key], spec) for key, (_, spec) in _TRAINING_COLUMNS.items())]
            for stage, rows in results["training"].items()
            for size, row in rows.items()
        ],
    )


def _print_components(results: dict[str, Any]) -> None:
    plain_loop_us = results["plain_loop_us"]
    columns = results["parts_us"].values()
    print_table(
        "Components",
        "CPU µs per robot and, in brackets, the plain loop's step time divided by that. "
        f"mj_multiRay takes {results['multi_ray_us']:,.0f} µs for four depth views.",
        ["Component", *(f"{num_envs} robots" for num_envs in results["parts_us"])],
        [
            [name, *(f"{us[name]:.1f} ({plain_loop_us / us[name]:,.0f})" for us in columns)]
            for name in next(iter(columns))
        ],
    )


def _print_environments(results: dict[str, Any]) -> None:
    rows = results["gymnasium_us"]
    print_table(
        "Gymnasium",
        "CPU µs per robot for a step, a height map, four depth images and a reset.",
        ["Terrain", *(f"{num_envs} robots" for num_envs in rows["flat"])],
        [
            [terrain, *(", ".join(f"{us:.0f}" for us in cell.values()) for cell in row.values())]
            for terrain, row in rows.items()
        ],
    )


def _print_evaluation(results: dict[str, Any]) -> None:
    plain_loop_s = _STEPS_PER_100_EPISODES * results["plain_loop_us"] / 1e6
    print_table(
        "Evaluation",
        "100 full-length episodes.",
        ["Policy and simulator", "Core-seconds", "x plain loop"],
        [
            [name, f"{core_s:.1f}", f"{plain_loop_s / core_s:.1f}"]
            for name, core_s in results["cell_core_seconds"].items()
        ],
    )


def _print_latency(results: dict[str, Any]) -> None:
    print_table(
        "The robot's runtime",
        "Wall time with the shipped student, with run and vision on one core each. "
        "Frames are timed only on Linux, if pyrealsense2 loads.",
        ["Latency", "Median, ms", "99th percentile, ms"],
        [
            [name, f"{row['median_ms']:.2f}", f"{row['p99_ms']:.2f}"]
            for name, row in results["robot"]["latency"].items()
        ],
    )


def _print_results(results: dict[str, Any]) -> None:
    plain_loop_us = results["plain_loop_us"]
    console.print(
        f"\nThe plain loop takes {plain_loop_us:,.0f} µs a step: "
        f"{1e6 / plain_loop_us:,.0f} samples per core-second."
    )
    _print_training(results)
    _print_components(results)
    _print_environments(results)
    _print_evaluation(results)
    _print_latency(results)
    start_up = results["start_up"]
    console.print(
        f"From launch to exit, --help takes {start_up['help_s']:.2f} s, training for one "
        f"iteration {start_up['one_iteration_s']:.1f} s, and the student's export "
        f"{results['robot']['export_s']:.1f} s."
    )


def run(arguments: BenchArguments) -> int:
    """Run the benchmarks, print them and write `--json`; return the exit status."""
    if arguments.json_path:
        check_writable(arguments.json_path)
    configure_single_core()
    results = run_benchmarks(
        arguments.seconds,
        arguments.robots,
        arguments.gymnasium_robots,
        arguments.precision,
        arguments.workers,
        console.print,
    )
    _print_results(results)
    if arguments.json_path:
        write_json(arguments.json_path, results)
    return 0
