"""Keep a policy file from importing the hooks that it names, unless the user has named them too."""

import os
from collections.abc import Iterable

from omniloco_robot.common.schema import UserError

_VARIABLE = "OMNILOCO_HOOK_MODULES"
_modules_in_settings: set[str] = set()


def _get_modules(names: Iterable[str | None]) -> set[str]:
    return {name.partition(":")[0] for name in names if name and ":" in name}


def trust_hooks(names: Iterable[str | None]) -> None:
    """Allow the modules of `names`, which come from the user's own settings, in this process."""
    _modules_in_settings.update(_get_modules(names))


def check_hooks_trusted(names: Iterable[str | None], source: str) -> None:
    """Raise if one of the hooks `names`, from the file `source`, is in a module not allowed."""
    allowed = {module.strip() for module in os.environ.get(_VARIABLE, "").split(",")}
    if modules := ",".join(sorted(_get_modules(names) - allowed - _modules_in_settings)):
        raise UserError(
            f"{source} needs code from {modules!r}, which a policy file may not import by itself. "
            f"If you trust that code, list its modules in {_VARIABLE}, separated by commas."
        )
