"""From the settings of `[clock]` to a value for each client."""

import numpy as np

from mpifed.errors import BadInput
from mpifed.experiment.clock import Clock
from mpifed.experiment.fields import changed_keys
from mpifed.experiment.per_client import Exponential, Lognormal, Pareto, PerClient, Uniform, check_one_a_client
from mpifed.ragged import Array
from mpifed.randomness import Purpose, derive, normal, uniform
from mpifed.schedule.devices.device_file import read_devices
from mpifed.schedule.devices.speeds import Speeds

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
    """Return the clients' speeds: the columns of `clock.devices`, and the other keys as they are set."""
    from_file, trace = read_devices(clock.devices, clients) if clock.devices else ({}, None)
    for name in changed_keys(clock):
        if name in from_file:
            raise BadInput(f"Both clock.{name} and {clock.devices} give {name}. Remove one of them.")

    given = {name: value for name, value in dict(clock).items() if value is not None}
    measures_energy = any(name in given or name in from_file for name in ("compute_watts", "radio_watts"))
    unset_watts = 0 if measures_energy else np.nan
    unset = {"uplink_mbps": np.inf, "downlink_mbps": np.inf, "compute_watts": unset_watts, "radio_watts": unset_watts}
    settings = unset | given
    drawn = {
        name: _one_a_client(f"clock.{name}", settings[name], clients, derive(seed, purpose))
        for name, purpose in _PURPOSES.items()
    }
    return Speeds(**(drawn | from_file), trace=trace)


def _one_a_client(name: str, value: PerClient, clients: int, key: int) -> Array:
    if isinstance(value, int | float | list):
        check_one_a_client(name, value, clients)
        return np.broadcast_to(np.asarray(value, np.float64), clients)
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
