"""Load a policy, and load it again whenever training writes newer weights."""

import shutil
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from omniloco_ray.policy.files import POLICY_FILE, find_policy, is_shipped_name, load_policy
from omniloco_ray.policy.networks import Policy
from omniloco_robot.common.schema import UserError, expand_user_path

_CONFIG_FILE = "config.toml"


class FileVersion(NamedTuple):
    """Identifies a file's contents. Newer versions sort last."""

    modified_ns: int
    size: int
    path: Path


def _find_stage_files(directory: Path, file_name: str) -> list[Path]:
    """Return the files with that name in a stage directory, or in a run directory's stages."""
    return [*directory.glob(file_name), *directory.glob(f"*/{file_name}")]


def _load_copy(path: Path) -> Policy:
    """Load a copy of `path`. Policy files are memory-mapped, so a truncation would be fatal."""
    with tempfile.TemporaryDirectory() as directory:
        copy_path = Path(directory) / POLICY_FILE
        try:
            return load_policy(str(shutil.copyfile(path, copy_path)))
        except Exception as error:
            # Weights that do not fit their spec raise torch's own types.
            message = str(error) if isinstance(error, UserError) else f"{path}: {error!r}"
            raise UserError(message.replace(str(copy_path), str(path))) from error


class PolicyWatcher:
    """Follows a shipped name, a policy file, a stage directory or a run directory."""

    def __init__(self, name: str) -> None:
        self.name = name
        path = expand_user_path(name)
        self._is_directory = not is_shipped_name(name) and any(
            _find_stage_files(path, file_name) for file_name in (POLICY_FILE, _CONFIG_FILE)
        )
        self._path = path if self._is_directory else find_policy(name)
        self.version: FileVersion | None = None
        """Of the file that was read last, whether or not it was valid."""

    def _find_newest_version(self) -> FileVersion | None:
        paths = _find_stage_files(self._path, POLICY_FILE) if self._is_directory else [self._path]
        versions = []
        for path in paths:
            # The file can be removed at any moment.
            with suppress(OSError):
                status = path.stat()
                versions.append(FileVersion(status.st_mtime_ns, status.st_size, path))
        return max(versions, default=None)

    def load_if_changed(self) -> Policy | None:
        """Return the newest policy, or None if there is no file or it was read before.

        Raises `UserError` once for each version of an invalid file.
        """
        version = self._find_newest_version()
        if version is None or version == self.version:
            return None
        self.version = version
        return _load_copy(version.path)
