"""A stage's directory: its policy, settings, metrics, TensorBoard events and checkpoints."""

import logging
from contextlib import AbstractContextManager
from pathlib import Path

from omniloco_ray.config.loading import (
    RESUME_OVERRIDABLE_KEYS,
    Config,
    find_first_change,
)
from omniloco_ray.config.robot_loading import write_config
from omniloco_ray.config.settings import Settings
from omniloco_ray.learn.provenance import hash_policy
from omniloco_ray.learn.stage_spec import StageSpec
from omniloco_ray.learn.trainer import Trainer
from omniloco_ray.policy.files import POLICY_FILE, StoredPolicy
from omniloco_ray.policy.stages import Stage
from omniloco_ray.robots import CASSIE, RobotModel
from omniloco_ray.robots.serialisation import decode_robot, encode_robot
from omniloco_ray.storage.errors import DamagedFileError, wrap_write_errors
from omniloco_ray.storage.files import StateDict
from omniloco_ray.storage.locks import lock_directory
from omniloco_ray.storage.tensor_files import load_state_file, save_state_file
from omniloco_robot.common.schema import UserError, validate_model

_logger = logging.getLogger(__name__)
_MAX_CHECKPOINTS = 2
_ORDERED_TABLES = ("cameras", "terrain", "reward", "extra_observations", "phases")


class StageDirectory:
    """Reads and writes the files in `output_directory / stage`."""

    def __init__(self, output_directory: Path, stage: Stage) -> None:
        self.stage = stage
        self.path = output_directory / stage
        self.policy_path = self.path / POLICY_FILE
        self.config_path = self.path / "config.toml"
        self.metrics_path = self.path / "metrics.jsonl"

    def _list_checkpoints(self) -> list[Path]:
        return sorted(self.path.glob("checkpoints/iteration-*.safetensors"), reverse=True)

    def contains_run(self) -> bool:
        """Return whether the directory holds metrics, a policy or a checkpoint."""
        has_metrics = self.metrics_path.exists() and self.metrics_path.stat().st_size > 0
        return has_metrics or self.policy_path.exists() or bool(self._list_checkpoints())

    def acquire_lock(self) -> AbstractContextManager[None]:
        """Return a context that holds the directory's exclusive lock."""
        return lock_directory(self.path)

    def load_last_checkpoint(self, settings: Settings) -> tuple[StageSpec, StateDict] | None:
        """Return the newest intact checkpoint and its spec under `settings`; None if new."""
        for path in self._list_checkpoints():
            try:
                tree = load_state_file(path, "checkpoint")
            except DamagedFileError as error:
                _logger.warning("%s Trying the previous checkpoint.", error)
                continue
            parent, start = (
                tree[key] and StoredPolicy.from_state_dict(tree[key], str(path))
                for key in ("parent", "start")
            )
            saved_settings = validate_model(Settings, tree["settings"], str(path))
            # explicit_keys matters only where there is a policy to inherit from.
            compare_explicit = (parent or start) and "explicit_keys" in tree["settings"]
            overridable_keys = (
                RESUME_OVERRIDABLE_KEYS
                if compare_explicit
                else (*RESUME_OVERRIDABLE_KEYS, "explicit_keys")
            )
            if change := find_first_change(saved_settings, settings, overridable_keys):
                raise UserError(
                    f"{self.path} was trained with {change}. "
                    f"Resume with --config {self.config_path}, or use --init and a new --out."
                )
            # Saved arrays are indexed in the checkpoint's order of cameras, terrains and rewards.
            ordered = {key: getattr(saved_settings, key) for key in _ORDERED_TABLES}
            stage_spec = StageSpec(
                self.stage,
                settings.model_copy(update=ordered),
                parent,
                start,
                algorithm_override=tree["algorithm"],
                sensor_override=tree["sensor"],
                robot=decode_robot(tree["robot"]),
            )
            return stage_spec, tree
        if self.policy_path.exists() or self._list_checkpoints():
            raise UserError(
                f"{self.path} has no intact checkpoint to resume, and starting again would "
                f"overwrite its results. Continue with --init {self.path} and a new --out."
            )
        return None

    def check_same_policies(self, resumed: StageSpec, given: dict[str, StoredPolicy]) -> None:
        """Raise if a policy in `given`, by flag, differs from the checkpoint's."""
        stored = resumed.get_policies()
        for flag, policy in given.items():
            if flag not in stored or hash_policy(stored[flag]) != hash_policy(policy):
                difference = "with another" if flag in stored else "without"
                raise UserError(
                    f"{self.path} was started {difference} --{flag}. "
                    f"Omit --{flag} to resume it, or choose another --out."
                )

    def write_config(self, config: Config, robot: RobotModel = CASSIE) -> None:
        """Write config.toml, and the robot that it names."""
        write_config(self.config_path, config, robot)

    def save(self, trainer: Trainer) -> None:
        """Write a checkpoint and the policy, then delete all but the newest two checkpoints."""
        stage_spec = trainer.stage_spec
        # The checkpoint includes its parent, whose own file may change before a resume.
        tree = trainer.state_dict() | {
            "algorithm": stage_spec.algorithm,
            "sensor": stage_spec.sensor,
            "robot": encode_robot(stage_spec.robot),
            "settings": stage_spec.settings.model_dump(),
            "parent": stage_spec.parent and stage_spec.parent.to_state_dict(),
            "start": stage_spec.start and stage_spec.start.to_state_dict(),
        }
        path = self.path / "checkpoints" / f"iteration-{trainer.counters.iteration:09d}.safetensors"
        with wrap_write_errors(path.parent):
            path.parent.mkdir(exist_ok=True)
        save_state_file(path, "checkpoint", tree)
        trainer.get_stored_policy().save(self.policy_path)
        saved_paths = [other for other in self._list_checkpoints() if other <= path]
        for old_path in saved_paths[_MAX_CHECKPOINTS:]:
            old_path.unlink()
