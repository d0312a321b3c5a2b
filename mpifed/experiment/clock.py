"""The `[clock]` section: the clients' speeds, links, power and availability."""

from typing import Annotated

from mpifed.experiment.fields import BelowOne, FilePath, NonNegative, Section, setting
from mpifed.experiment.per_client import NON_NEGATIVE_PER_CLIENT, POSITIVE_PER_CLIENT, PerClient, Spread

_Positives = Annotated[PerClient, POSITIVE_PER_CLIENT]
_NonNegatives = Annotated[PerClient, NON_NEGATIVE_PER_CLIENT]


class Clock(Section):
    """The simulated devices. A link without a rate is infinitely fast."""

    step_seconds: _Positives = setting("Time for one gradient on one batch: a number, a list or a distribution", 1.0)
    jitter: Spread = setting("Each round multiplies that time by exp(jitter N(0, 1))", 0.0)
    uplink_mbps: _Positives | None = setting("Upload rate, in the same forms", None)
    downlink_mbps: _Positives | None = setting("Download rate, likewise", None)
    latency_seconds: _NonNegatives = setting("Added to each transfer, likewise", 0.0)
    compute_watts: _NonNegatives | None = setting("Power while computing, likewise", None)
    radio_watts: _NonNegatives | None = setting("Power while transferring, likewise", None)
    dropout: BelowOne = setting("Chance that a client vanishes in mid-round", 0.0)
    devices: FilePath | None = setting("CSV of the devices, with columns for the keys above and for `time`", None)
    availability: FilePath | None = setting("CSV of the intervals in which clients are online", None)
    real_time: NonNegative = setting("Really wait this fraction of the simulated delays", 0.0)
