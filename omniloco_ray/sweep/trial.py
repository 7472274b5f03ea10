"""One trial: train, and after each round score the policy on the held-out episodes."""

import time
from collections.abc import Generator
from contextlib import closing
from statistics import fmean
from typing import Any

from omniloco_ray.evaluation.jobs import probe_courses, run_cell
from omniloco_ray.evaluation.statistics import summarise_episodes
from omniloco_ray.learn.loop import run_iterations
from omniloco_ray.learn.provenance import extend_provenance, write_provenance
from omniloco_ray.learn.stage_directory import StageDirectory
from omniloco_ray.learn.trainer import Trainer, WorkerGroupFactory
from omniloco_ray.policy.files import StoredPolicy
from omniloco_ray.sweep.directory import Round, ScoreNoise, TrialDirectory
from omniloco_ray.sweep.plan import Plan, TrialSpec
from omniloco_ray.sweep.scores import compute_terrain_score, estimate_score_noise

# Tune can stop a trial only between reports.
_REPORT_INTERVAL_S = 2.0


def _evaluate_held_out(
    plan: Plan, policy: StoredPolicy
) -> tuple[dict[str, float], dict[str, ScoreNoise]]:
    held_out = plan.sweep.held_out
    scores, noise = {}, {}
    for name, terrain in plan.terrains.items():
        records = run_cell(policy, terrain, held_out.episodes, held_out.seed, held_out.sim)
        result = summarise_episodes(terrain, records)
        scores[name] = compute_terrain_score(terrain, result)
        noise[name] = estimate_score_noise(terrain, result, records)
    return scores, noise


def run_trial(
    plan: Plan,
    trial: TrialSpec,
    directory: TrialDirectory,
    make_worker_group: WorkerGroupFactory,
    worker_count: int,
    last_round: int,
) -> Generator[dict[str, Any], None, None]:
    """Yield the stored rounds, then train and yield each up to `last_round`, between metrics."""
    rounds = directory.read_rounds()
    round_count = plan.sweep.rounds
    for stored_round in rounds:
        yield stored_round.model_dump()
    if len(rounds) >= last_round:
        return
    stage_directory = StageDirectory(directory.path, plan.sweep.stage)
    with stage_directory.acquire_lock():
        restored = stage_directory.load_last_checkpoint(trial.stage_spec.settings)
        stage_spec, checkpoint = restored or (trial.stage_spec, None)
        stage_directory.check_same_policies(stage_spec, trial.stage_spec.get_policies())
        stage_directory.write_config(
            plan.config | {plan.sweep.stage: stage_spec.settings}, plan.robot
        )
        write_provenance(
            stage_directory.path, extend_provenance(stage_directory.path, plan.provenance)
        )
        trainer = Trainer(stage_spec, make_worker_group, worker_count, checkpoint)
        with (
            closing(trainer),
            closing(run_iterations(trainer, stage_directory, probe_courses)) as iterations,
        ):
            for round_number in range(len(rounds) + 1, last_round + 1):
                last_report_time_s = time.monotonic()
                while trainer.fraction_done < round_number / round_count:
                    metrics = next(iterations)
                    if time.monotonic() > last_report_time_s + _REPORT_INTERVAL_S:
                        yield metrics
                        last_report_time_s = time.monotonic()
                stage_directory.save(trainer)
                scores, noise = _evaluate_held_out(plan, trainer.get_stored_policy())
                directory.write_noise(round_number, noise)
                score = fmean(scores.values())
                samples = trainer.counters.samples
                rounds.append(
                    Round(round=round_number, samples=samples, score=score, held_out=scores)
                )
                directory.write_rounds(rounds)
                yield rounds[-1].model_dump()
