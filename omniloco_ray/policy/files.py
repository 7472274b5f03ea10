"""Policy files: the networks' weights, their spec, and the state that `--init` reads."""

from dataclasses import dataclass, field
from importlib import resources
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import nn

from omniloco_ray.policy.networks import Policy
from omniloco_ray.policy.settings import PolicySpec
from omniloco_ray.policy.stages import Stage
from omniloco_ray.policy.trust import check_hooks_trusted
from omniloco_ray.storage.errors import DamagedFileError
from omniloco_ray.storage.files import StateDict
from omniloco_ray.storage.tensor_files import load_state_file, save_state_file
from omniloco_robot.common.schema import UserError, expand_user_path, validate_model

POLICY_FILE = "policy.safetensors"
SHIPPED_PREFIX = "shipped:"
"""Before a shipped name, it selects that policy whatever the working directory holds."""
SHIPPED_DIRECTORY = Path(str(resources.files("omniloco_ray") / "pretrained"))


def get_weights(module: nn.Module) -> dict[str, np.ndarray]:
    """Return copies of a module's parameters and buffers, by name."""
    return {name: value.cpu().numpy().copy() for name, value in module.state_dict().items()}


def load_weights(module: nn.Module, weights: dict[str, np.ndarray]) -> None:
    """Load the result of `get_weights` into `module`."""
    module.load_state_dict({name: torch.tensor(value) for name, value in weights.items()})


@dataclass(frozen=True)
class StoredPolicy:
    """The contents of a policy file."""

    spec: PolicySpec
    weights: dict[str, np.ndarray]
    training: StateDict = field(default_factory=dict)
    """What `--init` continues from: critic, curriculum levels, and the samples and time spent."""

    def build(self) -> Policy:
        """Build the networks and load the weights."""
        policy = Policy(self.spec)
        load_weights(policy, self.weights)
        return policy

    def to_state_dict(self) -> StateDict:
        """Return the tree that a file stores."""
        return {"spec": self.spec.model_dump(), "weights": self.weights, "training": self.training}

    @classmethod
    def from_state_dict(cls, tree: StateDict, source: str) -> Self:
        """Invert `to_state_dict`. Errors name `source`."""
        return cls(
            validate_model(PolicySpec, tree["spec"], source), tree["weights"], tree["training"]
        )

    def save(self, path: Path) -> None:
        """Write a policy file atomically."""
        save_state_file(path, "policy", self.to_state_dict())


def list_shipped_names() -> list[str]:
    """Return the names of the shipped policies."""
    return sorted(path.stem for path in SHIPPED_DIRECTORY.glob("*.safetensors"))


def is_shipped_name(name: str) -> bool:
    """Return whether `name` is a shipped policy's, with or without `SHIPPED_PREFIX`."""
    return name.removeprefix(SHIPPED_PREFIX) in list_shipped_names()


def _is_training_output(path: Path) -> bool:
    """Return whether `path` is a file, a stage directory or a run directory."""
    patterns = POLICY_FILE, f"*/{POLICY_FILE}", "checkpoints"
    return path.is_file() or any(any(path.glob(pattern)) for pattern in patterns)


def find_policy(name: str) -> Path:
    """Return the policy file for a shipped name, a stage directory or a path."""
    path = expand_user_path(name)
    if name in list_shipped_names() and _is_training_output(path):
        raise UserError(
            f"The policy name '{name}' is ambiguous. Write ./{name} for {path.absolute()}, "
            f"or {SHIPPED_PREFIX}{name} for the shipped policy."
        )
    if is_shipped_name(name):
        return SHIPPED_DIRECTORY / f"{name.removeprefix(SHIPPED_PREFIX)}.safetensors"
    if path.is_dir() and not (path / POLICY_FILE).exists():
        stages = ", ".join(
            str(policy_path.parent) for policy_path in sorted(path.glob(f"*/{POLICY_FILE}"))
        )
        raise UserError(
            f"{name} holds no {POLICY_FILE}." + (f" Name a stage: {stages}." if stages else "")
        )
    if not path.exists():
        raise UserError(
            f"There is no policy '{name}'. Give a stage directory, a policy file "
            f"or a shipped name ({', '.join(list_shipped_names())})."
        )
    return path / POLICY_FILE if path.is_dir() else path


def read_policy(name: str, stage: Stage | None = None) -> StoredPolicy:
    """Read and validate a policy, which must be of `stage` if that is given."""
    path = find_policy(name)
    stored = StoredPolicy.from_state_dict(load_state_file(path, "policy"), str(path))
    check_hooks_trusted(stored.spec.list_hooks(), str(path))
    if stage and stored.spec.stage != stage:
        raise UserError(f"'{name}' is a {stored.spec.stage} policy, but a {stage} is needed here.")
    if not all(np.isfinite(weight).all() for weight in stored.weights.values()):
        raise DamagedFileError(f"{path} holds weights that are not finite.")
    return stored


def load_policy(name: str) -> Policy:
    """Load a shipped name, a stage directory or a policy file."""
    return read_policy(name).build()
