"""A sweep's output directory, whose JSON files and checkpoints suffice to resume it."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from omniloco_ray.config.loading import (
    BOUNDS,
    RESUME_OVERRIDABLE_KEYS,
    find_first_change,
    flatten_dict,
)
from omniloco_ray.config.settings import Settings
from omniloco_ray.learn.provenance import extend_provenance, write_provenance
from omniloco_ray.learn.stage_spec import check_same_robot
from omniloco_ray.policy.stages import STAGE_DEFAULTS
from omniloco_ray.robots import CASSIE
from omniloco_ray.robots.serialisation import RobotField
from omniloco_ray.storage.files import read_json, write_json
from omniloco_ray.sweep.plan import Plan
from omniloco_ray.sweep.search_space import Sweep
from omniloco_robot.common.schema import SettingsModel, UserError, validate_model


class Round(SettingsModel):
    """A trial's held-out score after one round of training."""

    round: int
    samples: int
    score: float
    held_out: dict[str, float]
    """The score on each terrain."""


class _Scores(SettingsModel):
    rounds: list[Round]


class ScoreNoise(SettingsModel):
    """The sampling noise of a trial's score on one held-out terrain."""

    residuals: list[float] = Field([])
    """One for each episode; their mean has the score's variance. Pairs across trials by index."""
    unpaired_variance: float = 0.0
    """The variance of a score that is not a mean over the episodes."""


class _RoundNoise(SettingsModel):
    held_out: dict[str, ScoreNoise]


class _SweepRecord(SettingsModel):
    format_version: Literal[1] = 1
    sweep: Sweep
    settings: Settings
    robot: RobotField = CASSIE


class TrialDirectory:
    """One trial's stage directory, scores and completion marker."""

    def __init__(self, output_directory: Path, name: str) -> None:
        self.path = output_directory / "trials" / name
        self._scores_path = self.path / "scores.json"
        self._end_marker_path = self.path / "ended"

    def read_rounds(self) -> list[Round]:
        """Read the rounds that have been scored."""
        if not self._scores_path.exists():
            return []
        return validate_model(_Scores, read_json(self._scores_path), str(self._scores_path)).rounds

    def write_rounds(self, rounds: list[Round]) -> None:
        """Replace the stored rounds."""
        write_json(self._scores_path, _Scores(rounds=rounds).model_dump())

    def _get_noise_path(self, round_number: int) -> Path:
        return self.path / f"noise-{round_number}.json"

    def read_noise(self, round_number: int) -> dict[str, ScoreNoise] | None:
        """Read a round's noise by terrain, or return None if only its scores were stored."""
        path = self._get_noise_path(round_number)
        if not path.exists():
            return None
        return validate_model(_RoundNoise, read_json(path), str(path)).held_out

    def write_noise(self, round_number: int, noise: dict[str, ScoreNoise]) -> None:
        """Store a round's noise by terrain."""
        write_json(self._get_noise_path(round_number), _RoundNoise(held_out=noise).model_dump())

    @property
    def has_ended(self) -> bool:
        """Whether the trial finished or was stopped early, so that a resumed sweep skips it."""
        return self._end_marker_path.exists()

    def mark_ended(self) -> None:
        """Mark the trial as ended."""
        self._end_marker_path.touch()


def _list_varied_keys(sweep: Sweep) -> list[str]:
    tables = sweep.model_dump(include={"grid", "uniform", "log_uniform"})
    return [key for key, _ in flatten_dict(tables)]


def _check_trials_comparable(output_directory: Path, plan: Plan) -> None:
    """Check trials stored without `explicit_keys`, which inherited these initial values."""
    for trial in plan.trials:
        stage_spec = trial.stage_spec
        keys: set[str] = set()
        if STAGE_DEFAULTS[stage_spec.stage].algorithm == "dagger":
            keys = {"curriculum.start_level"}
        elif stage_spec.start:
            keys = {"curriculum.start_level", "ppo.deviation_rad", "ppo.learning_rate"}
        has_started = TrialDirectory(output_directory, trial.name).path.exists()
        for key in sorted(keys.intersection(stage_spec.settings.explicit_keys)):
            if key in trial.values or not has_started:
                raise UserError(
                    f"The trials in {output_directory} did not apply {key}, so their scores "
                    "cannot be compared. Run the sweep again with another --out."
                )


def initialise_sweep_directory(output_directory: Path, plan: Plan, resume: bool) -> None:
    """Record a new sweep, or check that `plan` matches the stored one."""
    path = output_directory / "sweep.json"
    record = _SweepRecord(
        sweep=plan.sweep, settings=plan.config[plan.sweep.stage], robot=plan.robot
    )
    if not (path.exists() and (output_directory / "trials").exists()):
        existing = [
            name for name in ("trials", "tune", "best.toml") if (output_directory / name).exists()
        ]
        if existing and not path.exists():
            raise UserError(
                f"{output_directory / existing[0]} would be overwritten. Choose another --out."
            )
        write_json(path, record.model_dump())
        write_provenance(output_directory, plan.provenance)
        return
    if not resume:
        raise UserError(
            f"{output_directory} holds an earlier sweep. Add --resume, or choose another --out."
        )
    # The bounds determine when each round ends, so they must not change.
    ignored_keys = [f"settings.{key}" for key in RESUME_OVERRIDABLE_KEYS if key not in BOUNDS]
    stored = read_json(path)
    previous, current = (
        validate_model(_SweepRecord, values, str(path))
        for values in (stored, record.model_dump(mode="json"))
    )
    check_same_robot(str(output_directory), previous.robot, current.robot)
    # That check allows for rounding.
    current = current.model_copy(update={"robot": previous.robot})
    if "explicit_keys" not in stored["settings"]:
        ignored_keys.append("settings.explicit_keys")
    if change := find_first_change(previous, current, ignored_keys):
        raise UserError(
            f"{output_directory} was swept with {change.removeprefix('settings.')}. "
            "Undo the change, or choose another --out."
        )
    # This order determines each trial's number and its random draws.
    if (keys := _list_varied_keys(previous.sweep)) != _list_varied_keys(current.sweep):
        raise UserError(
            f"{output_directory} was swept with its keys in the order {', '.join(keys)}. "
            "Undo the change, or choose another --out."
        )
    if "explicit_keys" not in stored["settings"]:
        _check_trials_comparable(output_directory, plan)
    write_provenance(output_directory, extend_provenance(output_directory, plan.provenance))
