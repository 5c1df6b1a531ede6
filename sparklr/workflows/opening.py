"""From whatever the user passed as data to a table. Spark is imported only for data that is not local."""

import os
from typing import Any

from sparklr.errors import InputError, type_name
from sparklr.settings.reading import DataSettings
from sparklr.storage import uri
from sparklr.tables.arrow import ArrowTable, is_local
from sparklr.tables.base import Table


def session_for(data: Any) -> None:
    """Settle which session reads ``data`` before storage is first touched, so that its connectors are used."""
    if not is_local(data):
        from sparklr.spark import session

        session.session_for(data)


def source_name(data: Any) -> str:
    """Name the data for a model's readers. A URI loses its login and all its options."""
    if not isinstance(data, str | os.PathLike):
        return f"a {type_name(data).removeprefix('a ')}"
    text = os.fsdecode(data)
    address, path = uri.parse(text)
    return uri.redact(text if address.implied else f"{address!r}{path}")


def open_data(data: Any, settings: DataSettings, **expected: Any) -> Table:
    """Open ``data`` and apply ``where``. ``expected`` is for the readers of text files; see ``open_table``."""
    options = {name: getattr(settings, name) for name in DataSettings.model_fields if name not in ("data", "where")}
    given = [name for name, value in options.items() if value is not None]
    if given and not isinstance(data, str | os.PathLike):
        raise InputError(f"The setting `{given[0]}` has no effect unless the data is a path.")
    if is_local(data):
        return ArrowTable.of(data).where(settings.where)
    from sparklr.spark.sources import open_source

    return open_source(data, options, **expected).where(settings.where)
