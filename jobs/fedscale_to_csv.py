"""Convert FedScale's device traces to the CSVs of clock.devices and clock.availability.

python jobs/fedscale_to_csv.py --capacity client_device_capacity --behaviour client_behave_trace \\
    --clients 1000 --batch-size 32 --out traces
"""

import argparse
import csv
import sys
from itertools import cycle, islice
from pathlib import Path

from mpifed.errors import BadInput, blamed_on
from mpifed.formats.plain_pickle import read_plain_pickle

TRAINING_OVER_INFERENCE = 3


def device_rows(entries, batch_size):
    yield "step_seconds", "uplink_mbps", "downlink_mbps"
    for entry in entries:
        mbps = float(entry["communication"]) / 1000
        yield TRAINING_OVER_INFERENCE * batch_size * float(entry["computation"]) / 1000, mbps, mbps


def availability_rows(entries):
    yield "client", "start", "end", "period"
    for client, entry in enumerate(entries):
        for start, end in zip(entry["active"], entry["inactive"], strict=True):
            yield client, float(start), float(end), float(entry["finish_time"])


def convert(source, clients, rows_of, target):
    """Clients take the entries in order, and start again at the first when they run out."""
    with blamed_on(f"{source} is not that kind of FedScale trace", "Check which file goes with which flag."):
        rows = list(rows_of(islice(cycle(read_plain_pickle(source).values()), clients)))
    with blamed_on(f"Cannot write {target}", "Choose another --out."):
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.open("w", newline="") as file:
            csv.writer(file).writerows(rows)
    print(f"Wrote {len(rows) - 1:,} rows to {target}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--capacity", type=Path, help="the pickle of speeds and bandwidths")
    parser.add_argument("--behaviour", type=Path, help="the pickle of times online")
    parser.add_argument("--clients", type=int, required=True, help="as many as the experiment has")
    parser.add_argument("--batch-size", type=int, default=32, help="the experiment's local.batch_size")
    parser.add_argument("--out", type=Path, default=Path(), help="folder for devices.csv and availability.csv")
    given = parser.parse_args()
    if not (given.capacity or given.behaviour) or min(given.clients, given.batch_size) < 1:
        parser.error("give --capacity, --behaviour or both, and positive numbers")
    if given.capacity:
        convert(
            given.capacity,
            given.clients,
            lambda entries: device_rows(entries, given.batch_size),
            given.out / "devices.csv",
        )
    if given.behaviour:
        convert(given.behaviour, given.clients, availability_rows, given.out / "availability.csv")


if __name__ == "__main__":
    try:
        main()
    except BadInput as refusal:
        print(refusal, file=sys.stderr)
        sys.exit(refusal.exit_status)
