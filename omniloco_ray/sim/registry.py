"""Resolve the functions that settings name."""

import pkgutil
from collections.abc import Callable, Mapping
from typing import Any

from omniloco_robot.common.schema import UserError


def resolve_function(
    name: str, built_in: Mapping[str, Callable[..., Any]], category: str
) -> Callable[..., Any]:
    """Return a built-in function, or import a user's where `name` is `module:function`."""
    if name in built_in:
        return built_in[name]
    if ":" not in name:
        choices = f"Choose from {', '.join(built_in)}, or name" if built_in else "Name"
        raise UserError(f"There is no {category} '{name}'. {choices} your own as module:function.")
    try:
        function = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(
            f"Cannot load the {category} '{name}': {error}. "
            "Install its module or add it to PYTHONPATH."
        ) from error
    if not callable(function):
        raise UserError(f"The {category} '{name}' is not a function.")
    return function
