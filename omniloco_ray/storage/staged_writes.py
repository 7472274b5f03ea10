"""Replace several files together, so that a failed write leaves all of them as they were."""

import json
import os
import shutil
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from omniloco_ray.storage.errors import wrap_write_errors


def encode_json(values: Any) -> bytes:
    """Return the content of a JSON file with `values`."""
    return (json.dumps(values, indent=2, allow_nan=False) + "\n").encode()


def _write_synced(path: Path, content: bytes) -> None:
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def _move_or_delete(source: Path, target: Path) -> None:
    """Move `source` to `target`, or delete `target` if `source` does not exist."""
    with wrap_write_errors(target):
        if os.path.lexists(source):
            source.replace(target)
        else:
            target.unlink(missing_ok=True)


def replace_files(directory: Path, contents: Mapping[str, bytes | None]) -> None:
    """Write each named file, or delete it where its content is None. Other files are untouched.

    No file changes until every new one is on disk. The renames then follow the order of
    `contents`, and an error or interrupt among them restores the previous files.
    """
    with ExitStack() as cleanup:
        staged = []
        for name, content in contents.items():
            target = directory / name
            new_path, backup = (directory / f".{name}.{suffix}" for suffix in ("partial", "backup"))
            with wrap_write_errors(target):
                for temporary in (new_path, backup):
                    # A killed process may have left it.
                    temporary.unlink(missing_ok=True)
                    cleanup.callback(temporary.unlink, missing_ok=True)
                if content is not None:
                    _write_synced(new_path, content)
                if os.path.lexists(target):
                    # A copy, since a removable drive's file system may have no hard links.
                    shutil.copyfile(target, backup, follow_symlinks=False)
            staged.append((target, new_path, backup))
        with ExitStack() as rollback:
            for target, new_path, backup in staged:
                rollback.callback(_move_or_delete, backup, target)
                _move_or_delete(new_path, target)
            rollback.pop_all()
