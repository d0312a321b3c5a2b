"""The kind of data that a path makes plain, for a `[data]` section that names none."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mpifed.errors import BadInput
from mpifed.experiment.fields import absolute
from mpifed.formats.catalogue import format_of
from mpifed.formats.text import existing


def with_data_kind(table: Any) -> Any:
    """Return the section with its kind filled in. Without a path it keeps the default, which has none."""
    if not isinstance(table, Mapping) or "kind" in table or not isinstance(table.get("path"), str):
        return table
    path = Path(absolute(table["path"], Path.cwd()))
    known = format_of(path)
    if known is None:
        raise BadInput(f"The format of {existing(path)} is not plain from its name or its content. Set data.kind.")
    kind = known.plain_kind(path)
    if kind is None:
        raise known.refusal(path, reader="" if known.kinds else "mpifed")
    return {"kind": kind, **table}
