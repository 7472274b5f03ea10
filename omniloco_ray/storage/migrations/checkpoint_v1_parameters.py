"""The order and shapes of the trainable parameters in checkpoint format 1's flat vectors."""

import math

import numpy as np

from omniloco_ray.storage.files import StateDict
from omniloco_ray.storage.migrations.policy_v1 import rename_weight

Shapes = dict[str, tuple[int, ...]]
_OBSERVATION_SIZE = 39
_ACTION_SIZE = 10
_EMBEDDING_SIZE = 128
_MAP_CELL_COUNT = 2400
_PRIVILEGED_SIZE = 102
_PREDICTED_SIZE = 55
_MIN_MUON_SIDE = 16


def _get_layer_shapes(name: str, outputs: int, *inputs: int) -> Shapes:
    return {f"{name}.weight": (outputs, *inputs), f"{name}.bias": (outputs,)}


def _get_actor_shapes(name: str, inputs: int, width: int) -> Shapes:
    shapes: Shapes = {}
    for layer, layer_inputs in enumerate((inputs, width)):
        shapes[f"{name}.lstm.weight_ih_l{layer}"] = (4 * width, layer_inputs)
        shapes[f"{name}.lstm.weight_hh_l{layer}"] = (4 * width, width)
        shapes[f"{name}.lstm.bias_ih_l{layer}"] = (4 * width,)
        shapes[f"{name}.lstm.bias_hh_l{layer}"] = (4 * width,)
    return shapes | _get_layer_shapes(f"{name}.head", _ACTION_SIZE, width)


def _get_depth_encoder_shapes(cameras: StateDict, width: int) -> Shapes:
    shapes = _get_layer_shapes("depth_encoder.resnet.0", width, 1, 7, 7)
    inputs = width
    for block in range(8):
        name = f"depth_encoder.resnet.{3 + block}"
        outputs = width * 2 ** (block // 2)
        shapes |= _get_layer_shapes(f"{name}.first", outputs, inputs, 3, 3)
        shapes |= _get_layer_shapes(f"{name}.second", outputs, outputs, 3, 3)
        if outputs != inputs:
            shapes |= _get_layer_shapes(f"{name}.shortcut", outputs, inputs, 1, 1)
        inputs = outputs
    inputs *= math.ceil(cameras["height"] / 32) * math.ceil(cameras["width"] / 32)
    camera_count = len(cameras["mounts"])
    for index in range(camera_count):
        shapes |= _get_layer_shapes(f"depth_encoder.per_camera.{index}", _EMBEDDING_SIZE, inputs)
    fusion_inputs = camera_count * _EMBEDDING_SIZE
    return shapes | _get_layer_shapes("depth_encoder.fusion", _EMBEDDING_SIZE, fusion_inputs)


def _get_policy_shapes(settings: StateDict, stage: str) -> Shapes:
    network = settings["network"]
    shapes: Shapes = {}
    if stage != "student" and settings["ppo"]["learn_deviation"]:
        shapes["log_deviation"] = (_ACTION_SIZE,)
    if stage == "blind":
        return shapes | _get_actor_shapes("blind", _OBSERVATION_SIZE, network["blind_width"])
    shapes |= _get_layer_shapes("differential.body", 64, _OBSERVATION_SIZE)
    inputs = 64 + _EMBEDDING_SIZE + _ACTION_SIZE
    shapes |= _get_actor_shapes("differential.recurrent", inputs, network["differential_width"])
    if stage == "student":
        shapes |= _get_depth_encoder_shapes(settings["cameras"], network["resnet_width"])
    elif settings["ppo"]["encoder_learning_share"] > 0:
        cell_count = _MAP_CELL_COUNT // network["map_pool"] ** 2
        shapes |= _get_layer_shapes("map_encoder.hidden", 256, cell_count)
        shapes |= _get_layer_shapes("map_encoder.output", _EMBEDDING_SIZE, 256)
    return shapes


def _get_auxiliary_shapes(settings: StateDict, stage: str) -> Shapes:
    width = settings["ppo"]["critic_width"]
    inputs = _OBSERVATION_SIZE + _PRIVILEGED_SIZE + (0 if stage == "blind" else _EMBEDDING_SIZE)
    actor_width = settings["network"]["blind_width" if stage == "blind" else "differential_width"]
    return (
        _get_layer_shapes("auxiliary_networks.critic.0", width, inputs)
        | _get_layer_shapes("auxiliary_networks.critic.2", width // 2, width)
        | _get_layer_shapes("auxiliary_networks.value", 1, width // 2)
        | _get_layer_shapes("auxiliary_networks.predictor", _PREDICTED_SIZE, actor_width)
    )


def _get_shapes(settings: StateDict, stage: str) -> Shapes:
    """Return the shapes by format 2 name, in format 1 order."""
    policy_shapes = _get_policy_shapes(settings, stage)
    shapes = {f"policy.{rename_weight(name)}": shape for name, shape in policy_shapes.items()}
    return shapes if stage == "student" else shapes | _get_auxiliary_shapes(settings, stage)


def infer_stage(tree: StateDict, settings: StateDict) -> str:
    """Return the stage, which format 1 does not record."""
    if "replay" in tree["learner"]:
        return "student"
    if tree["start"]:
        return str(tree["start"]["spec"]["stage"])
    # A teacher without a blind prior has no parent, and differs only in its parameter count.
    blind_count = sum(map(math.prod, _get_shapes(settings, "blind").values()))
    is_blind = not tree["parent"] and len(tree["learner"]["weights"]) == blind_count
    return "blind" if is_blind else "teacher"


def _split_vector(vector: np.ndarray, shapes: Shapes) -> StateDict:
    ends = np.cumsum([math.prod(shape) for shape in shapes.values()])
    if len(vector) != ends[-1]:
        raise ValueError(f"a vector has {len(vector)} values, but the settings need {ends[-1]}")
    parts = np.split(vector, ends[:-1])
    return {name: part.reshape(shapes[name]) for name, part in zip(shapes, parts, strict=True)}


def split_vectors(learner: StateDict, settings: StateDict, stage: str) -> StateDict:
    """Return the learner's `weights` and `optimiser`, by parameter name."""
    shapes = _get_shapes(settings, stage)
    uses_muon = settings["learner"]["optimiser"] == "muon"
    adam_shapes = {
        name: shape
        for name, shape in shapes.items()
        if not uses_muon or min(shape[0], math.prod(shape[1:])) < _MIN_MUON_SIDE
    }
    optimiser = learner["optimiser"]
    return {
        "weights": _split_vector(learner["weights"], shapes),
        "optimiser": {
            "momentum": _split_vector(optimiser["momentum"], shapes),
            "variance": _split_vector(optimiser["variance"], adam_shapes),
            "steps": optimiser["steps"],
        },
    }
