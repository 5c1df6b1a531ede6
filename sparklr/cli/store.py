"""The commands on a model store: history, promote and rollback. None of them needs Spark."""

from typing import Any

from sparklr.cli.flags import with_flags
from sparklr.cli.options import Reply, command_for
from sparklr.lifecycle.records import Event, Version
from sparklr.lifecycle.store import Store
from sparklr.report import cells
from sparklr.report.facts import Section
from sparklr.report.text import sections_text
from sparklr.settings.base import Path, Settings, setting

_COLUMNS = ("When (UTC)", "Version", "Event", "Run", "As of", "Log-loss", "Champion's", "Drift warnings")


class _StoreSettings(Settings):
    store: Path = setting(..., "A store that `sparklr retrain` made.", "DIR")


class _HistorySettings(_StoreSettings):
    last: int | None = setting(None, "List only the latest few events.", "N", "all", ge=1)


@command_for("history", _HistorySettings, argument="store")
def history_command(settings: _HistorySettings) -> Reply:
    """List a store's promotions, rejections, approvals and rollbacks."""
    store = Store(settings.store)
    events = store.history(settings.last)
    # Not asked of the store, which a run may have added to since.
    current = store.pick(events[-1].current) if events and events[-1].current else None
    reasons = [
        f"Version {version.number}: {with_flags(reason)}"
        for version in (event.version for event in events if event.kind == "rejected")
        if version
        for reason in version.reasons
    ]
    parts = [Section("History", (), _COLUMNS, list(map(_event_row, events))), Section("Rejections", reasons)]
    text = sections_text([part for part in parts if part.rows or part.paragraphs], left=5)
    record = _service_record(current) | {"events": [_event_record(store, event) for event in events]}
    return Reply(f"{text}\n\n{service_text(current)}".lstrip(), record)


def _event_row(event: Event) -> list[str]:
    when, version = f"{event.time:%Y-%m-%d %H:%M}", event.version
    if version is None:
        return [when, str(event.current), event.kind, *[""] * 5]
    details = version.details
    losses = [(details.get(f"{model}_metrics") or {}).get("log_loss") for model in ("challenger", "champion")]
    warnings = str(len(drift["warnings"])) if (drift := details.get("drift")) else cells.UNDEFINED
    as_of = f"{version.as_of:%Y-%m-%d %H:%M}" if version.as_of else ""
    return [when, str(version.number), event.kind, version.run_id, as_of, *map(cells.decimal, losses), warnings]


def _event_record(store: Store, event: Event) -> dict[str, Any]:
    record = {"event": event.kind, "time": event.time, "version": event.current, "current": event.current}
    if (version := event.version) is None:
        return record
    return record | {
        "version": version.number,
        "promoted": version.promoted,
        "champion": version.champion,
        "run_id": version.run_id,
        "as_of": version.as_of,
        "folder": str(store.folder(version)),
        "reasons": version.reasons,
        **version.details,
    }


class _PromoteSettings(_StoreSettings):
    version: int = setting(..., "The version to accept.", "N", ge=1)


@command_for("promote", _PromoteSettings, argument="store")
def promote_command(settings: _PromoteSettings) -> Reply:
    """Put a held or rejected version in service. Later runs are judged against it, and the data that it saw."""
    store = Store(settings.store)
    return _switch_reply(store.current(), store.promote(settings.version))


class _RollbackSettings(_StoreSettings):
    to: int = setting(..., "The version to put in service.", "VERSION", ge=1)
    force: bool = setting(False, "Allow a version that was rejected.")


@command_for("rollback", _RollbackSettings, argument="store")
def rollback_command(settings: _RollbackSettings) -> Reply:
    """Put another version in service. Nothing is deleted, and the next run is judged against it."""
    store = Store(settings.store)
    return _switch_reply(store.current(), store.rollback(settings.to, settings.force))


def service_text(current: Version | None) -> str:
    if current is None:
        return "No version is in service."
    data = f", on data up to {current.as_of:%Y-%m-%d %H:%M} UTC" if current.as_of else ""
    return f"Version {current.number} is in service. It was trained {current.age_text}{data}."


def _switch_reply(previous: Version | None, current: Version) -> Reply:
    changed = previous is None or previous.number != current.number
    note = "" if previous is None else f"Replaced version {previous.number}. " if changed else "Nothing changed. "
    record = _service_record(current) | {"previous": previous and previous.number, "changed": changed}
    return Reply(note + service_text(current), record)


def _service_record(current: Version | None) -> dict[str, Any]:
    return {
        "current": current and current.number,
        "current_age_days": current and current.age_days,
        "current_as_of": current and current.as_of,
    }
