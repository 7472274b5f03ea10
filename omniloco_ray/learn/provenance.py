"""The record of a run's or a sweep's inputs: parent policies, course files and the code."""

import hashlib
from collections.abc import Iterable
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Literal

import omniloco_ray
import omniloco_robot
from omniloco_ray.config.loading import expand_phases
from omniloco_ray.config.settings import Settings
from omniloco_ray.policy.files import StoredPolicy
from omniloco_ray.sim.course_file import hash_geometry, read_course
from omniloco_ray.sim.settings import is_course_file
from omniloco_ray.storage.files import read_json, write_json
from omniloco_robot.common.schema import SettingsModel, UserError, validate_model

PROVENANCE_FILE = "provenance.json"


class PolicyRecord(SettingsModel):
    """A policy that a run started from or builds on."""

    path: str | None
    """None where the policy is known only from a checkpoint."""
    sha256: str
    """Of its weights."""


class CodeVersion(SettingsModel):
    """Identifies the code, including edits between releases."""

    version: str | None
    """None where the package runs from a source tree without being installed."""
    source_sha256: str


class Provenance(SettingsModel):
    """The contents of provenance.json."""

    format_version: Literal[1] = 1
    policies: dict[str, PolicyRecord]
    """By flag: init, blind or teacher."""
    courses: dict[str, str]
    """The SHA-256 of each course file's geometry, by path."""
    code_versions: tuple[CodeVersion, ...]
    """One entry for the start, and one for each resume with other code."""


def hash_policy(policy: StoredPolicy) -> str:
    """Return the SHA-256 of the weights, which is the same for every copy of a policy."""
    digest = hashlib.sha256()
    for name, weight in sorted(policy.weights.items()):
        digest.update(name.encode() + weight.tobytes())
    return digest.hexdigest()


@cache
def get_code_version() -> CodeVersion:
    """Return the installed version, and a hash of both packages' Python files."""
    digest = hashlib.sha256()
    for package in (omniloco_ray, omniloco_robot):
        for path in sorted(Path(package.__path__[0]).rglob("[!.]*.py")):
            digest.update(path.read_bytes())
    installed = next(iter(metadata.distributions(name="omniloco")), None)
    version = installed.version if installed else None
    return CodeVersion(version=version, source_sha256=digest.hexdigest())


def list_terrains(settings: Settings) -> list[str]:
    """Return the terrain names of all phases."""
    return [name for phase in expand_phases(settings) for name in phase.terrain.mix]


def build_provenance(policies: dict[str, PolicyRecord], terrains: Iterable[str]) -> Provenance:
    """Describe the inputs as they are now."""
    courses = {
        name: hash_geometry(read_course(Path(name)).terrain)
        for name in sorted(set(filter(is_course_file, terrains)))
    }
    return Provenance(policies=policies, courses=courses, code_versions=(get_code_version(),))


def read_provenance(directory: Path) -> Provenance | None:
    """Return the record in `directory`, or None if it has none."""
    path = directory / PROVENANCE_FILE
    return validate_model(Provenance, read_json(path), str(path)) if path.exists() else None


def write_provenance(directory: Path, provenance: Provenance) -> None:
    """Replace the record atomically."""
    write_json(directory / PROVENANCE_FILE, provenance.model_dump())


def extend_provenance(directory: Path, current: Provenance) -> Provenance:
    """Return the record for resuming in `directory`. Raise if a policy or course has changed."""
    if not (recorded := read_provenance(directory)):
        return current
    for flag, policy in current.policies.items():
        recorded_policy = recorded.policies.get(flag, policy)
        if recorded_policy.sha256 != policy.sha256:
            raise UserError(
                f"{directory} was started with another {flag} policy than {policy.path} holds "
                "now. Restore that policy, or choose another --out."
            )
    for name, sha256 in current.courses.items():
        if recorded.courses.get(name, sha256) != sha256:
            raise UserError(
                f"The course {name} has changed since {directory} was started. "
                "Undo the change, or choose another --out."
            )
    versions = recorded.code_versions
    if versions[-1:] != current.code_versions:
        versions += current.code_versions
    return recorded.model_copy(update={"code_versions": versions})
