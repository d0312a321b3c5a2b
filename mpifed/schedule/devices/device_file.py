"""Reading `clock.devices`, a CSV file with a row for each device, or for each change of one."""

import logging

import numpy as np

from mpifed.errors import BadInput, abridged, suggestion
from mpifed.experiment.per_client import MAX_SPREAD
from mpifed.formats.sheet import Sheet, column_key
from mpifed.ragged import Array
from mpifed.schedule.devices.speed_trace import SpeedTrace
from mpifed.schedule.devices.speeds import SPEED_KEYS
from mpifed.schedule.devices.unread_columns import name_unread_columns

log = logging.getLogger(__name__)

_POSITIVE = ("step_seconds", "uplink_mbps", "downlink_mbps")
_LARGEST = {"dropout": 1, "jitter": MAX_SPREAD}
_WORDS_OF_A_LINK = ("link", "mbps", "latency")


def read_devices(path: str, clients: int) -> tuple[dict[str, Array], SpeedTrace | None]:
    """Return the file's columns with every client's value at time 0, and the trace if the values change.

    Clients take the devices in order, round and round.
    """
    sheet = Sheet(path, required=["step_seconds"])
    _refuse_unread_links(sheet, path)
    name_unread_columns(sheet, ["client", "time", *SPEED_KEYS])
    summaries = sheet.leave_out_summaries()
    if summaries:
        log.info(f"Left out of {path}, as a sum or average of the devices: line {abridged(summaries)}.")

    names = [name for name in SPEED_KEYS if name in sheet]
    cells = sheet.read(names)
    for name, values in zip(names, cells.numbers.T, strict=True):
        _check_range(sheet, cells.lines, name, values)

    rows = cells.numbers
    trace = None
    if "time" in sheet:
        order, devices, times = _order_of_changes(sheet)
        rows = rows[order]
        if times.any():
            trace = SpeedTrace(devices, times, dict(zip(names, rows.T.copy(), strict=True)))
        rows = rows[times == 0]
    elif "client" in sheet:
        rows = rows[_order_of_clients(sheet)]
    if len(rows) > clients:
        log.info(f"{path} has {len(rows):,} devices for {clients:,} clients, so the last ones are left out.")
    return {name: np.resize(values, clients) for name, values in zip(names, rows.T, strict=True)}, trace


def _refuse_unread_links(sheet: Sheet, path: str) -> None:
    """A link under another name or in another unit was surely meant to count."""
    for name in map(column_key, sheet.columns):
        if name not in SPEED_KEYS and any(word in name for word in _WORDS_OF_A_LINK):
            raise BadInput(f"{path} has the column {name}, which is not read. {suggestion(name, SPEED_KEYS)}")


def _check_range(sheet: Sheet, lines: Array, name: str, values: Array) -> None:
    def refuse(is_wrong: Array, cure: str) -> None:
        if is_wrong.any():
            row = is_wrong.argmax()
            raise sheet.error(lines[row], f"{name} is {values[row]:g}. {cure}")

    if name in _POSITIVE:
        refuse(values <= 0, "Make it positive.")
    refuse(values < 0, "Make it 0 or more.")
    if name in _LARGEST:
        refuse(values > _LARGEST[name], f"Make it {_LARGEST[name]:g} at most.")


def _order_of_clients(sheet: Sheet) -> Array:
    """Return the rows' places in the order of the column `client`, which must count from 0."""
    cure = (
        "Number the rows' clients from 0, once each, or remove that column so that clients take the rows in order. "
        "Speeds that change need a column `time`."
    )
    cells = sheet.read(["client"], cure=cure)
    clients = cells.numbers[:, 0]
    order = np.argsort(clients, kind="stable")
    is_misplaced = clients[order] != np.arange(len(order))
    if is_misplaced.any():
        expected = is_misplaced.argmax()
        row = order[expected]
        raise sheet.error(cells.lines[row], f"client is {clients[row]:g}, where {expected} comes next. {cure}")
    return order


def _order_of_changes(sheet: Sheet) -> tuple[Array, Array, Array]:
    """Return the rows' places in the order of `client` and then of `time`, and those two columns in that order."""
    if "client" not in sheet:
        raise BadInput(f"{sheet.path} has the column time, and no column client. Say whose speeds each row gives.")
    cells = sheet.read(["client", "time"], cure="Give each row a client from 0, and a time in simulated seconds.")
    _check_range(sheet, cells.lines, "time", cells.numbers[:, 1])
    order = np.lexsort(cells.numbers.T[::-1])
    clients, times = cells.numbers[order].T

    def refuse(is_wrong: Array, problem: str) -> None:
        if is_wrong.any():
            row = is_wrong.argmax()
            raise sheet.error(cells.lines[order[row]], problem.format(client=clients[row], time=times[row]))

    is_first = np.diff(clients, prepend=-np.inf) > 0
    is_repeat = ~is_first & (np.diff(times, prepend=0) == 0)
    refuse(clients != np.cumsum(is_first) - 1, "client is {client:g}. Number the clients from 0, and leave none out.")
    refuse(is_first & (times > 0), "client {client:g} has no speed before time {time:g}. Give it a row at time 0.")
    refuse(is_repeat, "client {client:g} has a second row for time {time:g}. Keep one.")
    return order, clients.astype(np.int64), times.copy()
