"""Atomic writes of single files, and JSON files."""

import json
import os
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from omniloco_ray.storage.errors import wrap_write_errors
from omniloco_ray.storage.staged_writes import encode_json
from omniloco_robot.common.schema import UserError

StateDict = dict[str, Any]
"""Nested dictionaries of arrays and JSON values."""


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` once it is synced to disk."""
    temporary_path = path.with_name(f".{path.name}.partial")
    with wrap_write_errors(path):
        try:
            temporary_path.touch()
            mode = stat.S_IMODE(temporary_path.stat().st_mode)
            yield temporary_path
            # safetensors makes its files private, whatever the user's umask says.
            if stat.S_IMODE(temporary_path.stat().st_mode) != mode:
                temporary_path.chmod(mode)
            with temporary_path.open("rb+") as file:
                os.fsync(file.fileno())
            temporary_path.replace(path)
        finally:
            temporary_path.unlink(missing_ok=True)


def check_writable(path: Path) -> None:
    """Create the parent directory of `path`, and raise if a file cannot be written there."""
    if path.is_dir():
        raise UserError(f"{path} is a directory. Name a file.")
    with wrap_write_errors(path.parent):
        path.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path.parent).close()


def read_json(path: Path) -> Any:
    """Parse a JSON file."""
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot read {path}: {error}.") from error


def write_bytes(path: Path, content: bytes) -> None:
    """Replace `path` atomically with `content`."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    """Replace `path` atomically with UTF-8 `text`."""
    write_bytes(path, text.encode())


def write_json(path: Path, values: Any) -> None:
    """Replace `path` atomically with `values` as JSON."""
    write_bytes(path, encode_json(values))
