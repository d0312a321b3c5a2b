"""The settings of the runs that earlier releases stored."""

from helpers import TESTS

import mpifed

SAMPLES = TESTS / "format_v1/samples.csv"


def settings_of(folder):
    config = mpifed.read_trace(folder).config
    return config | {"data": config["data"] | {"path": SAMPLES}}
