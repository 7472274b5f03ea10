"""Exclusive access to an output directory."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from omniloco_ray.storage.errors import wrap_write_errors
from omniloco_robot.common.schema import UserError


def _remove_temporary_files(directory: Path) -> None:
    """Remove what a killed writer left in `directory`. The caller holds its lock."""
    paths = list(directory.glob(".*.partial"))
    # safetensors writes through a temporary file of its own, with six random characters.
    if any(directory.glob("*.safetensors*")):
        paths += directory.glob(".tmp" + "[0-9A-Za-z]" * 6)
    for path in paths:
        if path.is_file():
            path.unlink()


@contextmanager
def lock_directory(path: Path) -> Iterator[None]:
    """Create and lock `path`, and remove the temporary files of a killed holder.

    The operating system releases the lock however its holder exits.
    """
    lock = FileLock(path / ".lock", timeout=0)
    with wrap_write_errors(path):
        path.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except Timeout:
            raise UserError(f"Another run is writing to {path}. Choose another --out.") from None
    try:
        with wrap_write_errors(path):
            for directory in (path, path / "checkpoints"):
                _remove_temporary_files(directory)
        yield
    finally:
        lock.release()
