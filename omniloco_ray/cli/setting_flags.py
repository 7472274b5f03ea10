"""Dotted flags for the fields of a settings model, and their help."""

import argparse
import re
from collections.abc import Collection, Mapping
from typing import Any, cast

from pydantic import BaseModel, create_model
from pydantic_settings import BaseSettings, CliSettingsSource, SettingsError

from omniloco_robot.common.schema import UserError

# Lists and schedules are decoded as JSON, which requires 0.5 where users also write .5.
_LEADING_DECIMAL_POINT = re.compile(r"(?<![^-\[,= ])\.(?=\d)")
_TOP_LEVEL_GROUP = "general"


def add_model_flags(
    parser: argparse.ArgumentParser, model: type[BaseModel], **options: Any
) -> CliSettingsSource[Any]:
    """Add a kebab-case argument to `parser` for each field of `model`.

    `options` are passed to `CliSettingsSource`.
    """
    # Only this subclass is a `BaseSettings`, so `model` never reads environment variables.
    source_model = create_model(model.__name__, __base__=(model, BaseSettings))
    return CliSettingsSource(
        cast(type[BaseSettings], source_model),
        root_parser=parser,
        cli_kebab_case=True,
        cli_hide_none_type=True,
        case_sensitive=True,
        **options,
    )


class SettingFlags:
    """A flag on `parser` for every field of `model`, such as `--ppo.target-kl`.

    Args:
        listed_keys: Top-level fields that appear in the parser's help. The others are hidden.
        reserved_keys: Top-level fields that get no flag because the parser has one of that name.
            Their nested fields keep theirs, so `--terrain.mix` can coexist with `--terrain`.
        show_defaults: Whether the help states the built-in defaults, which presets may override.
    """

    def __init__(
        self,
        parser: argparse.ArgumentParser,
        model: type[BaseModel],
        listed_keys: Collection[str] = (),
        reserved_keys: Collection[str] = (),
        show_defaults: bool = False,
    ) -> None:
        def add_argument(group: Any, *names: str, **options: Any) -> None:
            if options["dest"].partition(".")[0] not in listed_keys:
                options["help"] = argparse.SUPPRESS
            elif not show_defaults:
                options["help"] = options["help"].rpartition("(default: ")[0]
            if options["dest"] not in reserved_keys:
                group.add_argument(*names, **options)

        self._source = add_model_flags(
            parser,
            model,
            add_argument_method=add_argument,
            # Without a description, a group whose flags are all hidden is not printed.
            add_argument_group_method=lambda parser, title, **_: parser.add_argument_group(title),
        )

    def read_overrides(self, parsed: Mapping[str, Any]) -> dict[str, Any]:
        """Return the flags in `parsed`, the `vars` of a namespace, as nested unvalidated values."""
        normalised = {
            key: [_LEADING_DECIMAL_POINT.sub("0.", text) for text in value]
            if isinstance(value, list)
            else value
            for key, value in parsed.items()
        }
        try:
            return dict(self._source(parsed_args=normalised)())
        except SettingsError as error:
            raise UserError(
                f"{error}. Write lists as [1,2] and tables as key=1,other=2."
            ) from error


def add_settings_help(
    parser: argparse.ArgumentParser, model: type[BaseModel], reserved_keys: Collection[str] = ()
) -> None:
    """Add `--help-settings [GROUP ...]`, which prints the flags of `model` and exits."""
    group_by_key = {
        key: key.replace("_", "-") if isinstance(field.default, BaseModel) else _TOP_LEVEL_GROUP
        for key, field in model.model_fields.items()
    }
    groups = sorted(set(group_by_key.values()))

    class PrintSettingsHelp(argparse.Action):
        def __call__(self, _: Any, namespace: Any, values: Any, option_string: Any = None) -> None:
            help_parser = argparse.ArgumentParser(
                usage=argparse.SUPPRESS,
                description="The defaults shown are built in. Presets override some by stage.",
                add_help=False,
            )
            keys = [key for key, group in group_by_key.items() if group in (values or groups)]
            SettingFlags(help_parser, model, keys, reserved_keys, show_defaults=True)
            help_parser.print_help()
            parser.exit()

    parser.add_argument(
        "--help-settings",
        action=PrintSettingsHelp,
        nargs="*",
        choices=groups,
        default=argparse.SUPPRESS,
        metavar="GROUP",
        help=f"Every setting has a flag. List all, or those of: {', '.join(groups)}.",
    )
