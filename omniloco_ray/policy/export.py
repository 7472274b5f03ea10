"""Write a policy as the bundle that `omniloco-robot` runs."""

import base64
import json
import logging
import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from omniloco_ray.policy.networks import Policy
from omniloco_ray.robots import CASSIE, RobotModel
from omniloco_ray.storage.errors import wrap_write_errors
from omniloco_ray.storage.files import check_writable
from omniloco_ray.storage.staged_writes import encode_json, replace_files
from omniloco_robot.common import bundle, observation
from omniloco_robot.common.camera_model import CameraSettings
from omniloco_robot.common.commands import CommandRanges
from omniloco_robot.common.joints import POLICY_HZ, WALKING_HEIGHT_M
from omniloco_robot.common.schema import UserError
from omniloco_robot.vision.calibration import CameraPose, compute_floor_depth_m

_REFERENCE_VECTOR_COUNT = 3


class _SingleStepPolicy(nn.Module):
    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.policy = policy

    def forward(
        self, observations: Tensor, hidden_state: Tensor, embedding: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        embeddings = None if embedding is None else embedding[None, None]
        action, prior_action, hidden_state = self.policy(
            observations[None, None], embeddings, hidden_state[None]
        )
        return (
            action[0, 0],
            prior_action[0, 0] if self.policy.is_exteroceptive else action[0, 0].clone(),
            hidden_state[0],
        )


class _FrameEncoder(nn.Module):
    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.encoder = policy.encoder

    def forward(self, frames: Tensor) -> Tensor:
        return self.encoder(self.encoder.preprocess(frames))


def _convert_to_onnx(module: nn.Module, inputs: dict[str, Tensor], outputs: list[str]) -> bytes:
    # The exporter warns about its own internals, and about torchvision, which nothing here uses.
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            module.eval(),
            tuple(inputs.values()),
            input_names=list(inputs),
            output_names=outputs,
            verbose=False,
        )
    assert program
    model = program.model_proto
    graph = model.graph
    # These hold stack traces, with the paths of the machine that exports.
    for part in (
        graph,
        *graph.node,
        *graph.input,
        *graph.output,
        *graph.value_info,
        *graph.initializer,
    ):
        del part.metadata_props[:]
    return bytes(model.SerializeToString())


def _convert_networks(policy: Policy) -> dict[str, bytes]:
    inputs = {
        "observation": torch.zeros(policy.observation_size),
        "memory": policy.make_hidden_state(1)[0],
    }
    files = {}
    if policy.is_exteroceptive:
        inputs["embedding"] = torch.zeros(observation.EMBEDDING_SIZE)
        frames = {"frames": torch.zeros(policy.spec.cameras.shape)}
        files[bundle.ENCODER_FILE] = _convert_to_onnx(_FrameEncoder(policy), frames, ["embedding"])
    outputs = ["action", "blind_action", "next_memory"]
    return files | {
        bundle.POLICY_FILE: _convert_to_onnx(_SingleStepPolicy(policy), inputs, outputs)
    }


def _render_floor_frames(cameras: CameraSettings, rng: np.random.Generator) -> bytes:
    """Render a floor from a different height for each camera, so that their order matters."""
    depths_m = [
        compute_floor_depth_m(
            CameraPose(
                WALKING_HEIGHT_M + rng.uniform(0, 0.4), mount.pitch_down_deg, rng.normal(0, 5)
            ),
            cameras,
        )
        for mount in cameras.mounts.values()
    ]
    return np.rint(255 * np.array(depths_m) / cameras.far_m).astype(np.uint8).tobytes()


@torch.no_grad()
def _compute_reference_vectors(policy: Policy) -> list[bundle.ReferenceVector]:
    rng = np.random.default_rng(0)
    hidden_state = policy.make_hidden_state(1)[0]
    vectors = []
    cameras = policy.spec.cameras
    normaliser = policy.normaliser
    shape = _REFERENCE_VECTOR_COUNT, policy.observation_size
    for noise in rng.standard_normal(shape, np.float32):
        observations = normaliser.centre + torch.from_numpy(noise) / normaliser.scale
        frames, embedding = b"", None
        if policy.is_exteroceptive:
            frames = _render_floor_frames(cameras, rng)
            embedding = _FrameEncoder(policy)(
                torch.from_numpy(bundle.decode_frames(frames, cameras))
            )
        action, _, hidden_state = _SingleStepPolicy(policy)(observations, hidden_state, embedding)
        vectors.append(
            bundle.ReferenceVector(
                observation=tuple(observations.tolist()),
                frames=base64.b64encode(frames),
                embedding=() if embedding is None else tuple(embedding.tolist()),
                action=tuple(action.tolist()),
            )
        )
    return vectors


def _describe_robot(robot: RobotModel) -> dict[str, Any]:
    """Return the manifest's `robot`: what a controller must reproduce, in the action's order."""
    if robot == CASSIE:
        return bundle.ROBOT
    motors = robot.motors
    return {
        "name": robot.name,
        "motors": [motor.joint for motor in motors],
        "passive_joints": list(robot.passive_joints),
        "standing_rad": [robot.links_by_name[motor.joint].standing_rad for motor in motors],
        "kp_nm_per_rad": [motor.kp_nm_per_rad for motor in motors],
        "kd_nm_s_per_rad": [motor.kd_nm_s_per_rad for motor in motors],
        "torque_limit_nm": [motor.drive_limit_nm for motor in motors],
        "policy_hz": POLICY_HZ,
    }


def _contains_bundle(directory: Path) -> bool:
    try:
        return bool(
            json.loads((directory / bundle.MANIFEST_FILE).read_bytes())["format"] == bundle.FORMAT
        )
    except (OSError, ValueError, KeyError, TypeError):
        return False


def _check_exportable(policy: Policy, directory: Path) -> None:
    if policy.spec.sensor == "height_map":
        raise UserError(
            "A teacher reads a height map, which only a simulator has. Export a student instead: "
            "the shipped 'student', or your own from 'omniloco train student'."
        )
    if policy.is_exteroceptive and not policy.has_prior:
        raise UserError(
            "This student has no blind policy to fall back on when its cameras fail. "
            "Train it with network.blind_prior = true."
        )
    names = bundle.MANIFEST_FILE, bundle.POLICY_FILE, bundle.ENCODER_FILE
    existing_names = [name for name in names if (directory / name).exists()]
    if existing_names and not _contains_bundle(directory):
        raise UserError(
            f"{directory / existing_names[0]} is not part of a bundle. Choose another --out."
        )
    check_writable(directory / bundle.MANIFEST_FILE)


def _verify_files(files: dict[str, bytes], robot_fields: dict[str, Any]) -> None:
    """Load the files as a bundle in a temporary directory, and run its test vectors."""
    with wrap_write_errors(Path(tempfile.gettempdir())), tempfile.TemporaryDirectory() as directory:
        for name, content in files.items():
            Path(directory, name).write_bytes(content)
        candidate = bundle.Bundle(Path(directory), robot_fields)
        candidate.load_policy_network()
        if candidate.manifest.cameras:
            candidate.load_encoder_network()


def export_policy(policy: Policy, directory: Path) -> bundle.Bundle:
    """Write a bundle. One already in `directory` is replaced only after the new one is verified."""
    _check_exportable(policy, directory)
    files = _convert_networks(policy)
    spec, robot_fields = policy.spec, _describe_robot(policy.robot)
    if extra := spec.extra_observations:
        # The runtime cannot compute these, and refuses another robot's name.
        name = f"{policy.robot.name} with extra observations"
        robot_fields = robot_fields | {
            "name": name,
            "extra_observations": list(map(list, extra.items())),
        }
    fields = bundle.Manifest(
        stage="student" if policy.is_exteroceptive else "blind",
        robot=robot_fields,
        commands=CommandRanges(**spec.commands.model_dump(include=set(CommandRanges.model_fields))),
        zero_command=spec.commands.zero_command,
        cameras=spec.cameras if policy.is_exteroceptive else None,
        memory_size=policy.hidden_state_size,
        checksums={name: bundle.compute_checksum(content) for name, content in files.items()},
        test_vectors=tuple(_compute_reference_vectors(policy)),
    ).model_dump(mode="json")
    # The manifest is first, so that a killed export leaves a bundle that fails its checksums.
    manifest = encode_json({"identity": bundle.compute_identity(fields)} | fields)
    files = {bundle.MANIFEST_FILE: manifest} | files
    _verify_files(files, robot_fields)
    replace_files(directory, {**files, bundle.ENCODER_FILE: files.get(bundle.ENCODER_FILE)})
    return bundle.Bundle(directory, robot_fields)
