"""Reading `clock.availability`, a CSV file with a row for each interval in which a client is online."""

import numpy as np

from mpifed.errors import BadInput
from mpifed.formats.sheet import Sheet
from mpifed.ragged import Array
from mpifed.schedule.devices.availability import OnlineIntervals
from mpifed.schedule.devices.unread_columns import name_unread_columns

_REQUIRED = ["client", "start", "end"]


def read_availability(path: str, clients: int) -> OnlineIntervals:
    """Return the file's intervals, without the empty ones."""
    sheet = Sheet(path, required=_REQUIRED)
    name_unread_columns(sheet, [*_REQUIRED, "period"])
    has_periods = "period" in sheet
    cells = sheet.read([*_REQUIRED, "period"] if has_periods else _REQUIRED, optional=["period"])
    client, start, end = cells.numbers.T[:3]
    period = cells.numbers[:, 3] if has_periods else np.full(len(client), np.nan)

    def refuse(is_wrong: Array, problem: str) -> None:
        if is_wrong.any():
            raise sheet.error(cells.lines[is_wrong.argmax()], problem)

    refuse((client % 1 != 0) | (client < 0) | (client >= clients), f"client should be one of 0 to {clients - 1}.")
    refuse(start < 0, "start should not be negative.")
    refuse(end < start, "end should not be before start.")
    refuse(period <= 0, "period should be positive, or empty for an interval that does not repeat.")

    lasts = end > start
    if not lasts.any():
        raise BadInput(f"In {path} nobody is ever online. Give some interval an end after its start.")
    owners = client[lasts].astype(np.int64)
    return OnlineIntervals(owners, start[lasts], end[lasts], np.nan_to_num(period[lasts]), clients)
