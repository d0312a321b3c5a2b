"""Each client's speed, links and power, fixed for the whole run."""

from dataclasses import dataclass

import numpy as np

from mpifed.errors import BadInput, suggestion
from mpifed.experiment.fields import changed_keys
from mpifed.experiment.timing import Clock, Exponential, Lognormal, Pareto, PerClient, Uniform
from mpifed.files.sheet import Sheet, column_key
from mpifed.ragged import Array
from mpifed.randomness import Purpose, derive, normal, uniform

_CSV_COLUMNS = ("step_seconds", "uplink_mbps", "downlink_mbps")


@dataclass(frozen=True)
class Speeds:
    step_seconds: Array
    uplink_mbps: Array
    downlink_mbps: Array
    latency_seconds: Array
    compute_watts: Array
    radio_watts: Array
    """Both are NaN if neither is given."""

    def joules(self, jobs: Array) -> Array:
        clients, transferring = jobs["client"], jobs["download_seconds"] + jobs["upload_seconds"]
        return np.asarray(
            self.compute_watts[clients] * jobs["compute_seconds"] + self.radio_watts[clients] * transferring
        )


def draw_speeds(clock: Clock, clients: int, seed: int) -> Speeds:
    purposes = {
        "step_seconds": Purpose.STEP_SECONDS,
        "uplink_mbps": Purpose.UPLINK,
        "downlink_mbps": Purpose.DOWNLINK,
        "latency_seconds": Purpose.LATENCY,
    }
    columns = {
        name: _values(f"clock.{name}", getattr(clock, name), clients, derive(seed, purpose))
        for name, purpose in purposes.items()
    }
    unmeasured = np.nan if clock.compute_watts is None and clock.radio_watts is None else 0
    for name, purpose in (("compute_watts", Purpose.COMPUTE_WATTS), ("radio_watts", Purpose.RADIO_WATTS)):
        columns[name] = _values(f"clock.{name}", getattr(clock, name) or unmeasured, clients, derive(seed, purpose))
    if clock.devices:
        for name, values in _read_devices(clock.devices).items():
            if name in changed_keys(clock):
                raise BadInput(f"Both clock.{name} and {clock.devices} give {name}. Remove one of them.")
            columns[name] = np.resize(values, clients)
    return Speeds(**columns)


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


def _read_devices(path: str) -> dict[str, Array]:
    sheet = Sheet(path, required=["step_seconds"])
    for name in map(column_key, sheet.columns):
        # Other columns are the user's own business, unless they look like one of ours, mistyped.
        if name not in _CSV_COLUMNS and ("link" in name or "mbps" in name or "latency" in name):
            raise BadInput(f"{path} has the column {name}, which is not read. {suggestion(name, _CSV_COLUMNS)}")
    names = [name for name in _CSV_COLUMNS if name in sheet]
    cells = sheet.read(names)
    if (cells.numbers <= 0).any():
        row, column = np.argwhere(cells.numbers <= 0)[0]
        raise sheet.error(cells.lines[row], f"{names[column]} is {cells.numbers[row, column]:g}. Make it positive.")
    rows = cells.numbers[_by_client(sheet)] if "client" in sheet else cells.numbers
    return dict(zip(names, rows.T, strict=True))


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
