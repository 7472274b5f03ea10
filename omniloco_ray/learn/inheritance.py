"""The weights and command ranges that a policy takes from its --init policy and its parent."""

from collections.abc import Mapping

import numpy as np

from omniloco_ray.policy.files import StoredPolicy
from omniloco_ray.policy.networks import Policy
from omniloco_ray.sim.settings import CommandSettings, ExtraObservations
from omniloco_robot.common.schema import UserError

Weights = dict[str, np.ndarray]
ValueRange = tuple[float, float]
_CAMERA_BUFFERS = ("encoder.scale", "encoder.offset")


def select_weights(weights: Mapping[str, np.ndarray], module_name: str) -> Weights:
    """Return the weights of one submodule, without its prefix."""
    prefix = f"{module_name}."
    return {key.removeprefix(prefix): w for key, w in weights.items() if key.startswith(prefix)}


def _match_cameras(start: StoredPolicy, policy: Policy) -> Weights:
    """Reorder the layers of each camera by name. Only the mounts' order and poses may differ."""
    previous = start.spec.cameras
    current = policy.spec.cameras
    if previous.mounts.keys() != current.mounts.keys():
        raise UserError(
            f"The policy of --init has the cameras {', '.join(previous.mounts)}, but "
            f"cameras.mounts has {', '.join(current.mounts)}. Use the same names."
        )
    for name, value in previous:
        if name != "mounts" and value != getattr(current, name):
            raise UserError(
                f"The policy of --init has cameras.{name} = {value}, not {getattr(current, name)}. "
                "Pass the config.toml that it was trained with as --config."
            )
    if start.spec.network.encoder:
        if list(previous.mounts) != list(current.mounts):
            raise UserError(
                f"The encoder of --init needs the camera order {', '.join(previous.mounts)}."
            )
        return start.weights
    if start.spec.network.depth_encoder == "grid":
        # Its projection follows from the mounts, and no weight belongs to one camera.
        return start.weights
    order = [list(previous.mounts).index(name) for name in current.mounts]
    weights = dict(start.weights)
    for new_index, old_index in enumerate(order):
        layer = select_weights(start.weights, f"encoder.per_camera.{old_index}")
        weights |= {f"encoder.per_camera.{new_index}.{key}": w for key, w in layer.items()}
    blocks = np.hsplit(weights["encoder.fusion.weight"], len(order))
    weights["encoder.fusion.weight"] = np.hstack([blocks[index] for index in order])
    # These buffers are not learned: they follow from each mount's pose.
    moved = np.array([mount != previous.mounts[name] for name, mount in current.mounts.items()])
    for name in _CAMERA_BUFFERS:
        recomputed = policy.get_buffer(name).numpy()
        weights[name] = np.where(moved[:, None, None], recomputed, weights[name][order])
    return weights


def adapt_weights(start: StoredPolicy, policy: Policy) -> Weights:
    """Return the weights of the --init policy `start`, arranged for `policy`."""
    previous, current = (spec.list_hooks() for spec in (start.spec, policy.spec))
    if previous != current:
        raise UserError(
            f"The policy of --init has the core, encoder and extra observations {previous}, but "
            f"this run has {current}. Pass the config.toml that it was trained with as --config."
        )
    weights = _match_cameras(start, policy) if policy.spec.sensor == "depth" else start.weights
    expected_shapes = {name: tuple(w.shape) for name, w in policy.state_dict().items()}
    if {name: w.shape for name, w in weights.items()} != expected_shapes:
        raise UserError(
            "The policy of --init has other network settings than this run. "
            "Pass the config.toml that it was trained with as --config."
        )
    return weights


def check_extra_observations(
    actual: ExtraObservations, leading: ExtraObservations, owner: str
) -> None:
    """Raise unless `actual` begins with `leading`, since each network reads the first columns."""
    if list(actual.items())[: len(leading)] != list(leading.items()):
        raise UserError(
            f"extra_observations is {actual}; expected it to begin with {leading}, {owner}."
        )


def get_sampled_ranges(commands: CommandSettings) -> dict[str, ValueRange]:
    """Return the command ranges without the parts that are never sampled."""
    _, turn_weight, walk_weight, combined_weight = commands.mode_shares
    walks, turns = walk_weight or combined_weight, turn_weight or combined_weight
    low_m, high_m = commands.height_m
    return {
        "forward_m_s": commands.forward_m_s if walks else (0.0, 0.0),
        "leftward_m_s": commands.leftward_m_s if walks else (0.0, 0.0),
        "yaw_rate_rad_s": commands.yaw_rate_rad_s if turns else (0.0, 0.0),
        "height_m": (low_m if commands.tall_share < 1 else (low_m + 2 * high_m) / 3, high_m),
    }


def intersect_range(key: str, requested: ValueRange, trained: ValueRange) -> ValueRange:
    """Return the part of the setting `key` that lies within the teacher's range `trained`."""
    low = max(requested[0], trained[0])
    high = min(requested[1], trained[1])
    if low > high:
        raise UserError(
            f"{key} = {list(requested)} lies outside the teacher's range, {list(trained)}."
        )
    return low, high
