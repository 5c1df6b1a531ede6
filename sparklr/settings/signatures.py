"""Showing the settings that a function takes as ``**settings``, in its signature and its docstring."""

import inspect
import textwrap
from collections.abc import Callable
from typing import Any, TypeVar

from sparklr.settings.base import Settings, choices_of, default_text

Function = TypeVar("Function", bound=Callable[..., Any])


def takes(kind: type[Settings], *, without: tuple[str, ...] = ()) -> Callable[[Function], Function]:
    """List the settings of ``kind`` for ``help`` and ``inspect.signature``. The function still checks them itself."""

    def decorate(function: Function) -> Function:
        signature, lines = inspect.signature(function), [inspect.getdoc(function) or ""]
        parameters = [one for one in signature.parameters.values() if one.kind is not one.VAR_KEYWORD]
        skipped = {*without, *signature.parameters}
        for group, names in kind.grouped().items():
            if names := [name for name in names if name not in skipped]:
                lines += ["", f"{group}:", *(_described(kind, name) for name in names)]
                parameters += [_parameter(kind, name) for name in names]
        function.__doc__ = "\n".join(lines)
        vars(function).update(__signature__=signature.replace(parameters=parameters), settings=kind)
        return function

    return decorate


def _parameter(kind: type[Settings], name: str) -> inspect.Parameter:
    field = kind.model_fields[name]
    default = inspect.Parameter.empty if field.is_required() else field.default
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default)


def _described(kind: type[Settings], name: str) -> str:
    field = kind.model_fields[name]
    text = f"{name}: {field.description}"
    if choices := choices_of(field):
        text += f" One of {', '.join(map(repr, choices))}."
    if default := default_text(field):
        text += f" Default: {field.default if isinstance(field.default, bool) else default}."
    return textwrap.fill(text, 110, initial_indent=" " * 4, subsequent_indent=" " * 8)
