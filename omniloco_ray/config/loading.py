"""Combine presets, files and flags into each stage's settings."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from importlib import resources
from operator import attrgetter
from pathlib import Path
from textwrap import shorten
from typing import Any, get_args

import tomli_w

from omniloco_ray.config.settings import InheritableKey, Settings
from omniloco_ray.policy.stages import STAGE_DEFAULTS, Stage
from omniloco_ray.robots import CASSIE, RobotModel
from omniloco_ray.sim.robot_settings import adapt_tables
from omniloco_ray.sim.settings import resolve_course_path
from omniloco_robot.common.schema import (
    SettingsModel,
    UserError,
    expand_user_path,
    read_toml,
    validate_model,
)

STAGES: tuple[Stage, ...] = tuple(STAGE_DEFAULTS)
PRESETS = ("quick", "default", "blind-terrain", "paper")
Config = dict[Stage, Settings]
KeyPath = tuple[str, ...]
BOUNDS = ("samples", "minutes", "core_minutes")
RESUME_OVERRIDABLE_KEYS = (
    *BOUNDS,
    "workers",
    "straggler_s",
    "checkpoint_s",
    "probe_samples",
    "learner.device",
)
# These tables replace the earlier layer's instead of merging with it.
_REPLACED_TABLES = ("mix", "mounts")
CONFIG_FORMAT_VERSION = 1
ROBOT_JSON_FILE = "robot.json"
# A stage's table with all of these keys is complete. Saved files depend on this set and on the
# defaults below, so a new setting must not be added here.
_COMPLETE_TABLE_KEYS = frozenset(
    {
        *("terrain", "commands", "episode", "randomisation", "cameras", "depth_faults", "reward"),
        *("worker_robots", "seed", "network", "learner", "ppo", "dagger", "curriculum"),
    }
)
# A complete table lists every setting, so only a value other than these counts as explicit.
_SAVED_DEFAULTS: dict[InheritableKey, Any] = {
    "curriculum.start_level": 0.1,
    "dagger.copy_teacher": True,
    "dagger.relabel_leftward_m_s": (-0.45, 0.45),
    "network.blind_width": 64,
    "network.map_start": "near_ground",
    "ppo.critic_width": 192,
    "ppo.deviation_rad": 0.16,
    "ppo.learning_rate": 5e-4,
}
_SAVED_STAGE_DEFAULTS: dict[Stage, dict[InheritableKey, Any]] = {
    "blind": {"ppo.critic_width": 128, "ppo.deviation_rad": 0.2}
}
# Other settings size the networks or the replay buffer, control the run, or are initial values.
_PHASED_KEYS = (
    *("sim", "terrain", "commands", "episode", "randomisation", "depth_faults", "reward"),
    *("ppo", "curriculum"),
)
_FIXED_PPO_KEYS = (
    "critic_width",
    "learning_rate",
    "deviation_rad",
    "learn_deviation",
    "encoder_learning_share",
)


def _merge_dicts(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in overrides.items():
        is_nested = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = (
            _merge_dicts(base[key], value) if is_nested and key not in _REPLACED_TABLES else value
        )
    return merged


def _remove_overridden_keys(
    base: Mapping[str, Any], overrides: Mapping[str, Any]
) -> dict[str, Any]:
    """Return `base` without the keys that `overrides` sets."""
    remaining = {}
    for key, value in base.items():
        if key not in overrides:
            remaining[key] = value
        elif (
            isinstance(value, dict)
            and isinstance(overrides[key], dict)
            and key not in _REPLACED_TABLES
        ):
            remaining[key] = _remove_overridden_keys(value, overrides[key])
    return remaining


def expand_phases(settings: Settings, source: str = "settings") -> list[Settings]:
    """Return the initial settings, followed by the complete settings of each phase."""
    expanded = [settings.model_copy(update={"phases": ()})]
    for phase_number, phase in enumerate(settings.phases, 1):
        changes = phase.model_extra or {}
        phase_source = f"{source}, phase {phase_number}"
        expanded.append(
            validate_model(Settings, _merge_dicts(expanded[-1].model_dump(), changes), phase_source)
        )
        fixed_keys = [key for key in changes if key not in _PHASED_KEYS]
        fixed_keys += [f"ppo.{key}" for key in changes.get("ppo", ()) if key in _FIXED_PPO_KEYS]
        if fixed_keys:
            raise UserError(
                f"{phase_source}: {fixed_keys[0]} cannot change by phase. Set it outside phases."
            )
    return expanded


def _mark_explicit(settings: Settings, keys: Iterable[str]) -> Settings:
    explicit_keys = {*settings.explicit_keys, *keys} & set(get_args(InheritableKey))
    return settings.model_copy(update={"explicit_keys": tuple(sorted(explicit_keys))})


def _find_non_default_keys(settings: Settings, stage: Stage) -> list[str]:
    defaults = _SAVED_DEFAULTS | _SAVED_STAGE_DEFAULTS.get(stage, {})
    return [key for key, default in defaults.items() if attrgetter(key)(settings) != default]


def merge_settings(
    settings: Settings, values: Mapping[str, Any], source: str, directory: Path
) -> Settings:
    """Apply `values` to `settings` and to its phases, and mark them as explicit.

    `source` prefixes error messages, and course paths are relative to `directory`.
    """
    return _mark_explicit(
        _merge_layer(settings, values, source, directory), dict(flatten_dict(values))
    )


def _merge_layer(
    settings: Settings, values: Mapping[str, Any], source: str, directory: Path
) -> Settings:
    base = settings.model_dump()
    # A ResNet's width selects the ResNet, unless the same layer names an encoder.
    if "network.resnet_width" in dict(flatten_dict(values)):
        base["network"]["depth_encoder"] = "resnet"
    base["phases"] = [
        _remove_overridden_keys(phase.model_extra or {}, values)
        | {"from_samples": phase.from_samples}
        for phase in settings.phases
    ]
    merged = validate_model(Settings, _merge_dicts(base, values), source)
    expanded = expand_phases(merged, source)
    tables = merged.model_dump()
    for table, phase_settings in zip((tables, *tables["phases"]), expanded, strict=True):
        if "mix" in table.get("terrain", {}):
            table["terrain"]["mix"] = {
                resolve_course_path(name, directory): weight
                for name, weight in phase_settings.terrain.mix.items()
            }
    return Settings.model_validate(tables)


def _adapt_settings(settings: Settings, robot: RobotModel) -> Settings:
    tables = adapt_tables(settings.model_dump(), robot)
    tables["phases"] = [adapt_tables(phase, robot) for phase in tables["phases"]]
    return validate_model(Settings, tables, f"The preset for the robot '{robot.name}'")


def load_config(name: str, robot: RobotModel = CASSIE) -> Config:
    """Read a preset, or a file on top of the preset that its `preset` key names.

    A preset's sizes are adapted to `robot`, and a file's apply as they are written.
    """
    if name in PRESETS and robot != CASSIE:
        return {stage: _adapt_settings(value, robot) for stage, value in load_config(name).items()}
    if name in PRESETS:
        path = Path(str(resources.files("omniloco_ray") / "presets" / f"{name}.toml"))
    else:
        path = expand_user_path(name)
        if not path.exists():
            raise UserError(f"'{name}' is neither a file nor a preset ({', '.join(PRESETS)}).")
    values = read_toml(path)
    if not values:
        raise UserError(f"{path} holds no settings. For the defaults, omit --config.")
    return build_config(values, path, robot, use_preset=name != "default")


def build_config(
    values: dict[str, Any], path: Path, robot: RobotModel = CASSIE, use_preset: bool = True
) -> Config:
    """Build each stage's settings from `values`, the contents of the file at `path`.

    Top-level keys apply to every stage, and those under [blind], [teacher] or [student] to one.
    A complete stage table takes nothing from a preset. With `use_preset` false, `values` apply
    to the built-in defaults and are not marked as explicit.
    """
    version = values.pop("format_version", 1)
    if version not in range(1, CONFIG_FORMAT_VERSION + 1):
        raise UserError(
            f"{path} has format_version = {version!r}, and this omniloco reads up to "
            f"{CONFIG_FORMAT_VERSION}. Upgrade omniloco."
        )
    # `robot_loading.read_config_robot` reads this key.
    values.pop("robot", None)
    preset = values.pop("preset", "default")
    if preset not in PRESETS:
        raise UserError(f"{path}: preset: '{preset}' is not one of {', '.join(PRESETS)}.")
    config = load_config(preset, robot) if use_preset else dict.fromkeys(STAGES, Settings())
    stage_tables = {stage: values.pop(stage, {}) for stage in STAGES}
    for stage in STAGES:
        if not isinstance(stage_tables[stage], dict):
            raise UserError(f"{path}: {stage} must be a table of settings, written [{stage}].")
        source = f"{path} [{stage}]" if stage_tables[stage] else str(path)
        layer = _merge_dicts(values, stage_tables[stage])
        if stage_tables[stage].keys() >= _COMPLETE_TABLE_KEYS:
            # A run's saved settings must mean the same after a preset or the built-in reward
            # terms have changed.
            saved = _merge_layer(Settings(reward={}), layer, source, path.parent)
            config[stage] = _mark_explicit(saved, _find_non_default_keys(saved, stage))
        else:
            merge = merge_settings if use_preset else _merge_layer
            config[stage] = merge(config[stage], layer, source, path.parent)
    return config


def apply_flags(settings: Settings, flags: Mapping[str, Any]) -> Settings:
    """Apply nested values from the command line to `settings`."""
    return merge_settings(settings, flags, "command line", Path.cwd())


def format_config(config: Config, robot: RobotModel = CASSIE) -> str:
    """Return the TOML text of a complete settings file, which names `ROBOT_JSON_FILE` if needed."""
    tables = {
        str(stage): settings.model_dump(exclude_none=True) for stage, settings in config.items()
    }
    robot_key = {} if robot == CASSIE else {"robot": ROBOT_JSON_FILE}
    return tomli_w.dumps({"format_version": CONFIG_FORMAT_VERSION, **robot_key, **tables})


def iterate_leaves(
    values: Mapping[str, Any], prefix: KeyPath = ()
) -> Iterator[tuple[KeyPath, Any]]:
    """Yield the key path and value of each leaf of nested dictionaries."""
    for key, value in values.items():
        if isinstance(value, dict):
            yield from iterate_leaves(value, (*prefix, key))
        else:
            yield (*prefix, key), value


def flatten_dict(values: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield the dotted key and value of each leaf of nested dictionaries."""
    return ((".".join(key_path), value) for key_path, value in iterate_leaves(values))


def find_first_change(
    stored: SettingsModel, requested: SettingsModel, ignored_keys: Collection[str] = ()
) -> str | None:
    """Describe the first difference as "key = stored, not requested", or return None."""
    old = dict(flatten_dict(stored.model_dump()))
    new = dict(flatten_dict(requested.model_dump()))
    for key in old | new:
        # A reward term that is not named has the weight 0.
        if key not in ignored_keys and old.get(key, 0) != new.get(key, 0):
            old_text, new_text = (shorten(str(values.get(key, 0)), 120) for values in (old, new))
            return f"{key} = {old_text}, not {new_text}"
    return None
