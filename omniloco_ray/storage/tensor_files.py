"""Versioned files of nested arrays and plain values: safetensors with a JSON header, no pickle."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from omniloco_ray.storage.errors import DamagedFileError
from omniloco_ray.storage.files import StateDict, write_atomically
from omniloco_ray.storage.migrations import MIGRATIONS
from omniloco_robot.common.schema import UserError

FORMAT_VERSIONS = {file_type: 1 + len(steps) for file_type, steps in MIGRATIONS.items()}
"""The version that is written, by file type."""


def save_state_file(path: Path, file_type: str, tree: StateDict) -> None:
    """Write `tree` atomically. Structured arrays must first be unpacked into named fields."""
    arrays: dict[str, np.ndarray] = {}

    def extract_arrays(node: Any, name: str) -> Any:
        if isinstance(node, dict):
            return {key: extract_arrays(value, f"{name}/{key}") for key, value in node.items()}
        if not isinstance(node, np.ndarray):
            return node
        arrays[name[1:]] = np.require(node, requirements="C")
        return {"$array": name[1:]}

    header = {
        "format": f"omniloco-{file_type}",
        "format_version": str(FORMAT_VERSIONS[file_type]),
        "tree": json.dumps(extract_arrays(tree, "")),
    }
    with write_atomically(path) as temporary_path:
        save_file(arrays, temporary_path, header)


def load_state_file(path: Path, file_type: str) -> StateDict:
    """Read a file of any supported version, and return its tree in the current format."""
    try:
        with safe_open(path, "numpy") as file:
            header = file.metadata() or {}
            if header.get("format") != f"omniloco-{file_type}":
                raise DamagedFileError(f"{path} is not an omniloco {file_type} file.")
            version = int(header["format_version"])
            current_version = FORMAT_VERSIONS[file_type]
            if version > current_version:
                raise UserError(
                    f"{path} has {file_type} format {version}, and this omniloco reads up to "
                    f"{current_version}. Upgrade omniloco."
                )
            tree: StateDict = json.loads(
                header["tree"],
                object_hook=lambda node: (
                    file.get_tensor(node["$array"]) if "$array" in node else node
                ),
            )
        for source_version in range(version, current_version):
            tree = MIGRATIONS[file_type][source_version](tree)
    except OSError as error:
        raise UserError(f"Cannot read the {file_type} {path}: {error}.") from error
    except (SafetensorError, KeyError, ValueError) as error:
        raise DamagedFileError(
            f"{path} is truncated or is not an omniloco {file_type} file ({error})."
        ) from error
    return tree
