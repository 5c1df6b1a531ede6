"""How settings are declared and checked."""

import csv
import inspect
import os
import tomllib
from collections.abc import Mapping
from dataclasses import fields
from enum import StrEnum
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic.fields import FieldInfo

from sparklr.errors import InputError, suggestion
from sparklr.storage.location import locate, redact

Plain = TypeVar("Plain")
# What other libraries call these settings.
_SYNONYMS = {
    "reg": ("lambda", "alpha", "c", "regparam", "penalty", "l2"),
    "l1_ratio": ("elasticnetparam", "l1"),
    "label": ("target", "y", "labelcol"),
    "data": ("input",),
}


def known_as(name: str) -> str | None:
    """Our name for a setting that was asked for by another library's."""
    plain = name.lower().replace("_", "").replace("-", "")
    return next((ours for ours, theirs in _SYNONYMS.items() if plain in theirs), None)


def split_list(value: Any) -> Any:
    """A list may be typed as one comma-separated text, with double quotes around an item that has a comma."""
    if isinstance(value, str):
        return next(csv.reader([value], skipinitialspace=True)) or [""]
    return value


def _path_text(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


Names = Annotated[tuple[str, ...], BeforeValidator(split_list)]
Path = Annotated[str, BeforeValidator(_path_text), Field(min_length=1)]


class Group(StrEnum):
    """The headings of help, in their order."""

    MAIN = "Main settings"
    TERMS = "Features"
    ROWS = "Label and weights"
    HOLDOUT = "Holdout"
    GATE = "Promotion"
    MODEL = "Model and inference"
    READING = "Reading data"
    SOLVER = "Solver"
    RUN = "Running and output"


def setting(
    default: Any,
    text: str,
    shape: str | None = None,
    shown: str | None = None,
    group: Group | None = None,
    **limits: Any,
) -> Any:
    """Declare a setting. ``shape`` is its placeholder in help, and ``shown`` describes an unset default.

    Without a ``group``, a required setting is a main one, and any other is in the group of its class.
    """
    extra: Any = {"shape": shape, "shown": shown, "group": group}
    return Field(default, description=text, json_schema_extra=extra, **limits)


def default_text(field: FieldInfo) -> str:
    """A setting's default as help and the manual give it, or nothing if it has none."""
    extra: Any = field.json_schema_extra or {}
    if extra.get("shown") or field.is_required() or field.default in (None, ()):
        return extra.get("shown") or ""
    return f"{field.default:g}" if isinstance(field.default, float) else str(field.default).lower()


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False)
    group: ClassVar[Group] = Group.MAIN  # for the settings that a class itself declares; it is not inherited

    @classmethod
    def grouped(cls) -> dict[Group, list[str]]:
        """The names of the settings, under every heading."""
        groups: dict[Group, list[str]] = {group: [] for group in Group}
        for name, field in cls.model_fields.items():
            extra: Any = field.json_schema_extra
            owner = next(kind for kind in cls.__mro__ if name in inspect.get_annotations(kind))
            usual = Group.MAIN if field.is_required() else vars(owner).get("group", Group.MAIN)
            groups[extra["group"] or usual].append(name)
        return groups

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        """Validate, or raise the first problem as an ``InputError``. None means unset."""
        for name in values:
            if name not in cls.model_fields:
                meant = known_as(name)
                hint = suggestion(meant if meant in cls.model_fields else name, cls.model_fields)
                hint = hint or f" The settings are {', '.join(sorted(cls.model_fields))}."
                raise InputError(f"Unknown setting {name!r}.{hint}")
        try:
            return cls(**{name: value for name, value in values.items() if value is not None})
        except ValidationError as error:
            raise InputError(redact(_worded(error.errors()[0], cls.model_fields))) from None

    def given(self, name: str) -> bool:
        """Whether the setting is anything but its default."""
        return bool(getattr(self, name) != type(self).model_fields[name].default)

    def as_a(self, kind: type[Plain]) -> Plain:
        """Return the dataclass whose fields are the settings of the same names."""
        return kind(**{field.name: getattr(self, field.name) for field in fields(kind)})  # type: ignore[arg-type]

    def needs(self, names: str, condition: object, requirement: str) -> None:
        """Refuse any of the space-separated settings that is given where it cannot take effect."""
        for name in names.split():
            if self.given(name) and not condition:
                raise ValueError(f"The setting `{name}` has no effect {requirement}.")


def choices_of(field: FieldInfo) -> list[str]:
    kinds = (field.annotation, *get_args(field.annotation))
    return [choice for kind in kinds if get_origin(kind) is Literal for choice in get_args(kind)]


def required(name: str, field: FieldInfo) -> str:
    choices = f" ({'|'.join(choices_of(field))})" if choices_of(field) else ""
    return f"The setting `{name}` is required{choices}."


def _worded(problem: Any, fields: Mapping[str, FieldInfo]) -> str:
    message = problem["msg"].removeprefix("Value error, ")
    if not problem["loc"]:
        return message
    name = problem["loc"][0]
    if problem["type"] == "missing" and len(problem["loc"]) == 1:
        return required(name, fields[name])
    message = message.replace("Input should", "it should", 1)
    return f"Bad value for `{name}`, {problem['input']!r:.200}: {message}."


def read_job(path: str) -> dict[str, Any]:
    try:
        return tomllib.loads(locate(path).read_bytes().decode("utf-8-sig"))
    except FileNotFoundError:
        raise InputError(
            f"{redact(path)!r} was taken for a job file, and there is none. Flags come with --, and lists have no "
            "spaces: --features a,b."
        ) from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"The job file {locate(path)} is not valid TOML: {error}. Give data with --data.") from None
