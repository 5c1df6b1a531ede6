"""Messages name settings as Python does, in backticks. The command line restates those as its flags."""

import ast
import re
import shlex
from functools import cache
from typing import Any

# Quoted text and indented lines are the user's own, and are matched only so as to be passed over.
_MENTION = re.compile(
    r"""(?<![\w`])'[^'\n]*'(?!\w)|"[^"\n]*"|^  .*"""
    r"""|`(?P<name>\w+)(?:=(?P<value>(?:"(?:\\.|[^"\\])*"|[^`"])+))?`""",
    re.MULTILINE,
)
_MESSAGE_KEYS = ("notes", "reason", "reasons", "std_errors_withheld", "warnings")


def flag_of(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def with_flags(message: str) -> str:
    """Turn `l1_ratio` into --l1-ratio, and `exclude=["a", "b"]` into --exclude a,b, ready to paste into a shell."""
    return _MENTION.sub(_restated, message) if "`" in message else message


def record_with_flags(value: Any, is_message: bool = False) -> Any:
    """Restate the messages in what ``--json`` prints."""
    if isinstance(value, dict):
        return {key: record_with_flags(item, key in _MESSAGE_KEYS) for key, item in value.items()}
    if isinstance(value, list):
        return [record_with_flags(item, is_message) for item in value]
    return with_flags(value) if is_message and isinstance(value, str) else value


def _restated(mention: re.Match[str]) -> str:
    name = mention["name"]
    if name not in _setting_names():
        return mention[0]
    if mention["value"] is None:
        return flag_of(name)
    try:
        value = ast.literal_eval(mention["value"])
    except (SyntaxError, ValueError):
        return mention[0]
    if isinstance(value, bool):
        return flag_of(name if value else f"no_{name}")
    text = ",".join(map(_list_item, value)) if isinstance(value, list) else str(value)
    return f"{flag_of(name)} {shlex.quote(text)}"


def _list_item(item: object) -> str:
    text = str(item)
    return '"' + text.replace('"', '""') + '"' if "," in text or '"' in text else text


@cache
def _setting_names() -> set[str]:
    from sparklr.settings import applying, reading, retraining, training

    kinds = (
        *(training.TrainSettings, retraining.RetrainSettings, reading.ModelChoice),
        *(applying.ScoreSettings, applying.EvaluateSettings, applying.ExportSettings),
    )
    return {"result", "terms"}.union(*(kind.model_fields for kind in kinds))
