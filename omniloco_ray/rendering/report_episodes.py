"""Repeat an episode from its row in an evaluation's `episodes.csv`."""

import csv
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, Json

from omniloco_ray.evaluation.jobs import plan_jobs
from omniloco_ray.evaluation.overrides import validate_overrides
from omniloco_ray.policy.files import read_policy
from omniloco_ray.rendering.recording import Recording, record_episode
from omniloco_ray.sim.settings import Simulator, resolve_course_path
from omniloco_robot.common.schema import UserError, validate_model


class _Row(BaseModel):
    """The columns that determine an episode, and those that confirm its outcome."""

    policy: str
    terrain: str
    episode: int
    simulator: Simulator
    seed: int = Field(ge=0)
    blank_cameras: str = ""
    settings: Json[dict[str, Any]] | None = None
    direction: str | None = None
    ending: str
    seconds: float
    covered_m: float


def _read_rows(path: Path) -> list[_Row]:
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            rows = list(csv.DictReader(file, restkey=""))
    except (OSError, ValueError, csv.Error) as error:
        raise UserError(f"Cannot read {path}: {error}.") from error
    # An apostrophe keeps a spreadsheet from evaluating the text after it.
    columns = (
        {key: text.removeprefix("'") for key, text in row.items() if key and text} for row in rows
    )
    return [
        validate_model(_Row, values, f"{path}, line {line_number}")
        for line_number, values in enumerate(columns, 2)
    ]


def _select_cell(path: Path, policy_name: str, task_name: str) -> list[_Row]:
    """Return the rows of one policy on one terrain, in the order of their episodes."""
    rows = _read_rows(path)
    key = Path(policy_name), Path(task_name)
    cell = [row for row in rows if (Path(row.policy), Path(row.terrain)) == key]
    if not cell:
        policies = ", ".join(dict.fromkeys(row.policy for row in rows))
        terrains = ", ".join(dict.fromkeys(row.terrain for row in rows))
        raise UserError(
            f"{path} has no episodes of {policy_name} on {task_name}. Its policies are "
            f"{policies or 'none'}, and its terrains are {terrains or 'none'}."
        )
    cell.sort(key=lambda row: row.episode)
    if [row.episode for row in cell] != list(range(len(cell))):
        raise UserError(
            f"{path} has missing or repeated episodes of {policy_name} on {task_name}. "
            "Use the file as the evaluation wrote it."
        )
    return cell


def record_report_episode(
    report_directory: Path, policy_name: str, task_name: str, episode_index: int
) -> Recording:
    """Repeat an episode of the evaluation that wrote `report_directory`, under its conditions."""
    cell = _select_cell(report_directory / "episodes.csv", policy_name, task_name)
    conditions = cell[0]
    jobs = plan_jobs(
        read_policy(policy_name),
        resolve_course_path(task_name, Path.cwd()),
        len(cell),
        conditions.seed,
        conditions.simulator,
        tuple(conditions.blank_cameras.split()),
        validate_overrides(conditions.settings or {}),
    )
    return record_episode(jobs, [row.model_dump() for row in cell], episode_index)
