"""Conversions of stored trees from each format version to the next.

A migration describes two fixed formats, so it imports no layout, size or default from the code.
"""

from collections.abc import Callable

from omniloco_ray.storage.files import StateDict
from omniloco_ray.storage.migrations.checkpoint_v1 import migrate_checkpoint
from omniloco_ray.storage.migrations.policy_v1 import migrate_policy

MIGRATIONS: dict[str, dict[int, Callable[[StateDict], StateDict]]] = {
    "policy": {1: migrate_policy},
    "checkpoint": {1: migrate_checkpoint},
}
"""By file type and source version. Adding one raises the version that is written."""
