"""Small training runs that several test files use."""

import json

import numpy as np
import torch

from omniloco_ray.config.loading import apply_flags, load_config
from omniloco_ray.learn.stage_spec import StageSpec
from omniloco_ray.policy.files import StoredPolicy, get_weights, read_policy

TINY = {
    "ppo": {"robots": 16, "chunk_steps": 10, "minibatches": 2},
    "dagger": {"robots": 8, "minibatch_chunks": 8, "updates": 1, "replay_mb": 2},
    "network": {"resnet_width": 4},
    "episode": {"steps": 45},
    "probe_samples": 0,
}


def randomise_zero_weights(policy):
    """Return a stored copy with noise in its all-zero parameters, which would hide faults."""
    torch.manual_seed(1)
    with torch.no_grad():
        for weight in policy.parameters():
            if weight.requires_grad and not weight.any():
                weight.normal_(0, 0.02)
    return StoredPolicy(policy.spec, get_weights(policy))


def read_metrics(directory):
    """Return the complete lines of metrics.jsonl."""
    lines = (directory / "metrics.jsonl").read_text().splitlines(keepends=True)
    return [json.loads(line) for line in lines if line.endswith("\n")]


def weights_are_equal(first_path, second_path):
    """Return whether two policy files or stage directories hold identical weights."""
    first, second = read_policy(str(first_path)).weights, read_policy(str(second_path)).weights
    return all(np.array_equal(first[name], second[name]) for name in first)


def make_tiny_stage_spec(stage, **flags):
    """Return a stage on the shipped blind policy, small enough to train in milliseconds."""
    settings = apply_flags(apply_flags(load_config("default")[stage], TINY), flags)
    parent = None
    if stage != "blind":
        parent = read_policy("blind")
    if stage == "student":
        parent = randomise_zero_weights(make_tiny_stage_spec("teacher").build_policy())
    return StageSpec(stage, settings, parent)


def compute_gradient(loss_module, batch, rows):
    """Return the flat gradient and the totals of the chunks `rows` of a numpy batch."""
    return loss_module.compute_gradient(
        loss_module.concatenate_batches([batch]), torch.from_numpy(rows), 0
    )
