"""Policy format 1 to 2: the spec names its sensor and robot, and weights have standard names."""

import re

from omniloco_ray.storage.files import StateDict

SENSORS = {"blind": None, "teacher": "height_map", "student": "depth"}
ROBOT = "cassie"
_WEIGHT_RENAMES = (
    (r"^log_deviation$", "log_std"),
    (r"^map_encoder\.rest$", "encoder.activation_offset"),
    (r"^(map|depth)_encoder\.", "encoder."),
    (r"\.first\.", ".conv1."),
    (r"\.second\.", ".conv2."),
    (r"^differential\.body\.", "differential.observation_layer."),
    (r"^differential\.recurrent\.", "differential.actor."),
)


def rename_weight(name: str) -> str:
    """Return the format 2 name of a policy's parameter or buffer."""
    for pattern, replacement in _WEIGHT_RENAMES:
        name = re.sub(pattern, replacement, name)
    return name


def rename_keys(tree: StateDict, **new_names: str) -> StateDict:
    """Return a shallow copy of `tree` in which each keyword's key is replaced by its value."""
    return {new_names.get(key, key): value for key, value in tree.items()}


def migrate_policy(tree: StateDict) -> StateDict:
    """Convert a format 1 policy."""
    return {
        "spec": tree["spec"] | {"sensor": SENSORS[tree["spec"]["stage"]], "robot": ROBOT},
        "weights": {rename_weight(name): weight for name, weight in tree["weights"].items()},
        "training": rename_keys(tree["training"], helpers="auxiliary_networks"),
    }
