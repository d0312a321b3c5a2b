"""Each rule's accuracy without attackers, and whom multi-Krum rejects."""

from common import RATE, evaluated, final, main, scored, tuned, with_rate

import mpifed

RULE = "aggregator.kind"
STEPS = {"fastest": (17, 20), "slowest": (1, 4)}


def collect(folder):
    rows = final(evaluated(folder))
    for row, run in rows[rows[RULE] == "multi_krum"].run.items():
        rejected = mpifed.read_trace(folder / run).updates.query("coefficient == 0")
        rows.loc[row, list(STEPS)] = [rejected.steps.between(*steps).mean() for steps in STEPS.values()]
    return scored(rows, "method", RULE, *STEPS)


def tables(results):
    yield tuned(results, by=["method", RULE]).groupby(["method", RULE]).apply(with_rate).unstack()
    shares = results[results[RULE] == "multi_krum"].groupby([RATE, "method"])[list(STEPS)].mean()
    table = shares.apply("{0.fastest:.0%} fastest, {0.slowest:.0%} slowest".format, axis=1).unstack()
    yield table.loc[:1].rename("{:g}".format).rename_axis("rate")  # Larger rates repeat the last row.


if __name__ == "__main__":
    main(collect, tables)
