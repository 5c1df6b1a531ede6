"""Commands whose options are generated from settings, and what they print."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar, get_args

import click
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from sparklr import __version__
from sparklr.cli.console import clear_progress
from sparklr.cli.flags import record_with_flags, with_flags
from sparklr.errors import InputError
from sparklr.settings.base import Group, Settings, choices_of, default_text, known_as, read_job, required
from sparklr.storage.location import locate

SettingsT = TypeVar("SettingsT", bound=Settings)
# Every result starts with this key, which distinguishes an earlier result from any other file.
_OPENING = b'{\n "sparklr":'


@dataclass(frozen=True)
class Reply:
    text: str
    record: Mapping[str, Any]  # what --json prints; values may be dataclasses and times
    code: int = 0


class Command(click.Command):
    """A command whose help lists its flags by purpose."""

    def __init__(self, kind: type[Settings], *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._kind = kind

    def grouped(self) -> dict[Group, list[click.Option]]:
        """The flags under each heading that has any. Those that are no setting say how to run."""
        options = {param.name: param for param in self.params if isinstance(param, click.Option)}
        groups = {group: [options.pop(name) for name in names] for group, names in self._kind.grouped().items()}
        groups[Group.RUN] += options.values()
        return {group: members for group, members in groups.items() if members}

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for group, options in self.grouped().items():
            shown = [*options, self.get_help_option(ctx) if group is Group.RUN else None]
            with formatter.section(group):
                formatter.write_dl([record for one in shown if one and (record := one.get_help_record(ctx))])

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            if meant := [option.opts[0] for option in self.params if option.name == known_as(error.option_name)]:
                raise InputError(f"No such option {error.option_name!r}. Did you mean {meant[0]!r}?") from None
            raise


def command_for(
    name: str,
    kind: type[SettingsT],
    *,
    spark: bool = False,
    job: bool = False,
    argument: str | None = None,
    needed: Sequence[str] = (),
) -> Callable[[Callable[[SettingsT], Reply]], click.Command]:
    """Make a command of a function from settings to a reply. Its docstring is the command's help.

    ``job`` lets the settings come from a TOML file, ``argument`` names a setting that may be given without
    its flag, and ``needed`` lists settings that only the command line cannot do without.
    """

    def decorate(function: Callable[[SettingsT], Reply]) -> click.Command:
        def callback(first: str | None = None, master: str | None = None, **given: Any) -> int:
            as_json, result = given.pop("json"), given.pop("result")
            values = read_job(first) if job and first else {argument: first} if argument and first else {}
            values |= {key: value for key, value in given.items() if value is not None}
            settings = kind.of(values)
            for setting in needed:
                if getattr(settings, setting) is None:
                    raise InputError(required(setting, kind.model_fields[setting]))
            if spark:
                from sparklr.spark.session import session

                session(master)
            if result is not None:
                _check_result(result)
            return _print_reply(function(settings), as_json, result)

        params: list[click.Parameter] = [_option(key, field) for key, field in kind.model_fields.items()]
        if job or argument:
            params.insert(0, click.Argument(["first"], required=False, metavar="[JOB.toml]" if job else "DIR"))
        if spark:
            text = (
                "Spark's master URL, or sc://host for Spark Connect.  [default: what spark-submit set, else local[*]]"
            )
            params.append(click.Option(["--master"], metavar="URL", help=text))
        params.append(click.Option(["--json"], is_flag=True, help="Print one JSON object."))
        params.append(click.Option(["--result"], metavar="PATH", help="Write that JSON object to a file."))
        return Command(kind, name, callback=callback, params=params, help=function.__doc__)

    return decorate


def _option(name: str, field: FieldInfo) -> click.Option:
    flag, kinds = name.replace("_", "-"), (field.annotation, *get_args(field.annotation))
    default = default_text(field)
    text = f"{field.description}  [default: {default}]" if default else field.description or ""
    text = with_flags(text)
    if bool in kinds:
        return click.Option([f"--{flag}/--no-{flag}", name], default=None, help=text)
    extra: Any = field.json_schema_extra or {}
    shape = extra.get("shape") or "|".join(choices_of(field)) or "A,B,..."
    return click.Option([f"--{flag}", name], metavar=shape, help=text)


def _check_result(path: str) -> None:
    target = locate(path)
    if target.is_dir():
        raise InputError(f"`result` should name a file, but {target} is a folder.")
    target.parent.check_writable()
    if target.exists() and target.read_bytes(len(_OPENING)) not in (b"", _OPENING):
        raise InputError(f"{target} exists and is not an earlier result, so it will not be replaced.")


def _print_reply(reply: Reply, as_json: bool, result: str | None) -> int:
    clear_progress()
    stamped = {"sparklr": __version__, **reply.record}
    record = ""
    if as_json or result:
        record = json.dumps(record_with_flags(to_jsonable_python(stamped)), indent=1, allow_nan=False)
    if result is not None:
        _check_result(result)
        locate(result).write(f"{record}\n".encode(), replace=True)
    click.echo(record if as_json else reply.text)
    return reply.code
