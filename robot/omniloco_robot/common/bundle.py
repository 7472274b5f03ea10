"""A bundle: the ONNX networks of one policy, and a manifest with checksums and test vectors."""

import hashlib
import json
import logging
import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import numpy as np
from platformdirs import user_cache_path
from pydantic import Base64Bytes, Field

from omniloco_robot.common import joints
from omniloco_robot.common.camera_model import CameraSettings
from omniloco_robot.common.commands import CommandRanges
from omniloco_robot.common.schema import Count, SettingsModel, UserError, validate_model

# ONNX Runtime reads this when imported, and would otherwise report its use.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

FORMAT = "omniloco-bundle"
FORMAT_VERSION = 1
MANIFEST_FILE = "manifest.json"
POLICY_FILE = "policy.onnx"
ENCODER_FILE = "encoder.onnx"
ROBOT = {
    "motors": list(joints.MOTORS),
    "passive_joints": list(joints.PASSIVE_JOINTS),
    "standing_rad": joints.STANDING_MOTORS_RAD.tolist(),
    "kp_nm_per_rad": joints.KP_NM_PER_RAD.tolist(),
    "kd_nm_s_per_rad": joints.KD_NM_S_PER_RAD.tolist(),
    "policy_hz": joints.POLICY_HZ,
}
"""The constants that a policy and the runtime must agree on. Another robot's also have `name`."""
_DEFAULT_ROBOT_NAME = "cassie"
_CPU = "CPUExecutionProvider"
_TENSORRT = "TensorrtExecutionProvider"
# Fastest first. The runtime's own list may begin with providers that call remote services.
_PROVIDERS = (_TENSORRT, "CUDAExecutionProvider", _CPU)
ACTION_TOLERANCE_RAD = 1e-4
# A GPU may round the encoder's products to ten bits.
_EMBEDDING_TOLERANCE = 0.03


class ReferenceVector(SettingsModel):
    """One step of the torch policy. The hidden state starts at zero and carries over."""

    observation: tuple[float, ...]
    frames: Base64Bytes = b""
    """Cleaned depth frames, in 255ths."""
    embedding: tuple[float, ...] = ()
    action: tuple[float, ...]

    def get_inputs(self) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the observation and the embedding, which is None for a blind policy."""
        embedding = np.array(self.embedding, np.float32) if self.embedding else None
        return np.array(self.observation, np.float32), embedding


class Manifest(SettingsModel):
    """The content of `manifest.json`, apart from its `identity`."""

    format: str = FORMAT
    format_version: int = FORMAT_VERSION
    stage: Literal["blind", "student"]
    robot: dict[str, Any]
    """As `ROBOT`. Its `motors` and `passive_joints` give the action's and observation's sizes."""
    commands: CommandRanges
    zero_command: Literal["step", "stand"] = "step"
    """Whether the policy was trained to step in place, or to stand, under a zero command."""
    cameras: CameraSettings | None
    memory_size: Count
    checksums: dict[str, str]
    """SHA-256 of each network's file."""
    test_vectors: tuple[ReferenceVector, ...] = Field(min_length=1)


def _get_robot_name(robot: Any) -> Any:
    """Return the name in a manifest's `robot` value, which has not been validated."""
    return (robot.get("name") if isinstance(robot, dict) else robot) or _DEFAULT_ROBOT_NAME


def compute_checksum(content: bytes) -> str:
    """Return the SHA-256 of `content` in hexadecimal."""
    return hashlib.sha256(content).hexdigest()


def compute_identity(fields: dict[str, Any]) -> str:
    """Return the checksum of a manifest's other fields, which identifies the bundle."""
    return compute_checksum(json.dumps(fields).encode())


def decode_frames(content: bytes, cameras: CameraSettings) -> np.ndarray:
    """Return the (cameras, rows, columns) cleaned frames of a test vector."""
    return np.frombuffer(content, np.uint8).reshape(cameras.shape) / np.float32(255)


def _create_session(
    model: bytes, providers: list[str], provider_options: list[dict[str, str]] | None = None
) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    try:
        return onnxruntime.InferenceSession(model, options, providers, provider_options)
    except Exception as error:  # ONNX Runtime's exceptions have no common base class
        raise UserError(
            f"ONNX Runtime {onnxruntime.__version__} cannot load the bundle: {error}"
        ) from error


def _create_tensorrt_session(model: bytes, providers: list[str]) -> onnxruntime.InferenceSession:
    """Reuse the engine of an earlier start, since a build can take minutes."""
    # ONNX Runtime's own cache key omits the weights, so each model needs its own directory.
    key = f"{onnxruntime.__version__}-{compute_checksum(model)}"
    directory = user_cache_path("omniloco") / "tensorrt" / key
    cache_options = {"trt_engine_cache_enable": "True", "trt_engine_cache_path": str(directory)}
    options = [cache_options if name == _TENSORRT else {} for name in providers]
    if any(directory.glob("*")):
        # A truncated or incompatible engine raises, or makes the session use the next provider.
        with suppress(UserError):
            session = _create_session(model, providers, options)
            if session.get_providers()[0] == _TENSORRT:
                return session
        shutil.rmtree(directory, ignore_errors=True)
    try:
        directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
    except OSError as error:
        logging.getLogger(__name__).warning(
            f"Cannot write {directory}: {error.strerror}. TensorRT builds its engine at each "
            "start until XDG_CACHE_HOME names a writable directory."
        )
        return _create_session(model, providers)
    return _create_session(model, providers, options)


class PolicyNetwork:
    """The recurrent policy on the CPU, with its hidden state."""

    def __init__(self, model: bytes, manifest: Manifest) -> None:
        self._session = _create_session(model, [_CPU])
        self._hidden_state_size = manifest.memory_size
        self.reset_hidden_state()

    def reset_hidden_state(self) -> None:
        """Zero the hidden state, as at the start of an episode."""
        self._hidden_state = np.zeros(self._hidden_state_size, np.float32)

    def step(
        self, observation: np.ndarray, embedding: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the (10,) action and blind action in rad. A blind policy has no `embedding`."""
        inputs = {"observation": observation, "memory": self._hidden_state}
        if embedding is not None:
            inputs["embedding"] = embedding
        action, blind_action, self._hidden_state = self._session.run(None, inputs)
        return action, blind_action


class EncoderNetwork:
    """The depth encoder on the fastest available execution provider."""

    def __init__(self, model: bytes) -> None:
        available = onnxruntime.get_available_providers()
        create_session = _create_tensorrt_session if _TENSORRT in available else _create_session
        self._session = create_session(model, [name for name in _PROVIDERS if name in available])
        self.provider: str = self._session.get_providers()[0]

    def encode(self, frames: np.ndarray) -> np.ndarray:
        """Return the (128,) embedding of (cameras, rows, columns) cleaned frames."""
        return self._session.run(None, {"frames": frames})[0]


class Bundle:
    """A bundle directory whose manifest and checksums have been verified."""

    def __init__(self, directory: Path, robot: dict[str, Any] = ROBOT) -> None:
        """Raise `UserError` if the bundle is incomplete, corrupt or not for `robot`."""
        self.directory = directory
        self.manifest, self.identity = self._read_manifest(_get_robot_name(robot))
        for key, expected in robot.items():
            if self.manifest.robot.get(key) != expected:
                raise UserError(f"{directory} has other {key} than this runtime. Export it again.")
        names = [POLICY_FILE, ENCODER_FILE] if self.manifest.cameras else [POLICY_FILE]
        self._models = {name: self._read_file(name) for name in names}
        for name, model in self._models.items():
            if compute_checksum(model) != self.manifest.checksums.get(name):
                raise self._make_damage_error(f"{name} does not match its checksum")

    def _make_damage_error(self, cause: str) -> UserError:
        return UserError(
            f"The bundle {self.directory} is damaged: {cause}. Copy or export it again."
        )

    def _read_file(self, name: str) -> bytes:
        try:
            return (self.directory / name).read_bytes()
        except OSError as error:
            raise UserError(
                f"Cannot read {self.directory / name}: {error.strerror}. "
                "Name a directory that 'omniloco export' wrote."
            ) from error

    def _read_manifest(self, expected_robot_name: str) -> tuple[Manifest, str]:
        path = self.directory / MANIFEST_FILE
        try:
            fields = json.loads(self._read_file(MANIFEST_FILE))
        except ValueError as error:
            raise self._make_damage_error(f"{MANIFEST_FILE} is truncated or is not JSON") from error
        if not isinstance(fields, dict) or fields.get("format") != FORMAT:
            raise UserError(f"{path} is not the manifest of an omniloco bundle.")
        if isinstance(version := fields.get("format_version"), int) and version > FORMAT_VERSION:
            raise UserError(
                f"{path} has bundle format {version}, and this omniloco-robot reads up to "
                f"{FORMAT_VERSION}. Upgrade omniloco-robot."
            )
        if (robot_name := _get_robot_name(fields.get("robot"))) != expected_robot_name:
            raise UserError(
                f"{self.directory} is a bundle for the robot {robot_name!r}, but this runtime "
                f"drives only {expected_robot_name!r}. Load its ONNX files in that robot's own "
                "controller."
            )
        if (identity := fields.pop("identity", None)) != compute_identity(fields):
            raise self._make_damage_error(f"{MANIFEST_FILE} was changed after its export")
        return validate_model(Manifest, fields, str(path)), identity

    @property
    def label(self) -> str:
        """A prefix of the identity. The # stops a spreadsheet from reading it as a number."""
        return f"#{self.identity[:12]}"

    @property
    def cameras(self) -> CameraSettings:
        """The camera settings. Raises `UserError` for a blind policy."""
        if not self.manifest.cameras:
            raise UserError(f"{self.directory} is a blind policy, which uses no cameras.")
        return self.manifest.cameras

    def _check_output(
        self, name: str, actual: np.ndarray, expected: tuple[float, ...], tolerance: float
    ) -> None:
        if not (error := np.abs(actual - expected).max()) <= tolerance:
            raise UserError(
                f"{self.directory / name} misses its test vectors by {error:.2g} under "
                f"ONNX Runtime {onnxruntime.__version__}. Try another onnxruntime version."
            )

    def load_policy_network(self) -> PolicyNetwork:
        """Load the policy and check it against the test vectors, which also warms it up."""
        network = PolicyNetwork(self._models[POLICY_FILE], self.manifest)
        for vector in self.manifest.test_vectors:
            action, _ = network.step(*vector.get_inputs())
            self._check_output(POLICY_FILE, action, vector.action, ACTION_TOLERANCE_RAD)
        network.reset_hidden_state()
        return network

    def load_encoder_network(self) -> EncoderNetwork:
        """Load the encoder and check it against the test vectors, which also warms it up."""
        cameras = self.cameras
        network = EncoderNetwork(self._models[ENCODER_FILE])
        for vector in self.manifest.test_vectors:
            embedding = network.encode(decode_frames(vector.frames, cameras))
            self._check_output(ENCODER_FILE, embedding, vector.embedding, _EMBEDDING_TOLERANCE)
        return network
