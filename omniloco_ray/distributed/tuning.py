"""Run a sweep's trials under Ray Tune.

A resumed sweep is a new Tune experiment in which trials first replay their stored scores.
`Tuner.restore` would unpickle code, and would lose the scores that early stopping compares.
A sweep with several seeds a candidate runs one such experiment for each cut of `schedule_trials`.
"""

import logging
import os
import shutil
import signal
from collections.abc import Generator
from dataclasses import replace
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.tune.schedulers import ASHAScheduler

from omniloco_ray.config.loading import apply_flags
from omniloco_ray.distributed.pool import Pool
from omniloco_ray.learn.loop import defer_signals
from omniloco_ray.sweep.directory import TrialDirectory
from omniloco_ray.sweep.plan import Plan, TrialSpec
from omniloco_ray.sweep.schedule import schedule_trials
from omniloco_ray.sweep.trial import run_trial
from omniloco_robot.common.console import console
from omniloco_robot.common.schema import UserError

_MAX_RESTARTS = 3


def _get_trial_spec(plan: Plan, config: dict[str, Any]) -> TrialSpec:
    return plan.trials[config["trial"]["number"] - 1]


class _Trial(tune.Trainable):
    def setup(
        self,
        config: dict[str, Any],
        plan: Plan,
        output_directory: Path,
        worker_count: int,
        last_rounds: dict[str, int],
    ) -> None:
        self._last_rounds = last_rounds
        self._plan = plan
        self._output_directory = output_directory
        self._pool = Pool(max(worker_count, 1), on_ray=worker_count > 0)
        self._reports: Generator[dict[str, Any], None, None] | None = None
        self.reset_config(config)

    def reset_config(self, config: dict[str, Any]) -> bool:
        self.cleanup()
        spec = _get_trial_spec(self._plan, config)
        # A GPU is reserved only if the sweep file sets learner.device to cuda.
        if spec.stage_spec.settings.learner.device == "auto":
            cpu_settings = apply_flags(spec.stage_spec.settings, {"learner": {"device": "cpu"}})
            spec = replace(spec, stage_spec=replace(spec.stage_spec, settings=cpu_settings))
        directory = TrialDirectory(self._output_directory, spec.name)
        self._reports = run_trial(
            self._plan,
            spec,
            directory,
            self._pool.make_worker_group,
            self._pool.worker_count,
            self._last_rounds.get(spec.name, 0),
        )
        return True

    def step(self) -> dict[str, Any]:
        assert self._reports
        try:
            report = next(self._reports)
        except StopIteration:
            return {"done": True}
        except UserError as error:
            return {"done": True, "error": str(error)}
        # TensorBoard's x axis.
        return report | {"timesteps_total": report["samples"]}

    def cleanup(self) -> None:
        if self._reports:
            self._reports.close()


class _ProgressCallback(tune.Callback):
    def __init__(self, plan: Plan, output_directory: Path) -> None:
        self._round_count = plan.sweep.rounds
        self._stops_at_cuts = plan.has_replicates
        self._directories = {
            spec.name: TrialDirectory(output_directory, spec.name) for spec in plan.trials
        }
        self._reported_rounds = {
            name: len(directory.read_rounds()) for name, directory in self._directories.items()
        }
        self.failed_trials: set[str] = set()

    def on_trial_result(self, trial: Any, result: dict[str, Any], **_: Any) -> None:
        name = str(trial)
        if "error" in result:
            self._record_failure(name, result["error"])
        elif result.get("round", 0) > self._reported_rounds[name]:
            self._reported_rounds[name] = result["round"]
            console.print(
                f"Trial {name}, round {result['round']} of {self._round_count}: "
                f"score {100 * result['score']:.1f} after {result['samples'] / 1e6:.2f} M samples"
            )

    def on_trial_complete(self, trial: Any, **_: Any) -> None:
        if not (self._stops_at_cuts or str(trial) in self.failed_trials):
            self._directories[str(trial)].mark_ended()

    def on_trial_error(self, trial: Any, **_: Any) -> None:
        self._record_failure(str(trial), f"It was restarted {_MAX_RESTARTS} times.")

    def _record_failure(self, name: str, reason: str) -> None:
        self.failed_trials.add(name)
        console.print(f"Trial {name} failed. {reason}")


def _build_placement_group(plan: Plan, worker_count: int) -> tune.PlacementGroupFactory:
    """Reserve no CPU for a learner with workers, since it is idle while they run."""
    learner = {} if worker_count else {"CPU": 1.0}
    if plan.config[plan.sweep.stage].learner.device == "cuda":
        if not ray.cluster_resources().get("GPU"):
            raise UserError("learner.device is cuda, but the cluster has no GPU. Set it to cpu.")
        learner["GPU"] = 1
    return tune.PlacementGroupFactory([learner, *[{"CPU": 1.0}] * worker_count])


def _configure_tune() -> None:
    os.environ.update(
        # Reports within a round have no score.
        TUNE_DISABLE_STRICT_METRIC_CHECKING="1",
        TUNE_DISABLE_SIGINT_HANDLER="1",
        # Tune's own output would name a temporary directory and `Tuner.restore`.
        RAY_AIR_NEW_OUTPUT="0",
    )
    for name in ("ray.tune.tune", "ray.tune.analysis"):
        logging.getLogger(name).setLevel(logging.CRITICAL)


def _create_tuner(
    plan: Plan,
    output_directory: Path,
    worker_count: int,
    cpu_count: int,
    last_rounds: dict[str, int],
    callback: _ProgressCallback,
) -> tune.Tuner:
    """Return an experiment in which the trials that are not in `last_rounds` only replay."""
    sweep = plan.sweep
    trainable = tune.with_parameters(
        _Trial,
        plan=plan,
        output_directory=output_directory,
        worker_count=worker_count,
        last_rounds=last_rounds,
    )
    trials = [{"number": number} | spec.values for number, spec in enumerate(plan.trials, 1)]

    def get_trial_name(trial: Any) -> str:
        return _get_trial_spec(plan, trial.config).name

    scheduler = ASHAScheduler(
        "round", "score", "max", sweep.rounds, min(sweep.first_cut, sweep.rounds), 2
    )
    return tune.Tuner(
        tune.with_resources(trainable, _build_placement_group(plan, worker_count)),
        param_space={"trial": tune.grid_search(trials)},
        tune_config=tune.TuneConfig(
            scheduler=None if plan.has_replicates else scheduler,
            max_concurrent_trials=cpu_count // max(worker_count, 1),
            reuse_actors=True,
            trial_name_creator=get_trial_name,
            trial_dirname_creator=get_trial_name,
        ),
        run_config=tune.RunConfig(
            name="tune",
            storage_path=str(output_directory),
            verbose=0,
            callbacks=[callback],
            failure_config=tune.FailureConfig(max_failures=_MAX_RESTARTS),
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
        ),
    )


def run_trials(plan: Plan, output_directory: Path, worker_count: int, cpu_count: int) -> set[str]:
    """Run until every trial ends, or until SIGINT or SIGTERM. Return the failed trials' names."""
    callback = _ProgressCallback(plan, output_directory)
    _configure_tune()
    previous_rounds = None
    while last_rounds := schedule_trials(plan, output_directory, callback.failed_trials):
        # Tune also returns early after a SIGUSR1 from outside.
        if previous_rounds and last_rounds.items() <= previous_rounds.items():
            break
        previous_rounds = last_rounds
        shutil.rmtree(output_directory / "tune", ignore_errors=True)
        tuner = _create_tuner(
            plan, output_directory, worker_count, cpu_count, last_rounds, callback
        )
        # Tune shuts down cleanly on SIGUSR1, once it has replaced this handler.
        signal.signal(signal.SIGUSR1, signal.default_int_handler)
        with defer_signals(lambda: signal.raise_signal(signal.SIGUSR1)) as received_signals:
            tuner.fit()
        if received_signals:
            break
    return callback.failed_trials
