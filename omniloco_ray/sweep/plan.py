"""A sweep file, and the trials that it defines."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from omniloco_ray.config.loading import (
    Config,
    build_config,
    flatten_dict,
    merge_settings,
)
from omniloco_ray.config.robot_loading import read_config_robot
from omniloco_ray.evaluation import protocol
from omniloco_ray.learn.provenance import (
    PolicyRecord,
    Provenance,
    build_provenance,
    hash_policy,
    list_terrains,
)
from omniloco_ray.learn.stage_spec import StageSpec, check_names, get_parent_stage
from omniloco_ray.learn.trainer import check_machine
from omniloco_ray.policy.files import (
    POLICY_FILE,
    SHIPPED_PREFIX,
    StoredPolicy,
    find_policy,
    is_shipped_name,
    read_policy,
)
from omniloco_ray.policy.stages import Stage
from omniloco_ray.robots import CASSIE, RobotModel
from omniloco_ray.sim.settings import resolve_course_path
from omniloco_ray.sweep.search_space import Sweep, generate_overrides
from omniloco_robot.common.schema import (
    SettingsModel,
    UserError,
    expand_user_path,
    prefix_errors,
    read_toml,
    validate_model,
)


class _SweepFile(SettingsModel):
    sweep: Sweep


@dataclass(frozen=True)
class TrialSpec:
    """The name and settings of one trial."""

    name: str
    values: dict[str, Any]
    """The varied settings, by dotted key."""
    stage_spec: StageSpec


@dataclass(frozen=True)
class Candidate:
    """The trials that differ only in their training seed."""

    values: dict[str, Any]
    """The varied settings other than `seed`."""
    trials: list[TrialSpec]

    @property
    def seed_count(self) -> int:
        """The number of distinct training seeds."""
        return len({trial.stage_spec.settings.seed for trial in self.trials})


@dataclass(frozen=True)
class Plan:
    """A validated sweep and its trials."""

    sweep: Sweep
    config: Config
    """The settings that all trials share."""
    trials: list[TrialSpec]
    terrains: dict[str, str]
    """The held-out terrains, from their names in the file to names with absolute paths."""
    policy_names: dict[str, str]
    """The trials' initial and parent policies, by the `train` flag that takes each."""
    provenance: Provenance

    @property
    def robot(self) -> RobotModel:
        """The robot that all trials train."""
        return self.trials[0].stage_spec.robot

    @cached_property
    def candidates(self) -> list[Candidate]:
        """The trials grouped by their settings other than `seed`, in the order of their names."""
        candidates: list[Candidate] = []
        for trial in self.trials:
            values = {key: value for key, value in trial.values.items() if key != "seed"}
            if matches := [candidate for candidate in candidates if candidate.values == values]:
                matches[0].trials.append(trial)
            else:
                candidates.append(Candidate(values, [trial]))
        return candidates

    @property
    def has_replicates(self) -> bool:
        """Whether any candidate has several seeds."""
        return any(candidate.seed_count > 1 for candidate in self.candidates)

    def get_trial_config(self, trial: TrialSpec) -> Config:
        """Return the settings of every stage, with those of `trial` for the swept stage."""
        return self.config | {self.sweep.stage: trial.stage_spec.settings}


def _locate_policy(name: str, directory: Path) -> str:
    """Make a name in a sweep file in `directory` independent of the working directory."""
    local_path = (directory / expand_user_path(name)).resolve()
    if not is_shipped_name(name):
        return str(local_path)
    if (local_path / POLICY_FILE).exists():
        raise UserError(
            f"The policy name '{name}' is ambiguous. Write ./{name} for {local_path}, "
            f"or {SHIPPED_PREFIX}{name} for the shipped policy."
        )
    return SHIPPED_PREFIX + name.removeprefix(SHIPPED_PREFIX)


def _check_trial(stage_spec: StageSpec, varied_keys: Collection[str]) -> None:
    check_names(stage_spec.settings)
    stage_spec.check_policies()
    for key, value_range in stage_spec.find_limited_ranges().items():
        if key in varied_keys:
            raise UserError(f"{key} exceeds the teacher's range. Keep it in {list(value_range)}.")
    check_machine(stage_spec.stage, stage_spec.settings)


def read_plan(path: Path) -> Plan:
    """Read the sweep file at `path`, and validate every trial that it defines."""
    values = read_toml(path)
    sweep_table = values.pop("sweep", None)
    robot = read_config_robot(str(path.absolute())) or CASSIE
    config = build_config(values, path, robot)
    if sweep_table is None:
        raise UserError(f"{path} has no [sweep] table. Add one that says what varies.")
    sweep = validate_model(_SweepFile, {"sweep": sweep_table}, str(path)).sweep
    terrains = {name: resolve_course_path(name, path.parent) for name in sweep.held_out.terrains}
    with prefix_errors(f"{path}: sweep.held_out.terrains"):
        for terrain in terrains.values():
            protocol.check_task_name(terrain)

    policy_names: dict[str, str] = {}
    policies: dict[str, StoredPolicy] = {}

    def read_cached_policy(flag: str, name: str, stage: Stage) -> StoredPolicy:
        if flag not in policies:
            with prefix_errors(f"{path}: sweep.{'init' if flag == 'init' else 'parent'}"):
                policy_names[flag] = _locate_policy(name, path.parent)
                policies[flag] = read_policy(policy_names[flag], stage)
        return policies[flag]

    initial_policy = read_cached_policy("init", sweep.init, sweep.stage) if sweep.init else None
    base_settings = config[sweep.stage]
    trials = []
    for number, overrides in enumerate(generate_overrides(sweep, base_settings, path), 1):
        source = f"{path} [sweep], trial {number}"
        settings = merge_settings(base_settings, overrides, source, path.parent)
        parent = None
        if parent_stage := get_parent_stage(sweep.stage, settings, initial_policy is not None):
            parent_name = sweep.parent or SHIPPED_PREFIX + parent_stage
            parent = read_cached_policy(parent_stage, parent_name, parent_stage)
        stage_spec = StageSpec(sweep.stage, settings, parent, initial_policy, robot=robot)
        varied_values = dict(flatten_dict(overrides))
        with prefix_errors(source):
            _check_trial(stage_spec, varied_values)
        trials.append(TrialSpec(f"{number:03d}", varied_values, stage_spec))
    if sweep.parent and policies.keys() <= {"init"}:
        raise UserError(f"{path}: sweep.parent: these trials build on no other stage. Remove it.")

    records = {
        flag: PolicyRecord(path=str(find_policy(policy_names[flag])), sha256=hash_policy(policy))
        for flag, policy in policies.items()
    }
    trained = [name for trial in trials for name in list_terrains(trial.stage_spec.settings)]
    provenance = build_provenance(records, [*trained, *terrains.values()])
    return Plan(sweep, config, trials, terrains, policy_names, provenance)
