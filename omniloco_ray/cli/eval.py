"""`omniloco eval`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from rich.progress import track

from omniloco_ray.cli.arguments import EvalArguments
from omniloco_ray.cli.failure_clips import add_failure_clips
from omniloco_ray.distributed.pool import open_pool
from omniloco_ray.evaluation import protocol
from omniloco_ray.evaluation.command_ranges import (
    describe_untrained_commands,
    find_untrained_commands,
)
from omniloco_ray.evaluation.difference_tables import build_difference_tables
from omniloco_ray.evaluation.jobs import Job, plan_jobs, run_job
from omniloco_ray.evaluation.measurements import EpisodeRecord
from omniloco_ray.evaluation.metrics import estimate_differences
from omniloco_ray.evaluation.overrides import (
    Overrides,
    flatten_sections,
    parse_variation,
    validate_overrides,
)
from omniloco_ray.evaluation.report import Report
from omniloco_ray.evaluation.statistics import Results, summarise_episodes
from omniloco_ray.evaluation.tables import build_headline_tables
from omniloco_ray.evaluation.task import CellResult
from omniloco_ray.evaluation.variation import build_variation_tables, format_value
from omniloco_ray.policy.files import StoredPolicy, read_policy
from omniloco_ray.sim.graphics import select_offscreen_backend
from omniloco_ray.sim.settings import CameraSettings, resolve_course_path
from omniloco_ray.storage.files import check_writable, write_json
from omniloco_robot.common.console import console, print_table
from omniloco_robot.common.schema import UserError


class _Run(NamedTuple):
    """The episodes of one policy on one terrain, under one set of overrides."""

    policy_name: str
    terrain: str
    overrides: Overrides
    varied_key: str | None
    """None for the cell itself; otherwise, the run is a point of its `vary` entry."""


def _get_frame_format(cameras: CameraSettings) -> tuple[Any, ...]:
    return list(cameras.mounts), cameras.shape, cameras.frame_steps


def _check_cameras(run: _Run, policy: StoredPolicy, blank_cameras: Sequence[str]) -> None:
    spec = policy.spec
    mounts = spec.cameras.mounts if spec.sensor == "depth" else {}
    if unknown := [camera for camera in blank_cameras if camera not in mounts]:
        raise UserError(
            f"--blank: {run.policy_name} has no camera '{unknown[0]}'. "
            f"It has {', '.join(mounts) or 'none'}."
        )
    task = protocol.get_task(run.terrain)
    cameras = protocol.build_task_settings(task, spec.cameras, run.overrides).cameras
    if mounts and _get_frame_format(cameras) != _get_frame_format(spec.cameras):
        raise UserError(
            f"{run.policy_name} needs the names of cameras.mounts, and the cameras.width, "
            "cameras.height and cameras.frame_steps, that it was trained with."
        )


def _plan_runs(
    arguments: EvalArguments, terrains: Sequence[str], overrides: Overrides
) -> list[_Run]:
    """Return each cell's run, followed by one for each value of `--vary` that affects it."""
    key, values = parse_variation(arguments.vary) if arguments.vary is not None else ("", [])
    variations = [validate_overrides({**overrides, key: value}) for value in values]
    runs = []
    for policy_name in dict.fromkeys(arguments.policies):
        for terrain in terrains:
            runs.append(
                _Run(policy_name, terrain, protocol.select_overrides(terrain, overrides), None)
            )
            selections = (protocol.select_overrides(terrain, varied) for varied in variations)
            runs += [
                _Run(policy_name, terrain, varied, key) for varied in selections if key in varied
            ]
    for name in variations[0] if variations else overrides:
        if not any(name in run.overrides for run in runs):
            raise UserError(
                f"{name} has no effect on {', '.join(terrains)}: a course has its own terrain and "
                "commands. Add a generated terrain, such as easy."
            )
    return runs


def _plan_run_jobs(
    arguments: EvalArguments, policies: dict[str, StoredPolicy], run: _Run
) -> list[Job]:
    return plan_jobs(
        policies[run.policy_name],
        resolve_course_path(run.terrain, Path.cwd()),
        arguments.episodes,
        arguments.seed,
        arguments.sim,
        tuple(arguments.blank),
        run.overrides,
    )


def _run_episodes(
    arguments: EvalArguments, jobs_by_run: Sequence[list[Job]]
) -> list[list[EpisodeRecord]]:
    """Return each run's episodes, in an order independent of the workers."""
    indexed_jobs = [(run_index, job) for run_index, jobs in enumerate(jobs_by_run) for job in jobs]
    job_count = len(indexed_jobs)
    records_by_job: dict[int, list[EpisodeRecord]] = {}
    with open_pool(arguments.workers) as pool:
        completed = pool.map_unordered(run_job, [job for _, job in indexed_jobs])
        for index, records in track(
            completed, "Evaluating", job_count, console=console, transient=True
        ):
            records_by_job[index] = records
            # Without a terminal, print a line after each tenth of the jobs.
            if not console.is_terminal and 10 * len(records_by_job) % job_count < 10:
                console.print(f"Evaluated {len(records_by_job)} of {job_count} batches")

    records_by_run: list[list[EpisodeRecord]] = [[] for _ in jobs_by_run]
    for index, (run_index, _) in enumerate(indexed_jobs):
        records_by_run[run_index] += records_by_job[index]
    return records_by_run


def _describe_conditions(
    arguments: EvalArguments,
    policies: dict[str, StoredPolicy],
    terrains: Sequence[str],
    overrides: Overrides,
) -> str:
    sentences = [
        f"{arguments.sim.capitalize()} simulator, {arguments.episodes} episodes a cell, "
        f"seed {arguments.seed}."
    ]
    if arguments.blank:
        sentences.append(f"Blank cameras: {', '.join(arguments.blank)}.")
    if overrides:
        assignments = (f"{key} = {format_value(value)}" for key, value in overrides.items())
        sentences.append(f"Changed settings: {', '.join(assignments)}.")
    for name, policy in policies.items():
        if untrained := find_untrained_commands(policy.spec, terrains, overrides):
            sentences.append(describe_untrained_commands(name, untrained))
    return " ".join(sentences)


def _summarise_run(
    arguments: EvalArguments, policy: StoredPolicy, run: _Run, records: list[EpisodeRecord]
) -> CellResult:
    result = summarise_episodes(run.terrain, records)
    untrained = find_untrained_commands(policy.spec, [run.terrain], run.overrides)
    result["conditions"] = {
        "simulator": arguments.sim,
        "seed": arguments.seed,
        "blank_cameras": arguments.blank,
        "untrained_commands": untrained,
        **({"settings": run.overrides} if run.overrides else {}),
    }
    return result


def _build_results(
    arguments: EvalArguments,
    policies: dict[str, StoredPolicy],
    runs: Sequence[_Run],
    records_by_run: Sequence[list[EpisodeRecord]],
) -> Results:
    """Summarise each run, and compare it with the same run of each earlier policy."""
    results: Results = {}
    # Every policy has the same sequence of runs.
    runs_per_policy = len(runs) // len(policies)
    for index, (run, records) in enumerate(zip(runs, records_by_run, strict=True)):
        result = _summarise_run(arguments, policies[run.policy_name], run, records)
        differences = {
            runs[baseline_index].policy_name: estimate_differences(
                result, records, records_by_run[baseline_index]
            )
            for baseline_index in range(index % runs_per_policy, index, runs_per_policy)
        }
        if any(differences.values()):
            result["differences"] = differences
        task_results = results.setdefault(run.policy_name, {})
        if key := run.varied_key:
            variation = task_results[run.terrain].setdefault("vary", {"key": key, "points": []})
            variation["points"].append({"value": run.overrides[key]} | result)
        else:
            task_results[run.terrain] = result
    return results


def run(arguments: EvalArguments) -> int:
    """Evaluate each policy on each terrain, report the results and return the exit status."""
    if arguments.out:
        select_offscreen_backend()
    terrains = protocol.expand_task_names(arguments.terrain or protocol.DEFAULT_TASK_NAMES)
    overrides = validate_overrides(flatten_sections(arguments.setting_overrides))
    runs = _plan_runs(arguments, terrains, overrides)
    policies = {name: replace(read_policy(name), training={}) for name in arguments.policies}
    for planned in runs:
        protocol.check_task_name(planned.terrain, planned.overrides)
        _check_cameras(planned, policies[planned.policy_name], arguments.blank)
    if arguments.json_path:
        check_writable(arguments.json_path)
    if arguments.out:
        check_writable(arguments.out / "report.html")
    conditions = _describe_conditions(arguments, policies, terrains, overrides)

    jobs_by_run = [_plan_run_jobs(arguments, policies, planned) for planned in runs]
    records_by_run = _run_episodes(arguments, jobs_by_run)
    results = _build_results(arguments, policies, runs, records_by_run)

    console.print(conditions)
    for table in (
        *build_headline_tables(results),
        *build_difference_tables(results, arguments.policies[0]),
        *build_variation_tables(results),
    ):
        print_table(*table)
    if arguments.json_path:
        write_json(arguments.json_path, results)
    if arguments.out:
        run_indices = {
            (planned.policy_name, planned.terrain): index
            for index, planned in enumerate(runs)
            if not planned.varied_key
        }
        episodes = {key: records_by_run[index] for key, index in run_indices.items()}
        jobs = {key: jobs_by_run[index] for key, index in run_indices.items()}
        report = Report(arguments.out, results, episodes, conditions)
        # The scores are on disk before a graphics driver can end the process.
        report.write_files()
        if not arguments.skip_clips:
            add_failure_clips(report, jobs, episodes)
        console.print(f"Report: {report.page_path}")
    return 0
