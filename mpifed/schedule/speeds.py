"""Each client's speed, links, power and reliability, fixed for the whole run."""

import logging
from dataclasses import dataclass, fields

import numpy as np

from mpifed.errors import BadInput, abridged, suggestion
from mpifed.experiment.clock import Clock
from mpifed.experiment.fields import changed_keys
from mpifed.experiment.per_client import MAX_SPREAD, Exponential, Lognormal, Pareto, PerClient, Uniform
from mpifed.formats.sheet import Sheet, column_key
from mpifed.ragged import Array
from mpifed.randomness import Purpose, derive, normal, uniform
from mpifed.schedule.unread import name_unread_columns

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Speeds:
    """Each field is a key of `[clock]` with a value for each client, and may be a column of `clock.devices`."""

    step_seconds: Array
    uplink_mbps: Array
    downlink_mbps: Array
    latency_seconds: Array
    jitter: Array
    dropout: Array
    compute_watts: Array
    radio_watts: Array
    """Both are NaN if neither is given."""

    def joules(self, jobs: Array) -> Array:
        clients, transferring = jobs["client"], jobs["download_seconds"] + jobs["upload_seconds"]
        return np.asarray(
            self.compute_watts[clients] * jobs["compute_seconds"] + self.radio_watts[clients] * transferring
        )


_COLUMNS = [field.name for field in fields(Speeds)]
_WATTS = ("compute_watts", "radio_watts")
_POSITIVE = ("step_seconds", "uplink_mbps", "downlink_mbps")
_LARGEST = {"dropout": 1, "jitter": MAX_SPREAD}
_PURPOSES = {
    "step_seconds": Purpose.STEP_SECONDS,
    "uplink_mbps": Purpose.UPLINK,
    "downlink_mbps": Purpose.DOWNLINK,
    "latency_seconds": Purpose.LATENCY,
    "jitter": Purpose.JITTER,
    "dropout": Purpose.DROPOUT,
    "compute_watts": Purpose.COMPUTE_WATTS,
    "radio_watts": Purpose.RADIO_WATTS,
}


def draw_speeds(clock: Clock, clients: int, seed: int) -> Speeds:
    from_file = _read_devices(clock.devices, clients) if clock.devices else {}
    for name in changed_keys(clock):
        if name in from_file:
            raise BadInput(f"Both clock.{name} and {clock.devices} give {name}. Remove one of them.")
    settings = dict(clock)
    measures_energy = any(name in from_file or settings[name] is not None for name in _WATTS)
    for name in _WATTS:
        if settings[name] is None:
            settings[name] = 0 if measures_energy else np.nan
    drawn = {
        name: _values(f"clock.{name}", settings[name], clients, derive(seed, _PURPOSES[name])) for name in _COLUMNS
    }
    return Speeds(**(drawn | from_file))


def one_a_client(key: str, value: float | list[float] | list[int], clients: int) -> Array:
    if isinstance(value, list) and len(value) != clients:
        raise BadInput(f"{key} lists {len(value)} values for {clients} clients. Give one a client.")
    return np.broadcast_to(np.asarray(value, np.float64), clients)


def _values(name: str, value: PerClient | None, clients: int, key: int) -> Array:
    if value is None or isinstance(value, int | float | list):
        return one_a_client(name, np.inf if value is None else value, clients)
    keys = derive(key, np.arange(clients))
    match value:
        case Lognormal():
            return value.median * np.exp(value.sigma * normal(keys))
        case Uniform():
            return value.low + (value.high - value.low) * uniform(keys)
        case Exponential():
            return value.shift - value.mean * np.log(uniform(keys))
        case Pareto():
            return value.scale * uniform(keys) ** (-1 / value.shape)


def _read_devices(path: str, clients: int) -> dict[str, Array]:
    """The file's columns, each with a value for every client."""
    sheet = Sheet(path, required=["step_seconds"])
    for name in map(column_key, sheet.columns):
        # A link under another name or in another unit was surely meant to count.
        if name not in _COLUMNS and ("link" in name or "mbps" in name or "latency" in name):
            raise BadInput(f"{path} has the column {name}, which is not read. {suggestion(name, _COLUMNS)}")
    name_unread_columns(sheet, ["client", *_COLUMNS])
    if summaries := sheet.leave_out_summaries():
        log.info(f"Left out of {path}, as a sum or average of the devices: line {abridged(summaries)}.")
    names = [name for name in _COLUMNS if name in sheet]
    cells = sheet.read(names)
    for name, values in zip(names, cells.numbers.T, strict=True):
        _check_range(sheet, cells.lines, name, values)
    rows = cells.numbers[_by_client(sheet)] if "client" in sheet else cells.numbers
    if len(rows) > clients:
        log.info(f"{path} has {len(rows):,} devices for {clients:,} clients, so the last ones are left out.")
    return {name: np.resize(values, clients) for name, values in zip(names, rows.T, strict=True)}


def _check_range(sheet: Sheet, lines: Array, name: str, values: Array) -> None:
    largest = _LARGEST.get(name, np.inf)
    for is_wrong, cure in (
        ((values <= 0) & (name in _POSITIVE), "Make it positive."),
        (values < 0, "Make it 0 or more."),
        (values > largest, f"Make it {largest:g} at most."),
    ):
        if is_wrong.any():
            row = is_wrong.argmax()
            raise sheet.error(lines[row], f"{name} is {values[row]:g}. {cure}")


def _by_client(sheet: Sheet) -> Array:
    cure = "Number the rows' clients from 0, once each, or remove that column so that clients take the rows in order."
    cells = sheet.read(["client"], cure=cure)
    clients = cells.numbers[:, 0]
    order = np.argsort(clients, kind="stable")
    if (misplaced := clients[order] != np.arange(len(order))).any():
        expected = misplaced.argmax()
        row = order[expected]
        raise sheet.error(cells.lines[row], f"client is {clients[row]:g}, where {expected} comes next. {cure}")
    return order
