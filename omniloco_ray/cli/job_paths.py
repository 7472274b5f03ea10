"""Reject persistent paths inside a Ray job's temporary copy of its working directory."""

import argparse
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from omniloco_robot.common.schema import UserError, expand_user_path

if TYPE_CHECKING:
    from omniloco_ray.config.settings import Settings


class OutputPathError(argparse.ArgumentTypeError, ValueError):
    """An unusable output path. argparse reports the first base class, and pydantic the second."""


def _is_in_job_directory(path: Path) -> bool:
    return "/runtime_resources/working_dir_files/" in path.resolve().as_posix()


def parse_output_path(text: str) -> Path:
    """Return `text` as a path with `~` expanded, unless it is a URI or Ray would delete it."""
    if "://" in text:
        raise OutputPathError(f"'{text}' is a URI. Mount the storage, and give a path")
    path = expand_user_path(text)
    if _is_in_job_directory(path):
        raise OutputPathError(
            f"'{text}' is inside the job's temporary copy of its working directory, which Ray "
            "deletes. Give an absolute path on persistent storage"
        )
    return path


def check_course_paths(phases: "Iterable[Settings]") -> None:
    """Reject course files that a resumed run could not reopen by the same path."""
    for path in (Path(name) for settings in phases for name in settings.terrain.mix):
        if path.is_absolute() and _is_in_job_directory(path):
            raise UserError(
                f"terrain.mix: {path.name} is inside the job's temporary copy of its working "
                "directory, so the run could not resume. Give an absolute path that every node "
                "can read."
            )
