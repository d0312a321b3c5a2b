"""The `[clock]` section."""

from typing import TYPE_CHECKING, Annotated, get_args

from mpifed.experiment.fields import (
    FilePath,
    Fraction,
    NonNegative,
    Section,
    setting,
)
from mpifed.experiment.per_client import Distribution, PerClient, Spread, per_client

if TYPE_CHECKING:
    pass

_POSITIVE = per_client("clock", get_args(Distribution))
_NON_NEGATIVE = per_client("clock", get_args(Distribution), zero=True)


class Clock(Section):
    step_seconds: Annotated[PerClient, _POSITIVE] = setting(
        "Time for one gradient on one batch: a number, a list or a distribution", 1.0
    )
    jitter: Spread = setting("Each round multiplies that time by exp(jitter N(0, 1))", 0.0)
    uplink_mbps: Annotated[PerClient, _POSITIVE] | None = setting("Upload rate, in the same forms", None)
    downlink_mbps: Annotated[PerClient, _POSITIVE] | None = setting("Download rate, likewise", None)
    latency_seconds: Annotated[PerClient, _NON_NEGATIVE] = setting("Added to each transfer, likewise", 0.0)
    compute_watts: Annotated[PerClient, _NON_NEGATIVE] | None = setting("Power while computing, likewise", None)
    radio_watts: Annotated[PerClient, _NON_NEGATIVE] | None = setting("Power while transferring, likewise", None)
    dropout: Fraction = setting("Chance that a client vanishes in mid-round", 0.0)
    devices: FilePath | None = setting("CSV with a row a device, and a column for any of the keys above", None)
    availability: FilePath | None = setting("CSV of the intervals in which clients are online", None)
    real_time: NonNegative = setting("Really wait this fraction of the simulated delays", 0.0)
