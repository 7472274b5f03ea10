"""`omniloco sweep`."""

import shlex
from pathlib import Path

from omniloco_ray.cli.arguments import SweepArguments
from omniloco_ray.cli.job_paths import check_course_paths
from omniloco_ray.config.loading import expand_phases
from omniloco_ray.distributed.cluster import open_ray_cluster
from omniloco_ray.storage.locks import lock_directory
from omniloco_ray.sweep.directory import initialise_sweep_directory
from omniloco_ray.sweep.plan import Plan, read_plan
from omniloco_ray.sweep.ranking import (
    build_ranking_table,
    describe_noise,
    rank_candidates,
    write_results,
)
from omniloco_ray.sweep.schedule import schedule_trials
from omniloco_robot.common.console import console, print_table
from omniloco_robot.common.schema import UserError


def _run_unfinished_trials(plan: Plan, output_directory: Path) -> set[str]:
    """Return the names of the trials that failed."""
    unfinished = schedule_trials(plan, output_directory, ())
    if not unfinished:
        return set()
    worker_count = plan.config[plan.sweep.stage].workers
    with open_ray_cluster(None, worker_count or 1) as cpu_count:
        from omniloco_ray.distributed.tuning import run_trials

        if worker_count is None:
            cpus_per_trial = cpu_count // len(unfinished)
            # On one core, a single process is faster than a learner with a worker.
            worker_count = cpus_per_trial if cpus_per_trial > 1 else 0
        console.print(
            f"Trials of the {plan.sweep.stage}: {len(plan.trials)}, each on "
            f"{max(worker_count, 1)} of {cpu_count} cores. Monitor them with: "
            + shlex.join(["tensorboard", "--logdir", str(output_directory)])
        )
        return run_trials(plan, output_directory, worker_count, cpu_count)


def _format_train_command(plan: Plan, config_path: Path) -> str:
    words = ["omniloco", "train", plan.sweep.stage, "--config", str(config_path)]
    for flag, name in plan.policy_names.items():
        words += [f"--{flag}", name]
    return shlex.join([*words, "--out", "DIR"])


def run(arguments: SweepArguments) -> int:
    """Run and rank the sweep's trials, and return the exit status."""
    plan = read_plan(arguments.file)
    output_directory = arguments.out.resolve()
    for trial in plan.trials:
        check_course_paths(expand_phases(trial.stage_spec.settings))
    for key, value_range in plan.trials[0].stage_spec.find_limited_ranges().items():
        console.print(f"The teacher's range limits {key} to {list(value_range)}.")
    with lock_directory(output_directory):
        initialise_sweep_directory(output_directory, plan, arguments.resume)
        failed = _run_unfinished_trials(plan, output_directory)
        if unfinished := schedule_trials(plan, output_directory, failed):
            console.print(
                f"Stopped with {len(unfinished)} trials unfinished. Add --resume to continue."
            )
            return 130
        ranking = rank_candidates(plan, output_directory)
        if not ranking:
            raise UserError("Every trial failed. Fix the cause above, then add --resume.")
        write_results(plan, ranking, output_directory)
    print_table(*build_ranking_table(plan, ranking))
    console.print(describe_noise(ranking))
    train_command = _format_train_command(plan, output_directory / "best.toml")
    console.print(f"Plot: {output_directory / 'scores.png'}\nTrain the winner: {train_command}")
    if failed:
        console.print(f"Failed: {', '.join(sorted(failed))}. Add --resume to retry them.")
    return 1 if failed else 0
