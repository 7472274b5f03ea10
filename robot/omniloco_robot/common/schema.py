"""Validated types for user-written files, and the error for invalid input."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_args

import tomli
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

Number = TypeVar("Number", int, float)


class UserError(Exception):
    """Invalid user input. The message names the cause and the fix."""


@contextmanager
def prefix_errors(source: str) -> Iterator[None]:
    """Prefix the message of a `UserError` with `source`, such as a file name."""
    try:
        yield
    except UserError as error:
        raise UserError(f"{source}: {error}") from error


class SettingsModel(BaseModel):
    """Immutable settings that are validated on construction."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        defer_build=True,
    )


def _check_order(bounds: tuple[Number, Number]) -> tuple[Number, Number]:
    if bounds[0] > bounds[1]:
        raise ValueError(f"the range {list(bounds)} is reversed: write [low, high]")
    return bounds


Fraction = Annotated[float, Field(ge=0, le=1)]
NonNegative = Annotated[float, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
Count = Annotated[int, Field(ge=1)]
Range = Annotated[tuple[float, float], AfterValidator(_check_order)]
NonNegativeRange = Annotated[tuple[NonNegative, NonNegative], AfterValidator(_check_order)]
PositiveRange = Annotated[tuple[Positive, Positive], AfterValidator(_check_order)]
CountRange = Annotated[tuple[Count, Count], AfterValidator(_check_order)]

Model = TypeVar("Model", bound=BaseModel)


def expand_user_path(text: str) -> Path:
    """Return the path with `~` expanded. `Path.expanduser` raises on `~old.toml`."""
    return Path(os.path.expanduser(text))  # noqa: PTH111


def read_toml(path: Path) -> dict[str, Any]:
    """Parse a UTF-8 TOML file, or raise `UserError`."""
    try:
        return tomli.loads(expand_user_path(str(path)).read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except tomli.TOMLDecodeError as error:
        raise UserError(f"{path} is not valid TOML: {error}.") from error


def _find_nested_model(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_find_nested_model, get_args(annotation))), None)


def validate_model(model: type[Model], values: Any, source: str) -> Model:
    """Build `model`, or raise `UserError` with `source`, the first invalid key and the fix."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        # A misspelt key also leaves the right one missing, and is the better message of the two.
        detail = min(error.errors(), key=lambda detail: detail["type"] != "extra_forbidden")
        key = ".".join(str(part + 1 if isinstance(part, int) else part) for part in detail["loc"])
        if detail["type"] == "extra_forbidden":
            section: type[BaseModel] = model
            for part in detail["loc"][:-1]:
                if part in section.model_fields:
                    section = (
                        _find_nested_model(section.model_fields[str(part)].annotation) or section
                    )
            problem = f"no such key. Choose from {', '.join(section.model_fields)}"
        elif detail["type"] in ("value_error", "missing"):
            problem = detail["msg"].removeprefix("Value error, ")
        else:
            problem = f"{detail['msg']}, got {detail['input']!r}"
        raise UserError(f"{source}: {key + ': ' if key else ''}{problem}.") from error
