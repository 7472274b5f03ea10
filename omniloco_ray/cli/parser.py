"""Parse a command line into its subcommand's argument model."""

import argparse
import re
from functools import partial
from typing import Any, get_args

from pydantic import ValidationError
from pydantic.fields import FieldInfo
from pydantic_settings import CliPositionalArg

from omniloco_ray.cli.arguments import COMMANDS, CommandArguments, ExtendList
from omniloco_ray.cli.setting_flags import SettingFlags, add_model_flags, add_settings_help
from omniloco_robot.cli.base import Parser

_EMPTY_DEFAULT = re.compile(r"\(default: (null|False|\[\])\)$")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?")
_POSITIONAL = get_args(CliPositionalArg[str])[1]


def _select_placeholders(name: str, title: str, argv: list[str]) -> tuple[str, ...]:
    """Return a placeholder for each value of the flag `name`.

    A last word `[OPTIONAL]` of `title` takes a value only if `argv` has a number there, so that a
    positional argument can still follow the flag.
    """
    placeholders = tuple(re.split(r" (?!\[)", title))
    following = argv[argv.index(name) + 1 + len(placeholders) :] if name in argv else []
    has_optional = following and _NUMBER.fullmatch(following[0])
    return tuple(title.split()) if has_optional else placeholders


def _add_argument(
    fields: dict[str, FieldInfo],
    argv: list[str],
    parser: argparse.ArgumentParser,
    name: str,
    **options: Any,
) -> None:
    """Add an argument that pydantic-settings generated, with space-separated list values."""
    field = fields.get(options.get("dest", name))
    if field is None:
        return
    options["help"] = _EMPTY_DEFAULT.sub("", options["help"])
    if field.title:
        options["metavar"] = field.title
    if options.get("action") == "append":
        # The library's list flags take one value each, or else discard all but the last repeat.
        placeholders = _select_placeholders(name, options["metavar"], argv)
        if len(placeholders) > 1:
            options.update(action="store", nargs=len(placeholders), metavar=placeholders)
        else:
            options.update(action=ExtendList, nargs="+")
    parser.add_argument(name, **options)


def parse_command(
    model: type[CommandArguments], parser: argparse.ArgumentParser, argv: list[str]
) -> CommandArguments:
    """Add the arguments and setting flags of `model` to `parser`, then parse `argv`."""
    fields = {
        field.alias or name: field
        for name, field in model.model_fields.items()
        if name not in CommandArguments.model_fields
    }
    add_model_flags(
        parser,
        model,
        add_argument_method=partial(_add_argument, fields, argv),
        cli_enforce_required=True,
        cli_implicit_flags="toggle",
    )
    setting_flags = None
    if settings_model := model.load_settings_model():
        reserved_keys = [*fields, *model.reserved_settings]
        setting_flags = SettingFlags(parser, settings_model, model.common_settings, reserved_keys)
        add_settings_help(parser, settings_model, reserved_keys)

    parsed = vars(parser.parse_args(argv))
    # The library's decoding would split a path at its commas, so pydantic gets the raw strings.
    values = {name: parsed.pop(name) for name in fields if name in parsed}
    if setting_flags:
        values["setting_overrides"] = setting_flags.read_overrides(parsed)
    try:
        return model.model_validate(values)
    except ValidationError as error:
        detail = error.errors()[0]
        name = str(detail["loc"][0])
        label = name if _POSITIONAL in fields[name].metadata else f"--{name.replace('_', '-')}"
        message = detail.get("ctx", {}).get("error", f"{detail['msg']}, got {detail['input']!r}")
        parser.error(f"argument {label}: {message}")


def parse_arguments(argv: list[str]) -> CommandArguments:
    """Parse the words after `omniloco`, or raise `UserError`."""
    parser = Parser(
        prog="omniloco", description="Teach Cassie to walk over obstacles in any direction."
    )
    add_command = parser.add_commands()
    subparsers = {
        model.subcommand: (model, add_command(model.subcommand, model.__doc__ or ""))
        for model in COMMANDS
    }
    # Only the selected subcommand's flags are built, which keeps start-up short.
    subcommand = parser.parse_args(argv[:1]).subcommand
    return parse_command(*subparsers[subcommand], argv[1:])
