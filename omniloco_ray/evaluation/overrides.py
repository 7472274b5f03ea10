"""Changes to the protocol's settings of the environment."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from omniloco_ray.sim.settings import EnvSettings, resolve_course_path
from omniloco_robot.common.schema import UserError, validate_model

Overrides = Mapping[str, Any]
"""Values by `section.field`, such as `randomisation.friction`."""

SCENARIO_SECTIONS = ("terrain", "commands")
"""The sections that affect only generated terrains and random commands."""
_SOURCE = "command line"


def apply_overrides(settings: EnvSettings, overrides: Overrides) -> EnvSettings:
    """Return `settings` with `overrides`, or raise `UserError` for an invalid key or value."""
    tables = settings.model_dump()
    for key, value in overrides.items():
        section, _, name = key.partition(".")
        if not name:
            raise UserError(
                f"{_SOURCE}: '{key}' is not a setting. Write SECTION.NAME, as in "
                f"randomisation.friction. The sections are {', '.join(tables)}."
            )
        tables.setdefault(section, {})[name] = value
    return validate_model(EnvSettings, tables, _SOURCE)


def select_section(overrides: Overrides, section: str) -> dict[str, Any]:
    """Return the overrides within `section`, by field name."""
    prefix = f"{section}."
    return {
        key.removeprefix(prefix): value
        for key, value in overrides.items()
        if key.startswith(prefix)
    }


def _expand_range(key: str, value: Any) -> Any:
    """Return [v, v] for a single value v of a range setting, and any other value unchanged."""
    section, _, name = key.partition(".")
    default = EnvSettings().model_dump().get(section, {}).get(name)
    values = value if isinstance(value, list) else [value]
    is_range = isinstance(default, tuple) and len(default) == 2
    return 2 * values if is_range and len(values) == 1 else value


def validate_overrides(overrides: Overrides) -> dict[str, Any]:
    """Return the unvalidated `overrides` as JSON values, or raise `UserError`."""
    expanded = {key: _expand_range(key, value) for key, value in overrides.items()}
    tables = apply_overrides(EnvSettings(), expanded).model_dump(mode="json")
    # Workers on other nodes have other working directories.
    mix = tables["terrain"]["mix"]
    tables["terrain"]["mix"] = {resolve_course_path(name, Path.cwd()): mix[name] for name in mix}
    return {key: tables[section][name] for key in expanded for section, name in [key.split(".", 1)]}


def flatten_sections(sections: Mapping[str, Any]) -> dict[str, Any]:
    """Return the values of nested `sections` by `section.field`."""
    overrides: dict[str, Any] = {}
    for section, values in sections.items():
        if not isinstance(values, Mapping):
            raise UserError(f"{_SOURCE}: {section} is {values!r}; expected a table of settings.")
        overrides |= {f"{section}.{name}": value for name, value in values.items()}
    return overrides


def parse_variation(text: str) -> tuple[str, list[Any]]:
    """Return the key and the unvalidated values of `KEY=V1,V2,...`. A value may be [LOW,HIGH]."""
    key, _, values_text = text.partition("=")
    words = re.findall(r"\[[^\]]*\]|[^,\s]+", values_text)
    if not words:
        raise UserError(f"--vary is '{text}'; expected KEY=V1,V2,...")
    values = [word[1:-1].split(",") if word.endswith("]") else word for word in words]
    return key.replace("-", "_"), values
