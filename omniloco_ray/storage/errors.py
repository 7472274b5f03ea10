"""Errors of reading and writing files."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from safetensors import SafetensorError

from omniloco_robot.common.schema import UserError


class DamagedFileError(UserError):
    """The file is truncated, or is not of the expected format."""


@contextmanager
def wrap_write_errors(path: Path) -> Iterator[None]:
    """Convert a failed write into a `UserError` that names `path`."""
    try:
        yield
    except (OSError, SafetensorError) as error:
        cause = getattr(error, "strerror", None) or error
        raise UserError(
            f"Cannot write to {path}: {cause}. Check the space and permissions."
        ) from error
