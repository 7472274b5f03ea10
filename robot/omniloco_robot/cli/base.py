"""Argument parsing and error handling for both `omniloco` and `omniloco-robot`."""

import argparse
import importlib
import logging
import re
import sys
from collections.abc import Callable
from typing import Any, NoReturn

from omniloco_robot.common.schema import UserError

# torch, MuJoCo, ONNX Runtime and Ray report a failed allocation with exception types of their own.
_OUT_OF_MEMORY = re.compile(
    r"MemoryError|ObjectStoreFullError|bad_alloc|(can't|cannot|not|failed to) allocate memory",
    re.IGNORECASE,
)


class Parser(argparse.ArgumentParser):
    """An argument parser whose errors are `UserError`s."""

    def error(self, message: str) -> NoReturn:
        """Raise `UserError` instead of exiting."""
        raise UserError(f"{message}. See '{self.prog} --help'.")

    def add_commands(self) -> Callable[[str, str], "Parser"]:
        """Return a function from a subcommand's name and summary to its parser."""
        commands = self.add_subparsers(dest="subcommand", required=True, metavar="COMMAND")
        return lambda name, summary: commands.add_parser(
            name, help=summary, description=summary, allow_abbrev=False
        )


def get_exit_status(name: str, function: Callable[[], int]) -> int:
    """Call `function`. Report invalid input or lack of memory in one line, with status 2."""
    logging.basicConfig(format="%(message)s")
    try:
        return function()
    except UserError as error:
        print(f"{name}: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        if not _OUT_OF_MEMORY.search(f"{type(error).__name__}: {error}"):
            raise
        cause = (str(error).strip() or type(error).__name__).splitlines()[-1]
        print(
            f"{name}: Out of memory ({cause}). Raise the memory limit, or lower the number of "
            "workers or robots, the frame size or dagger.replay_mb.",
            file=sys.stderr,
        )
        return 2


def run_command(
    name: str,
    package: str,
    parse: Callable[[list[str]], Any],
    argv: list[str] | None,
) -> int:
    """Import the subcommand's module from `package`, run it, and return the exit status."""

    def run_subcommand() -> int:
        arguments = parse(sys.argv[1:] if argv is None else argv)
        module = arguments.subcommand.replace("-", "_")
        return importlib.import_module(f"{package}.{module}").run(arguments)

    return get_exit_status(name, run_subcommand)
